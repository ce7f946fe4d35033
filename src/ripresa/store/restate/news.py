"""Decides when to look at a shard for work. A busy one is polled, and a quiet one notifies us."""

import asyncio
from contextlib import suppress

from ripresa.store.restate.channel import Channel
from ripresa.store.restate.link import Link

_POLL_SECONDS = 0.05
_LIVELY_SECONDS = 0.3
_IDLE_SECONDS = 0.9
# Ask a quiet shard this often anyway, because the node that should notify us may hang.
_TRUSTED_SECONDS = 10.0


class News:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._listening: set[int] = set()
        self._rung = asyncio.Event()
        self._soon: asyncio.TimerHandle | None = None

    def is_current(self, channel: Channel) -> bool:
        """Whether the channel's latest reply still holds, as far as can be told without asking."""
        is_recent = self._loop.time() < channel.replied_at + _TRUSTED_SECONDS
        return channel.latest is not None and is_recent and channel.shard in self._listening

    def look_soon(self) -> None:
        if self._soon is None:
            self._soon = self._loop.call_later(_POLL_SECONDS, self._ring)

    async def wait(self) -> None:
        for channel in self._link.channels:
            if channel.latest is None or channel.shard in self._listening:
                continue
            if self._loop.time() < channel.news_at + _LIVELY_SECONDS:
                self.look_soon()
            else:
                self._listening.add(channel.shard)
                self._link.spawn(self._listen(channel, channel.latest.news))
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await self._rung.wait()
        self._rung.clear()

    def _ring(self) -> None:
        if self._soon is not None:
            self._soon.cancel()
        self._soon = None
        self._rung.set()

    async def _listen(self, channel: Channel, seen: int) -> None:
        try:
            await self._link.listen(channel.shard, seen)
        finally:
            self._listening.discard(channel.shard)
            channel.news_at = self._loop.time()
            self._ring()
