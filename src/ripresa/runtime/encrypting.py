"""Bringing a whole store under the first key, while workers go on using it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from ripresa.protocol.errors import Refused
from ripresa.protocol.messages import Visit
from ripresa.store.encryption.rewriting import find_outdated, rewrite
from ripresa.store.encryption.store import EncryptedStore
from ripresa.util.environment import KEYS_VARIABLE
from ripresa.worker.worker import Worker

_AT_ONCE = 16
_PAUSE_SECONDS = 0.1
_QUIET_SECONDS = 5.0


async def encrypt_store(worker: Worker, report: Callable[[str], None]) -> str:
    """Encrypt all that is plain or under another key, and return the id of the first key."""
    store = worker.store
    if not isinstance(store, EncryptedStore):
        raise Refused(f"set {KEYS_VARIABLE} first; `openssl rand -base64 32` makes a key")

    async def drain_inbox(key: str) -> None:
        # A message that was rewritten would go to the back of its inbox. So the instance is given
        # a turn, in whichever worker holds it, which takes its messages into the log in order.
        waiting = f"waiting for the worker that holds {key} to read its messages"
        timer = worker.loop.call_later(_QUIET_SECONDS, report, waiting)
        try:
            await worker.ask(key, Visit())  # A refusal, as from a run that is gone, will do.
        finally:
            timer.cancel()

    async def rewrite_instance(key: str) -> None:
        await rewrite(store, key, outdated.to_rewrite[key])

    key_id = await store.access.retire_other_keys()
    while outdated := await find_outdated(store, key_id):
        report(f"encrypting {len(outdated)} instances and inboxes")
        if outdated.has_plaintext:
            await store.access.expect_plaintext()
        await _for_each(outdated.to_rename, store.renamer.move)
        await _for_each(outdated.to_rewrite, rewrite_instance)
        await _for_each(outdated.with_messages, drain_inbox)
        await store.access.require_only_key(key_id)
        await asyncio.sleep(_PAUSE_SECONDS)
    await store.access.forget_other_keys()
    return key_id


async def _for_each(keys: Iterable[str], work: Callable[[str], Awaitable[object]]) -> None:
    """Work on several instances at once, so that their commits can share a write."""
    remaining = iter(keys)

    async def take_turns() -> None:
        for key in remaining:
            await work(key)
            await asyncio.sleep(0)  # A store may never suspend, and the lease has to be renewed.

    tasks = [asyncio.create_task(take_turns()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
