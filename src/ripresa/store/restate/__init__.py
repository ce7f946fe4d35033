"""The store on Restate: Virtual Objects on every partition, whose handlers the workers share.

Instances are spread over the objects by key, and each object is called a shard. The `deployment`
says which process serves which shard. A request goes from `store` over the `link` to the `server`
of that process: directly if it is this one, and otherwise through a `tunnel` in Restate's ingress.
There the `shard` applies it, and answers once Restate has made the result durable.
"""

from ripresa.store.restate.store import connect

__all__ = ["connect"]
