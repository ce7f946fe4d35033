"""The store on Restate: a few Virtual Objects, whose handlers Ripresa's own processes serve.

A call goes from `store` through one of the `channels` to Restate, which invokes the `endpoint` of
whichever process the `deployment` names. There a `invocation` runs the request against a `shard`.
"""

from ripresa.store.restate.store import connect

__all__ = ["connect"]
