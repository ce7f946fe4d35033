"""Limits on how many effects run at once, and the order in which waiting instances get room."""

import asyncio
from collections import Counter
from typing import Protocol

# A step that keeps crashing the process runs alone, but holds the others up no longer than this.
QUARANTINE_SECONDS = 30.0


class Applicant(Protocol):
    """An instance that asks for room. If it is refused, it is poked when it should ask again."""

    def poke(self) -> None: ...


class Slots:
    """A fair counting semaphore, for callers that cannot wait.

    A turn must not block, so `take` refuses at once and remembers who asked. A slot that comes free
    is kept for whoever has waited longest, until that applicant takes it or calls `forgo`.
    """

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._waiting: dict[Applicant, None] = {}
        self.kept: Counter[Applicant] = Counter()

    def take(self, applicant: Applicant) -> bool:
        if applicant in self.kept:
            self.kept[applicant] -= 1
            if not self.kept[applicant]:
                del self.kept[applicant]
        elif self._free:
            self._free -= 1
        else:
            self._waiting[applicant] = None
            return False
        return True

    def release(self) -> None:
        if not self._waiting:
            self._free += 1
            return
        applicant = next(iter(self._waiting))
        del self._waiting[applicant]
        self.kept[applicant] += 1
        applicant.poke()

    def forgo(self, applicant: Applicant) -> None:
        """Pass on the room that was kept for an applicant that did not take it."""
        for _ in range(self.kept.pop(applicant, 0)):
            self.release()


class Quarantine:
    """Runs a step alone when it is suspected of crashing the process.

    If the process dies again, that step is to blame, and other steps lose no attempts to it. One
    suspect runs at a time. It waits for the running steps to finish, and new ones wait for it.
    """

    def __init__(self) -> None:
        self._running = 0
        # It is either waiting for the other steps to finish, or running.
        self.suspect: Applicant | None = None
        self._admitted = False
        # While this is set, ordinary steps are turned away.
        self._closed_timer: asyncio.TimerHandle | None = None
        self._turned_away: dict[Applicant, None] = {}

    def allows(self, applicant: Applicant, alone: bool) -> bool:
        if alone and self.suspect is None:
            self.suspect = applicant
            self._closed_timer = asyncio.get_running_loop().call_later(
                QUARANTINE_SECONDS, self._expire
            )
        if alone:
            mine = self.suspect is applicant and not self._admitted
            allowed = mine and (self._running == 0 or self._closed_timer is None)
        else:
            allowed = self._closed_timer is None
        if not allowed:
            self._turned_away[applicant] = None
        return allowed

    def enter(self, alone: bool) -> None:
        self._running += 1
        self._admitted |= alone

    def exit(self, alone: bool) -> None:
        self._running -= 1
        if alone:
            self._clear()
        elif self.suspect is not None and self._running == 0:
            self._turned_away.pop(self.suspect, None)
            self.suspect.poke()

    def forgo(self) -> None:
        """The suspect has had a turn. If it no longer asked to run, let the others in again."""
        if not (self._admitted or self.suspect in self._turned_away):
            self._clear()

    def _clear(self) -> None:
        self.suspect, self._admitted = None, False
        self._expire()

    def _expire(self) -> None:
        if self._closed_timer is not None:
            self._closed_timer.cancel()
            self._closed_timer = None
        turned_away, self._turned_away = self._turned_away, {}
        for applicant in turned_away:
            applicant.poke()
