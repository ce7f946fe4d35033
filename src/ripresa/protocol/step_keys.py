"""Step keys: the names by which replay matches a program's steps with those in its journal.

A guest makes each key as the program runs, from the scope, the name of the calling function, the
operation, its actual target, and a count of such steps in that scope:

    run/map#0[2]/fetch/call:orders.get#1

That is the second call of `orders.get` in a function `fetch`, in branch 2 of the first `ctx.map` in
`run`. Nothing in a key comes from the compiler's analysis or from code that has not run, so neither
a new compiler nor an edit elsewhere renames a step. Idempotency keys, the ids of children, and the
values of `ctx.uuid` and `ctx.random` all derive from keys, so any change to them is a new format.
"""

import re
from hashlib import blake2b

from ripresa.protocol.operations import Operation
from ripresa.protocol.values import Json

# Ripresa 0.1.0 made keys from the compiler's site ids. `guests/old_keys.py` lets those runs go on.
OLD_KEY_FORMAT = 1
KEY_FORMAT = 2

_LONGEST_FUNCTION = 80
_RESERVED = re.compile(r"[^\w.$]")


def function_label(qualified_name: str) -> str:
    """The function's part of a key.

    Parts such as `<locals>`, `<lambda>` and `<listcomp>` are left out, because they are not the
    author's names and some differ between versions of Python.
    """
    name = ".".join(part for part in qualified_name.split(".") if not part.startswith("<"))
    return _RESERVED.sub("_", name[:_LONGEST_FUNCTION]) or "anonymous"


def identify(operation: Operation | None, text: Json) -> tuple[str, bytes]:
    """A request's target and the digest of its arguments, which replay compares beside its key.

    `operation` is the parsed form of `text`, or None if that could not be parsed.
    """
    target, payload = "", None
    if operation is not None:
        for name in operation.targets:
            found = getattr(operation, name)
            if found and isinstance(found, str):
                target = found
                break
        if operation.payload:
            payload = getattr(operation, operation.payload)
    return target, blake2b(text.encode() if payload is None else payload, digest_size=16).digest()
