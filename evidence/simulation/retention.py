"""Retention, turned on under faults while runs are parked, and the audit of each deletion.

It begins only once the clients have been answered, since a start that is repeated after its run has
been deleted rightly makes a second run.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, Any

from evidence.simulation.history import Invariant
from evidence.simulation.scenario import Request
from ripresa import RipresaError, Runtime
from ripresa.protocol import journal, values
from ripresa.protocol.instances import FINISHED, Head, key_of, kind_of, name_of

if TYPE_CHECKING:
    from evidence.simulation.audit.audit import Audit
    from evidence.simulation.world import World

# A worker that dies in a round keeps the others from the next one for as long as a lease.
_PATIENCE_SECONDS = 200.0


class Retention:
    def __init__(self, audit: "Audit") -> None:
        self.ages: dict[str, float] = {}  # What a process gets as it starts.
        self._audit = audit
        self._history = audit.history
        self._is_by_hand = False  # Whether an operator deletes too, which needs no age.

    async def begin(self, world: "World") -> None:
        random = world.random
        self._history.coverage["schedules with retention"] += 1
        self.ages = {"completed": 1.0, "cancelled": 2.0, "failed": random.choice([1.0, 6.0])}
        if random.random() < 0.3:
            del self.ages["failed"]
        self._is_by_hand = random.random() < 0.5
        for process in world.processes:
            process.stop()
        await asyncio.gather(world.storm(), self._operate(world))

    async def _operate(self, world: "World") -> None:
        """Move the parked runs on, so that they ask for what has been spared."""
        random = world.random
        for number in range(8):
            await asyncio.sleep(random.random())
            if not (ids := list(self._audit.runs)):
                return
            id, verb = random.choice(ids), random.choice(["signal", "signal", "decide", "retry"])
            details = {"name": random.choice("ab"), "approves": True}
            world.clients.submit(Request(0, verb, id, f"{id}.late{number}", details), 0, tries=1)
            if self._is_by_hand and (up := [each for each in world.processes if each.runtime]):
                process = random.choice(up)
                process.loop.create_task(self._delete(process.runtime, random.choice(ids)))

    async def _delete(self, runtime: Runtime, id: str) -> None:
        with suppress(RipresaError):
            await (await runtime.get(id)).delete()
            self._history.coverage["runs deleted by hand"] += 1

    def check_deletion(self, key: str, head: Head) -> None:
        """`head` is the last that the run had."""
        audit, history = self._audit, self._history
        history.coverage["runs deleted"] += 1
        is_over = head.status in FINISHED and not head.waiting_for
        history.require(is_over, Invariant.KEPT, f"{key} was deleted while {head.status}")
        age = audit.timeline.clock() - head.updated_at
        is_due = self._is_by_hand or age >= self.ages.get(head.status, inf)
        history.require(is_due, Invariant.KEPT, f"{key} was deleted after {age:.1f} s")
        for other, other_head in self._runs():
            if other == key or other_head.status in ("completed", "cancelled"):
                continue
            story = audit.runs.get(name_of(other))
            # Failed runs can need each other in a ring, so among them only parents surely go first.
            has_failed = story and any(status == "failed" for status, _ in story.outcomes)
            if has_failed and head.status == "failed" and head.parent != name_of(other):
                continue
            # An operator's deletion takes the run first, and then its attached children.
            if has_failed and self._is_by_hand and other_head.parent == name_of(key):
                continue
            is_needed = story and key in self._wanted_by(other)
            history.require(not is_needed, Invariant.KEPT, f"{key} was deleted before {other}")

    async def check_end(self) -> None:
        """With every run ended, all of them go, unless failed ones are kept."""
        if "failed" not in self.ages:
            return
        timeline = self._audit.timeline
        deadline = timeline.now + _PATIENCE_SECONDS
        while left := [key for key in self._audit.latest if kind_of(key) in ("run", "tree")]:
            self._history.require(timeline.now < deadline, Invariant.TIDY, f"{left} stay")
            await asyncio.sleep(1)

    def _runs(self) -> Iterator[tuple[str, Head]]:
        for key, commit in self._audit.latest.items():
            if kind_of(key) == "run" and commit.head is not None:
                yield key, commit.head

    def _wanted_by(self, key: str) -> Iterator[str]:
        """The runs that its journal has addressed, and those that its plan may yet address."""
        for data in self._audit.logs[key]:
            for record in journal.decode_entry(data, key).records:
                if isinstance(record, journal.Launched):
                    yield record.peer
                elif isinstance(record, journal.Started):
                    yield from _targets_in(values.decode(record.params))


def _targets_in(plan: Any) -> Iterator[str]:
    if isinstance(plan, dict):
        if plan.get("op") in ("join", "cancel"):
            yield key_of("run", plan["to"])
        plan = list(plan.values())
    for each in plan if isinstance(plan, list) else ():
        yield from _targets_in(each)
