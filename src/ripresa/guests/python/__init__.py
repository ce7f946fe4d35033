"""The Python guest, which runs programs on the real CPython interpreter.

Start at `engine`. `run`, `context`, `forks` and `locks` implement the operations. `blocking` waits
for them with greenlets, and `loop`, `tasks` and `shutdown` with a deterministic asyncio loop. Most
other modules keep the runs of one process from affecting each other, and make each behave the same
on replay.

`ctx.call` has no definition to search for: `context._step` builds it. It makes a `run.GuestStep`,
whose `start` queues the request for the host, and whose `complete` resumes the program.
"""
