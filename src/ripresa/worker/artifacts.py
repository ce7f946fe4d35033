"""A cache of compiled programs, by the hash of their source.

The store keeps only the source. Everything else is compiled again here, so that a stale or altered
manifest is never trusted.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from ripresa.compiler import compile_source
from ripresa.protocol.artifact import ARTIFACT_FORMAT, Artifact, Language, Source
from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head, key_of
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry, SourceKept, decode_entry, encode_entry
from ripresa.protocol.limits import Limits
from ripresa.store.contract import ABSENT, Commit, Store, first_version
from ripresa.util.cache import Cache
from ripresa.worker.commits import GroupCommit

CACHED_BYTES = 256 << 20
# Each artifact counts as at least this large, so a cache has at most 8,192 of them.
_LEAST_BYTES = 32 << 10

# Before a source is used, its time in the store is updated ("stamped"), unless it is fresher than
# this. Pruning spares a source for far longer than that after its stamp. By then, the run or the
# workflow version that needs the source has been stored, and protects it.
_FRESH_SECONDS = 60.0
SPARED_SECONDS = 3600.0


def cached_size(artifact: Artifact) -> int:
    """What an artifact counts towards `CACHED_BYTES`."""
    return max(_LEAST_BYTES, len(artifact.code) + sum(map(len, artifact.source.files.values())))


@dataclass(slots=True)
class _Known:
    artifact: Artifact
    stamped_at: float = -inf
    stamping: asyncio.Lock = field(default_factory=asyncio.Lock)


class Artifacts:
    def __init__(
        self,
        store: Store,
        commits: GroupCommit,
        limits: Limits,
        clock: Callable[[], float],
        prewarm: Callable[[Language], None],
    ) -> None:
        self._store = store
        self._commits = commits
        # The size of a stored source was accepted once, perhaps under a higher limit.
        self._limits = replace(limits, source_bytes=1 << 40)
        self._clock = clock
        self._prewarm = prewarm
        self._known: Cache[str, _Known] = Cache(CACHED_BYTES)
        self._loading = asyncio.Lock()

    async def get(self, hash: str) -> Artifact:
        known = self._known.get(hash)
        if known is None:
            async with self._loading:
                known = self._known.get(hash) or self._remember(await self._load(hash))
        return known.artifact

    async def keep(self, artifact: Artifact) -> None:
        """Store the source of an artifact that the caller compiled, so any worker can get it."""
        known = self._known.get(artifact.hash) or self._remember(artifact)
        now = self._clock()
        while now >= known.stamped_at + _FRESH_SECONDS:
            async with known.stamping:  # of many runs that start at once, one stamps for all
                if now >= known.stamped_at + _FRESH_SECONDS:
                    known.stamped_at = await self._stamp(artifact, now)

    async def source(self, hash: str) -> Source:
        """The source as the store has it, without compiling it."""
        key = key_of("source", hash)
        data = await self._store.last_entry(key)
        match decode_entry(data, key).records if data else None:
            case [SourceKept(source)] if source.format > ARTIFACT_FORMAT:
                raise StoreError(f"{key} has format {source.format}; upgrade Ripresa to run it")
            case [SourceKept(source)] if source.digest() == hash:
                return source
        raise StoreError(f"{key} is missing from the store, or was altered")

    async def compile(self, source: Source) -> Artifact:
        return await asyncio.to_thread(compile_source, source, self._limits, is_stored=True)

    async def _stamp(self, artifact: Artifact, now: float) -> float:
        """Store or stamp the source, and return its stamp, or -inf if a race was lost."""
        key, source = key_of("source", artifact.hash), artifact.source
        if found := await self._store.get([key], now):
            head, version = found[0].head, found[0].version
            if now < head.updated_at + _FRESH_SECONDS:
                return head.updated_at
            commit = Commit(key, version, version + 1, replace(head, updated_at=now))
        else:
            head = Head(source.entry, "completed", "none", now, now)
            entry = encode_entry(Entry(JOURNAL_FORMAT, now, [SourceKept(source)]))
            commit = Commit(key, ABSENT, first_version(now), head, [entry])
        return now if await self._commits.submit(commit) else -inf

    async def _load(self, hash: str) -> Artifact:
        source = await self.source(hash)
        self._prewarm(source.runs_as)  # a guest starts up while the source compiles
        return await self.compile(source)

    def _remember(self, artifact: Artifact) -> _Known:
        return self._known.put(artifact.hash, _Known(artifact), cached_size(artifact))
