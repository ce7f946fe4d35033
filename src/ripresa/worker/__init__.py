"""The worker runs the pure core against a store, and carries out the effects that turns ask for.

`worker.py` builds the parts and connects them. Each part is handed only the others that it uses.

    poller ──▶ registry ──▶ actor ─┬─▶ persistence ──▶ commits ──▶ store
                                   ├─▶ host ──▶ guests, artifacts
                                   ├─▶ dispatcher ──▶ executor ──▶ attempt ──▶ handler
                                   └─▶ notifier ──▶ clients, scopes

The poller finds instances that need a turn, and the registry gives each one an actor. In a turn,
the actor loads the instance, lets the core take its messages, and commits the outcome. Only then
does the dispatcher start the turn's effects, and the notifier tell those who wait. When an attempt
ends, its result comes back to the actor as a message, which brings the next turn.

A caller's message, such as a signal, enters at `Worker.ask` in the caller's own process:

- If no other worker holds the instance, an actor here takes the turn and commits it. A worker that
  does not drive the instance only records the message. Its commit leaves the instance due, so the
  poller of a worker that does drive it claims it and runs the program on.
- If another worker holds it, `Persistence.forward` puts the message in the instance's inbox in the
  store, where the holder's poller finds it. The reply comes back through this worker's own inbox.

A caller that waits for a run is told by the notifier if the run's turns are taken here. Otherwise
the poller passes the store's news to `watching.py`, which reads the runs that it names.
"""
