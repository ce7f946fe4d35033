"""The store on Restate: a few Virtual Objects, whose handlers Ripresa's own processes serve.

Instances are spread over the objects by key, and each object is called a shard. A call goes from
`store` through that shard's `channel` to Restate, which invokes the `endpoint` of whichever process
the `deployment` names. There an `invocation` applies the request to the `shard`.
"""

from ripresa.store.restate.store import connect

__all__ = ["connect"]
