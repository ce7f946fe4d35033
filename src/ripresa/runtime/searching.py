"""Whether a run has some text in its id, its labels or its params.

The comparison is made here and not by the store. So it works on an encrypted store, and no
character means anything but itself.
"""

from typing import Any
from unicodedata import normalize

from ripresa.protocol import values
from ripresa.protocol.instances import name_of
from ripresa.protocol.journal import Started, decode_entry
from ripresa.store.contract import Store, StoredInstance
from ripresa.worker import logs


class TextSearch:
    def __init__(self, store: Store, text: str) -> None:
        self._store = store
        self._text = _folded(text.strip())
        self.bytes_read = 0

    async def matches(self, run: StoredInstance) -> bool:
        labels = run.head.labels
        # A label's name counts only beside its value, or a search for it would find every run.
        shown = map("=".join, labels.items()) if "=" in self._text else labels.values()
        if any(map(self._is_in, [name_of(run.key), *shown])):
            return True
        started = await self._beginning(run)
        return started is not None and self._is_in(values.decode(started.params))

    async def _beginning(self, run: StoredInstance) -> Started | None:
        """The record that has the params of the run's current generation."""
        async for rows in logs.pages(self._store, run.key):
            self.bytes_read += sum(len(data) for _, data in rows)
            for _, data in rows:
                for record in decode_entry(data, run.key).records:
                    if isinstance(record, Started):
                        generation = record.carried.generation if record.carried else 0
                        if generation >= run.head.generation:
                            return record
        return None  # The run has been deleted since it was listed.

    def _is_in(self, value: Any) -> bool:
        if isinstance(value, str):
            return self._text in _folded(value)
        if isinstance(value, dict):
            return any(map(self._is_in, value)) or any(map(self._is_in, value.values()))
        if isinstance(value, list):
            return any(map(self._is_in, value))
        return value is not None and self._text in str(value).lower()


def _folded(text: str) -> str:
    """Case does not count, nor whether an accent is stored apart from its letter."""
    return text.lower() if text.isascii() else normalize("NFC", normalize("NFD", text).casefold())
