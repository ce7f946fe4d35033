"""The turns of every kind of instance. Nothing here does I/O, reads a clock or uses randomness.

A turn takes an instance's messages, and gives records for its log, messages for other instances
and effects for the worker to run. The worker commits all of that at once. `turn.py` defines these
terms, and `kinds.py` lists the kinds of instance:

    run/          what every run has: a journal, steps, attempts, cancellation and repair
    program.py    runs of programs, whose code is in a guest process
    machine/      runs of machines, whose code is a class of the app
    checkpoint/   entities, queues, trees, schedules and workflows
"""
