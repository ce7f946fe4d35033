"""Turns commits and posts into the changes of one atomic write. There is no I/O here."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ripresa.store.contract import ABSENT, Commit
from ripresa.store.s3 import layout, listing
from ripresa.store.s3.layout import Record, Route, RowRange, encode, text

# SlateDB deletes row by row, so deleting a long log is spread over several writes.
_SWEPT_ROWS = 1000


class Batch:
    def __init__(
        self, records: Mapping[str, Record | None], inboxes: Mapping[str, RowRange], position: int
    ) -> None:
        """`records` and `inboxes` are the durable state. The batch reads but never changes them."""
        self._old_records, self._old_inboxes = records, inboxes
        self._changes: dict[bytes, bytes | None] = {}
        self._dropped: list[RowRange] = []
        self.position = position
        self.records: dict[str, Record | None] = {}
        self.inboxes: dict[str, RowRange | None] = {}
        self.holders: dict[str, str | None] = {}

    def commit(self, commit: Commit) -> bool:
        key = commit.key
        old = self.records.get(key, self._old_records[key])
        if commit.expected != (old.version if old else ABSENT):
            return False
        if commit.consumed and not self._consume(key, commit.consumed):
            return False
        log = old.log if old else None
        if log is not None and (commit.restart or commit.head is None):
            self._dropped.append(log)
            log = None
        if commit.head is not None:
            held = commit.holder is not None
            log = self._append(log, commit.entries)
            self.records[key] = Record(commit.version, commit.head, commit.wake_at, log, held)
            self.holders[key] = commit.holder
        elif old is not None:
            self.records[key] = self.holders[key] = None
        for to, message in commit.sends:
            self.post(to, [message])
        return True

    def post(self, key: str, messages: Sequence[bytes]) -> None:
        if messages:
            self.inboxes[key] = self._append(self._inbox(key), messages)

    def finish(self, trash: list[RowRange]) -> dict[bytes, bytes | None]:
        """Return all the changes to write.

        `trash` lists the dropped logs that still have rows. The changes delete some of those rows,
        and `trash` is updated in place.
        """
        changes = self._changes
        for key, record in self.records.items():
            changes[layout.RECORDS + text(key)] = None if record is None else encode(record)
            self._index(key, self._old_records[key], record)
        for key, inbox in self.inboxes.items():
            changes[layout.INBOXES + text(key)] = None if inbox is None else encode(inbox)
        self._sweep(trash)
        if changes:
            changes[layout.COUNTER] = encode(self.position)
        return changes

    def _inbox(self, key: str) -> RowRange | None:
        return self.inboxes.get(key, self._old_inboxes.get(key))

    def _append(self, span: RowRange | None, rows: Sequence[bytes]) -> RowRange | None:
        if not rows:
            return span
        span = span or RowRange(self.position, self.position, self.position)
        for position, row in enumerate(rows, span.end):
            self._changes[span.row_key(position)] = row
        end = span.end + len(rows)
        self.position = max(self.position, end)
        return replace(span, end=end, largest=max(span.largest, *map(len, rows)))

    def _consume(self, key: str, positions: Sequence[int]) -> bool:
        inbox = self._inbox(key)
        if inbox is None or not all(position in inbox for position in positions):
            return False
        self._changes.update(dict.fromkeys(map(inbox.row_key, positions)))
        first, gaps = inbox.first, {*inbox.gaps, *positions}
        while first in gaps:
            gaps.remove(first)
            first += 1
        rest = replace(inbox, first=first, gaps=frozenset(gaps))
        self.inboxes[key] = rest if first < inbox.end else None
        return True

    def _index(self, key: str, old: Record | None, new: Record | None) -> None:
        old_timer, new_timer = _timer(old), _timer(new)
        if old_timer != new_timer:
            if old_timer is not None:
                self._changes[layout.timer_key(*old_timer, key)] = None
            if new_timer is not None:
                self._changes[layout.timer_key(*new_timer, key)] = encode(new_timer[1])
        if not (old and new and listing.is_listed_alike(old.head, new.head)):
            before = listing.rows(key, old.head) if old else {}
            after = listing.rows(key, new.head) if new else {}
            self._changes.update(dict.fromkeys(before.keys() - after.keys()))
            self._changes.update(after.items() - before.items())

    def _sweep(self, trash: list[RowRange]) -> None:
        noted, budget = len(trash), _SWEPT_ROWS
        trash += self._dropped
        while trash and budget:
            span = trash.pop()
            if len(trash) < noted:
                noted = len(trash)
                self._changes[layout.trash_key(span)] = None
            stop = min(span.end, span.first + budget)
            self._changes.update(dict.fromkeys(map(span.row_key, range(span.first, stop))))
            budget -= stop - span.first
            if stop < span.end:
                trash.append(replace(span, first=stop))
        for span in trash[noted:]:
            self._changes[layout.trash_key(span)] = encode(span)


def _timer(record: Record | None) -> tuple[Route, float] | None:
    if record is None or record.due_at is None:
        return None
    return Route.of(record.head), record.due_at
