"""Remote steps. Each commits the intent of its attempt itself, and its run hears of it later."""

from typing import TYPE_CHECKING

import msgspec

from evidence.simulation.audit.runs import StepStory
from evidence.simulation.history import Invariant
from evidence.simulation.scenario import root_of
from ripresa.protocol.instances import Head, name_of
from ripresa.protocol.journal import Entry, Stored
from ripresa.protocol.messages import Assign

if TYPE_CHECKING:
    from evidence.simulation.audit.audit import Audit


class RemoteSteps:
    def __init__(self, audit: "Audit") -> None:
        self._audit = audit
        self._history = audit.history
        # Each assignment allows one attempt. They are by the remote step's key and the ticket.
        self._assigned: dict[tuple[object, ...], tuple[StepStory, str]] = {}
        self._priorities: dict[str, int] = {}

    def assign(self, process: str, run: str, key: str, assign: Assign) -> None:
        ticket = msgspec.msgpack.decode(assign.effect)["ticket"]
        story = self._audit.runs[name_of(run)]
        step = story.steps[ticket[0]]
        step.require(step.unreported is None, Invariant.ATTEMPTS, "is sent while it runs")
        step.clear_for(ticket[1], self._audit.timeline.clock())
        self._history.coverage["remote steps"] += not step.is_remote
        step.is_remote = True
        self._assigned[key, *ticket] = step, process
        self._priorities[key] = self._audit.scenario.priorities[root_of(story.tag)]

    def check_head(self, key: str, head: Head | None) -> None:
        if head is not None and head.needs:
            is_kept = head.priority == self._priorities[key]
            self._history.require(is_kept, Invariant.LIMITS, f"{key} lacks its run's priority")

    def read(self, process: str, key: str, entry: Entry) -> None:
        cells = [c for record in entry.records if isinstance(record, Stored) for c in record.cells]
        for cell in cells:
            intent = cell.table == "intent" and cell.value and msgspec.msgpack.decode(cell.value)
            # A later entry may repeat the intent, as a snapshot does.
            if intent and intent["report"]["began_at"] == entry.at:
                self._begin(process, key, intent["ticket"])

    def _begin(self, process: str, key: str, ticket: list[int]) -> None:
        if (key, *ticket) not in self._assigned:
            self._history.violate(Invariant.INTENT, f"{key} begins {ticket} with no assignment")
            return
        step, sender = self._assigned.pop((key, *ticket))
        step.unreported = ticket[1]
        step.intend(process, ticket[1])
        self._audit.bounds.attempt(step)
        self._audit.bounds.check_shares()
        self._history.coverage["remote attempts"] += 1
        self._history.coverage["remote attempts away from the sender"] += process != sender
