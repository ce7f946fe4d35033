"""Handlers run the app's own code for an effect: a capability, an entity's operations or a phase.

A handler's `bind` turns an effect's JSON arguments into a call, which `worker/attempt.py` makes.

    base                          what a handler is, and what it gets from the worker
    capability, entity, machine   the three kinds of handler
    transactions                  capabilities that commit in the app's own database
    finish_hook                   the app's code for a run that has ended or halted
    builtin                       how Ripresa's own handlers get the worker's services

The other modules convert between JSON and the app's typed values:

    shapes        a function's signature and a class's state, from their annotations
    adapter       the pydantic validator behind each of those
    reader        checks that an argument or a result would be read back unchanged
    storage       the rules for loading, migrating and writing stored state
    codec         reads and writes that state, keeping the fields that this code lacks
    marks         the stored forms of what plain JSON would lose
    conversions   which changes of type a stored value may undergo
"""
