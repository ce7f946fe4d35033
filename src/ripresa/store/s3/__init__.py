"""The store in object storage: a SlateDB database that one process has open at a time.

`lease` decides which process that is, and `layout` describes the keys in the `database`. All writes
go through the `writer`. `records` caches instances, and `agenda` tracks holders, timers and
messages for `claims`. `dumping` and `loading` copy a whole store.
"""

from ripresa.store.s3.store import connect

__all__ = ["connect"]
