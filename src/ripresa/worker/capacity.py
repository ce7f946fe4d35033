"""Limits on how many effects run at once, and the order in which waiting instances get room."""

from collections import Counter
from typing import Protocol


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
