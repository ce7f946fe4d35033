"""The local runtime, which carries out a client's requests on a store, with a worker of its own.

runtime, project        `Runtime`, and opening one as a `ripresa.toml` describes it
transport, local        how a request gets to its handler
runs, starting,         the handlers
entities, workflows,
upkeep, reviews
waiting, driving        waiting until a run has stopped, or can go no further
programs, diagnosis     compiling a program, and checking it against the app and the policy
"""
