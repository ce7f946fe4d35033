"""Runs of machines: a class of the app whose methods, the phases, change a stored state.

To the outside a machine is a run, with an id, a journal and a status. Each phase is a step of that
run, so it gets attempts, cancellation and repair from `core/run/`. What is its own is here:

    kind.py     how a machine differs from a program, as `core/run/kind.py` asks
    phases.py   which step comes next, and the state that each phase is given
    starts.py   how a machine is named in messages and records

The class itself runs in the worker, in `worker/handlers/machine.py`.
"""
