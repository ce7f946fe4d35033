"""The command that brings a store under a key."""

import asyncio

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.views.layout import done


def encrypt(invocation: Invocation) -> int:
    """Encrypt the whole store with the first key of RIPRESA_KEYS, so that no other is needed."""
    invocation.require_store("there is nothing to encrypt")

    async def do() -> str:
        async with invocation.runtime() as runtime:
            return await runtime.encrypt(invocation.remark)

    key_id = asyncio.run(do())
    message = f"the whole store is under the key {key_id}; it needs no other"
    invocation.print({"key": key_id}, [done(message)])
    return exits.DONE
