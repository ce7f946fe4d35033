"""Work that a run has called off, and that has yet to stop.

A thread cannot be killed, and a coroutine or a child has clean-up of its own. Until such work has
stopped, the run keeps back the steps that clean up after it, and the locks and permits that cover
it. Only the host waits: the program sees the same events either way, and so does a replay.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from ripresa.core.run.step import PendingStep
from ripresa.protocol.journal import Record, Stopping, Withheld

# What waits does so for a group of work: one of these, or one that is named below.
EVERYTHING = "everything"
BEFORE_CLEANUP = "before clean-up"


def of_step(key: str) -> str:
    return f"step {key}"


def of_section(lock: str) -> str:
    return f"section {lock}"


def _groups(work: Stopping) -> list[str]:
    groups = [EVERYTHING, work.token, of_step(work.key), of_section(work.lock)]
    groups += [work.child] if work.child else []
    return groups if work.is_cleanup else [*groups, BEFORE_CLEANUP]


class Stragglers:
    def __init__(self) -> None:
        self.work: dict[str, Stopping] = {}  # by token
        self.withheld: dict[str, list[Withheld]] = defaultdict(list)  # by group
        # Steps that were ready, and wait for some of this work. A load finds them ready again.
        self.held_back: list[PendingStep] = []
        self._sizes: Counter[str] = Counter()

    def any_in(self, group: str) -> bool:
        return self._sizes[group] > 0

    def has_attempts(self) -> bool:
        """Whether some of it executes in the process that owns the run."""
        return any(not work.child for work in self.work.values())

    def add(self, work: Stopping) -> None:
        self.work[work.token] = work
        self._sizes.update(_groups(work))

    def freed_by(self, work: Stopping) -> list[Withheld]:
        """What is withheld for this work, and no longer for any other."""
        last_of = [group for group in _groups(work) if self._sizes[group] == 1]
        return [each for group in last_of for each in self.withheld.get(group, ())]

    def remove(self, token: str) -> None:
        for group in _groups(self.work.pop(token)):
            self._sizes[group] -= 1
            if not self._sizes[group]:
                del self._sizes[group]
                self.withheld.pop(group, None)

    def carried(self) -> Iterator[Record]:
        """For the next generation, in which the same keys name other steps."""
        for work in self.work.values():
            yield replace(work, key="")
        for withheld in self.withheld.values():
            yield from withheld
