"""A store that records every commit for the kit, and can simulate a crash at any one of them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ripresa.core.run.report import ErrorInfo
from ripresa.protocol import journal, values
from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head, key_of, kind_of
from ripresa.protocol.messages import Reply, decode_message
from ripresa.store.contract import Commit
from ripresa.store.sqlite import SqliteStore

# The reply address of scripted input. No worker reads this inbox, so a reply outlives any crash.
TESTER = key_of("worker", "test")


class CrashPoint(NamedTuple):
    when: Literal["before", "after"]
    commit: int


class Observed:
    """What one run's commits have shown, whichever worker made them."""

    def __init__(self, crash_at: CrashPoint | None = None) -> None:
        self.heads: dict[str, Head] = {}
        self.wake_at: dict[str, float] = {}
        self.replies: dict[str, Any] = {}  # to the tester, by token
        self.crashed: set[tuple[str, int, int]] = set()  # the run, step and attempt of each
        # The capabilities that raised `OutcomeUnknown` because of a crash.
        self.unknown: list[str] = []
        self.crashed_in: str | None = None  # what the fatal commit recorded
        self._crash_at = crash_at
        self._commits = 0
        self._requests: dict[tuple[str, int], journal.Requested] = {}
        self._attempts: dict[tuple[str, int], int] = {}

    def crash_due(self, commit: Commit) -> Literal["before", "after"] | None:
        """Count a commit. If the crash falls on it, say whether before or after it applies."""
        if self._crash_at is None or not (commit.entries or commit.sends or commit.consumed):
            return None
        if kind_of(commit.key) == "interface":  # storing one is not part of any run
            return None
        self._commits += 1
        if self._commits != self._crash_at.commit:
            return None
        self.crashed_in = self._describe(commit)
        return self._crash_at.when

    def disarm(self) -> None:
        self._crash_at = None

    def add(self, commit: Commit) -> None:
        key = commit.key
        self.wake_at.pop(key, None)
        if commit.head is not None:
            self.heads[key] = commit.head
        if commit.wake_at is not None:
            self.wake_at[key] = commit.wake_at
        for to, data in commit.sends:
            if to == TESTER and isinstance(reply := decode_message(data, to), Reply):
                self.replies[reply.token] = ErrorInfo.of(reply.error) or values.decode(reply.value)
        for record in _run_records(commit):
            match record:
                case journal.Started(carried=journal.Carried()):
                    self.crashed = {each for each in self.crashed if each[0] != key}
                case journal.Requested(step):
                    self._requests[key, step] = record
                case journal.Attempted(step, attempt):
                    self._attempts[key, step] = attempt
                case journal.Crashed(step):
                    self.crashed.add((key, step, self._attempts[key, step]))
                case journal.Settled(step, _, error) if error and error.kind == "OutcomeUnknown":
                    # A timeout also gives this error, but would have done so without a crash.
                    if (key, step, self._attempts.get((key, step))) in self.crashed:
                        self.unknown.append(self._requests[key, step].target)

    def _describe(self, commit: Commit) -> str:
        events = []
        for record in _run_records(commit):
            match record:
                case journal.Started():
                    events.append("the start")
                case journal.Requested():
                    events.append(f"the request for {_named(record)}")
                case journal.Settled(step) | journal.Retrying(step):
                    if request := self._requests.get((commit.key, step)):
                        events.append(f"the result of {_named(request)}")
                case journal.Ended():
                    events.append("the end")
        return f"{commit.key}: {', '.join(events[:4])}" if events else commit.key


class RecordingStore(SqliteStore):
    def __init__(self, path: Path, observed: Observed) -> None:
        super().__init__(path, fsync=False)  # a simulated crash loses no page cache
        self._observed = observed
        self.dead = False

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Commit one at a time, so that a crash can fall between any two."""
        return [await self._commit(commit) for commit in commits]

    async def claim(
        self,
        worker: str,
        now: float,
        limit: int,
        among: Collection[str] | None = None,
        offers: Collection[str] | None = None,
    ) -> list[str]:
        """The worker's polling finds nothing, so that no work starts behind the kit's back."""
        return []

    async def due(self, worker: str, now: float) -> list[str]:
        """The real `claim`, which the kit calls when it is ready for more work to start."""
        await self.renew(worker, now)
        return await super().claim(worker, now, 1000)

    async def _commit(self, commit: Commit) -> bool:
        crash = "before" if self.dead else self._observed.crash_due(commit)
        applied = crash != "before" and (await super().commit([commit]))[0]
        if applied:
            self._observed.add(commit)
        if crash:
            self.dead = True
            raise StoreError("the test has crashed this worker")
        return applied


def _run_records(commit: Commit) -> list[journal.Record]:
    entries = commit.entries if kind_of(commit.key) == "run" else ()
    return [record for data in entries for record in journal.decode_entry(data, commit.key).records]


def _named(request: journal.Requested) -> str:
    return f"{request.target or request.op}{request.place and ' at '}{request.place}"
