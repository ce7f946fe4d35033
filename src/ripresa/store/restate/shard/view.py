"""What a process knows of a shard's state. It holds until another process writes to the shard."""

import asyncio
from dataclasses import dataclass
from math import inf

from ripresa.store.restate.shard.agenda import Agenda
from ripresa.store.restate.shard.draft import VOID
from ripresa.store.restate.shard.records import RECORD, decode_record

_GENERATION_BYTES = 1 << 20
_BYTES_PER_NAME = 200


@dataclass
class Changes:
    """The names that have been written since one dump's last round."""

    names: set[str]
    round: int
    asked_at: float


class View:
    def __init__(self, stamp: str) -> None:
        self.stamp = stamp  # the id of the last invocation that wrote to the shard
        self.is_in_use = False
        self.confirmed_at = -inf  # when Restate last showed that this is still the state
        # The latest invocation's writes, which Restate's `state` table may not have yet.
        self.unflushed: dict[str, bytes] = {}
        self.agenda: Agenda | None = None
        self.scan: asyncio.Task[None] | None = None
        self.dumps: dict[str, Changes] = {}
        # The recently used values, in two generations.
        self._young: dict[str, bytes] = {}
        self._old: dict[str, bytes] = {}
        self._young_bytes = 0

    def get(self, name: str) -> bytes | None:
        """None if the value has to be fetched."""
        if (value := self._young.get(name)) is not None:
            return value
        if (value := self._old.pop(name, None)) is not None:
            self.fetched(name, value)
        elif self.agenda and name.startswith(RECORD) and self.agenda.rules_out(name[len(RECORD) :]):
            return VOID
        return value

    def fetched(self, name: str, value: bytes) -> None:
        before = self._young.get(name)
        self._young_bytes += len(value) - (-_BYTES_PER_NAME if before is None else len(before))
        self._young[name] = value

    def wrote(self, writes: dict[str, bytes]) -> None:
        self.unflushed |= writes
        for name, value in writes.items():
            self.fetched(name, value)
        if self.agenda is not None:
            _tell(self.agenda, writes)
        for changes in self.dumps.values():
            changes.names.update(writes)

    def start_agenda(self) -> Agenda:
        self.agenda = Agenda()
        _tell(self.agenda, self.unflushed)
        return self.agenda

    def trim(self) -> None:
        """Call this only between invocations, when Restate can supply any value again."""
        if self._young_bytes > _GENERATION_BYTES:
            self._old = self._young if self._young_bytes < 4 * _GENERATION_BYTES else {}
            self._young, self._young_bytes = {}, 0


def _tell(agenda: Agenda, writes: dict[str, bytes]) -> None:
    for name, value in writes.items():
        if name.startswith(RECORD):
            agenda.wrote(name[len(RECORD) :], decode_record(value).due() if value else None)
