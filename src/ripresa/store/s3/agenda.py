"""Tracks in memory which worker holds each instance, and which keys need a turn.

All workers are in this process, so a claim is never written: after a crash, what was claimed is
still due. The writer reports each change here, and `claims` brings in what is only in the database.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import inf

from ripresa.protocol.instances import kind_of
from ripresa.store.contract import LEASE_SECONDS
from ripresa.store.s3.lanes import Lanes
from ripresa.store.s3.layout import Record, Route, RowRange

# A lane that has this many keys in memory leaves later ones in the database.
_LANE_KEYS = 1000


class Agenda:
    def __init__(self) -> None:
        self.renewed_at: dict[str, float] = {}
        self.inboxes: dict[str, RowRange] = {}
        self.start_over({})

    def start_over(self, inboxes: Mapping[str, RowRange]) -> None:
        """Forget everything but the workers, and begin with these inboxes."""
        self.holders: dict[str, str] = {}
        self._held: defaultdict[str, dict[str, Route]] = defaultdict(dict)
        self.lanes = Lanes()
        self.horizon = -inf  # Timers later than this stay in the database for now.
        self.surveyed_to: bytes | None = b""  # None once every lane in the database is known
        # A key with messages is due in its lane, or else it is in one of these four.
        self.mail_for: defaultdict[str, set[str]] = defaultdict(set)  # by the worker that holds it
        self.new_mail: dict[str, None] = {}  # No claim has looked at it yet.
        self.cold_mail: dict[str, float] = {}  # It has waited since then, and its record is unread.
        self.stray_mail: dict[str, None] = {}  # It has no instance.
        self.inboxes.clear()
        for key in sorted(inboxes, key=lambda key: inboxes[key].id):
            self.note_inbox(key, inboxes[key])

    def is_live(self, worker: str, now: float) -> bool:
        return worker in self.renewed_at and now - self.renewed_at[worker] < LEASE_SECONDS

    def live_holder(self, key: str, now: float) -> str | None:
        holder = self.holders.get(key)
        return holder if holder is not None and self.is_live(holder, now) else None

    def note_commit(self, key: str, record: Record | None, holder: str | None) -> None:
        if record is not None and holder is not None:
            return self.hold(key, holder, Route.of(record.head))
        self._forget(key)
        if record is not None and record.due_at is not None:
            self.note_timer(Route.of(record.head), record.due_at, key)
        if key in self.inboxes:
            self._note_mail(key)
        return None

    def note_inbox(self, key: str, inbox: RowRange | None) -> None:
        if inbox is not None:
            self.inboxes[key] = inbox
            self._note_mail(key)
        elif self.inboxes.pop(key, None) is not None:
            self._forget_mail(key)

    def note_timer(self, route: Route, at: float, key: str) -> None:
        lane, place = self.lanes.lane(route), (at, 0, key)
        is_crowded = len(lane.times) >= _LANE_KEYS and at > lane.latest
        if is_crowded or at > self.horizon or place > lane.unread:
            self.lanes.add_unread(lane, place)
        else:
            self.lanes.add(lane, place)

    def place_mail(self, key: str, record: Record | None, since: float) -> None:
        """Make a key that nobody holds due from the time when its messages were first seen."""
        if record is None:
            self.stray_mail[key] = None
        elif record.due_at is None or record.due_at > since:
            # Only what is due by its timer belongs to the backlog.
            lane = self.lanes.lane(Route.of(record.head)._replace(is_new=False))
            self.lanes.add(lane, (since, self.inboxes[key].id, key))

    def hold(self, key: str, worker: str, route: Route) -> None:
        if self.holders.get(key) != worker:
            self._forget(key)
            self.holders[key] = worker
            if key in self.inboxes:
                self._note_mail(key)
        self._held[worker][key] = route

    def free(self, key: str) -> None:
        """Take an instance from its holder, and make it due at once."""
        route = self._held[self.holders[key]][key]
        self._forget(key)
        self.lanes.add(self.lanes.lane(route), (0.0, 0, key))

    def free_the_dead(self, but: str, now: float) -> None:
        for worker in [each for each in self._held if each != but]:
            if not self.is_live(worker, now):
                for key in list(self._held[worker]):
                    self.free(key)
                del self._held[worker]
                self.mail_for.pop(worker, None)

    def _note_mail(self, key: str) -> None:
        if kind_of(key) == "worker":
            return
        if (holder := self.holders.get(key)) is not None:
            self.mail_for[holder].add(key)
        elif key not in self.cold_mail and key not in self.stray_mail:
            self.new_mail[key] = None

    def _forget(self, key: str) -> None:
        self.lanes.remove(key)
        if key in self.inboxes:
            self._forget_mail(key)
        if (holder := self.holders.pop(key, None)) is not None:
            del self._held[holder][key]

    def _forget_mail(self, key: str) -> None:
        if (holder := self.holders.get(key)) is not None:
            self.mail_for[holder].discard(key)
        for keys in (self.new_mail, self.cold_mail, self.stray_mail):
            keys.pop(key, None)
