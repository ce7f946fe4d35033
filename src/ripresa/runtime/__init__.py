"""The local runtime, which carries out a client's requests on a store, with a worker of its own.

runtime, project        `Runtime`, and opening one as a `ripresa.toml` describes it
transport, local        how a request gets to its handler
runs, starting,         the handlers
entities, workflows,
upkeep, reviews,
finding, forking
waiting, driving        waiting until a run has stopped, or can go no further
programs, diagnosis     compiling a program, and checking it against the app and the policy
asking                  sending an instance a message through the worker, and awaiting its reply

For example, `rt.run` arrives at `starting.run`, and `run.signal` at `runs.signal`. Each builds a
message and hands it to `Worker.ask`. These handlers of requests are not the worker's handlers,
which run the app's code.
"""
