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
"""
