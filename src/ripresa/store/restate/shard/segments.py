"""Logs and inboxes. The newest rows stay in the instance's record, and the rest in segments."""

from collections.abc import Iterable, Sequence

from msgspec import field, msgpack

from ripresa.store.restate.shard.draft import Draft
from ripresa.store.restate.wire import Packed, Row, Rows, Value

# A position is its segment's number times this, plus its place there.
_SEGMENT_ROWS = 256
_SEGMENT_BYTES = 4096
SEGMENTS_AT_ONCE = 64

_decode = msgpack.Decoder(list[Row]).decode


class SegmentedList(Packed):
    """One log or inbox. Each full segment is a value in the object's state, under `prefix`."""

    prefix: str
    first: int  # the number of the oldest segment
    end: int  # the number of the segment that the tail will become
    tail: list[Row] = field(default_factory=list)
    tail_bytes: int = 0
    tail_rows: int = 0  # counts removed rows too, so that no position is reused

    @classmethod
    def starting_at(cls, prefix: str, segment: int) -> "SegmentedList":
        return cls(prefix, segment, segment)

    @property
    def is_empty(self) -> bool:
        return self.first == self.end and not self.tail

    def append(self, draft: Draft, values: Iterable[Value]) -> None:
        for value in values:
            if self.tail_rows == _SEGMENT_ROWS or self.tail_bytes > _SEGMENT_BYTES:
                draft.put(self._name(self.end), self.tail or None)
                self.end, self.tail, self.tail_bytes, self.tail_rows = self.end + 1, [], 0, 0
            self.tail.append((self.end * _SEGMENT_ROWS + self.tail_rows, value))
            self.tail_rows += 1
            self.tail_bytes += len(value) if isinstance(value, bytes) else 0

    def page(self, draft: Draft, after: int, limit: int) -> Rows:
        start = max(self.first, after // _SEGMENT_ROWS)
        stop = min(start + min(SEGMENTS_AT_ONCE, limit + 1), self.end + 1)
        segments = self._segments(draft, range(start, stop))
        rows = [row for segment in segments.values() for row in segment if row[0] > after]
        return Rows(rows[:limit], len(rows) > limit or stop <= self.end)

    def has(self, draft: Draft, positions: Sequence[int]) -> bool:
        segments = self._holding(draft, positions).values()
        return {position for rows in segments for position, _ in rows}.issuperset(positions)

    def remove(self, draft: Draft, positions: Sequence[int]) -> list[Value]:
        gone, removed = set(positions), []
        for number, rows in self._holding(draft, positions).items():
            removed += [value for position, value in rows if position in gone]
            rows[:] = [row for row in rows if row[0] not in gone]
            if number != self.end:
                draft.put(self._name(number), rows or None)
        while self.first < self.end and not draft.get(self._name(self.first), _decode):
            self.first += 1
        return removed

    def drop_oldest(self, draft: Draft) -> list[Value]:
        """Delete as many segments as can be read at once, and give what they held."""
        numbers = range(self.first, min(self.first + SEGMENTS_AT_ONCE, self.end))
        segments = self._segments(draft, numbers).values()
        for number in numbers:
            draft.put(self._name(number), None)
        self.first = numbers.stop
        return [value for rows in segments for _, value in rows]

    def _holding(self, draft: Draft, positions: Sequence[int]) -> dict[int, list[Row]]:
        numbers = {position // _SEGMENT_ROWS for position in positions}
        return self._segments(draft, [n for n in numbers if self.first <= n <= self.end])

    def _segments(self, draft: Draft, numbers: Sequence[int]) -> dict[int, list[Row]]:
        draft.need(self._name(n) for n in numbers if n != self.end)
        return {
            n: self.tail if n == self.end else draft.get(self._name(n), _decode) or []
            for n in numbers
        }

    def _name(self, segment: int) -> str:
        return f"{self.prefix}/{segment}"
