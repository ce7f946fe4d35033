"""Bounds the log lines, statuses and phases that a run sends in answer to one event.

A loop can make any number of them without taking a step. The host keeps no more of the log than
`log_bytes`, and shows only the latest status and phase, so the rest need not fill the guest's
memory. `prelude/run/commands.js` does the same for JavaScript.
"""

from ripresa.protocol.hostapi import Command, Note
from ripresa.protocol.limits import MIB, Limits

_NOTE_BYTES = 32  # The host counts this much for each note, beside its text.


class Notes:
    __slots__ = ("_latest", "_limits", "_log_size", "_other_size")

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._log_size = self._other_size = 0
        self._latest: dict[str, Note] = {}

    def add(self, op: str, text: str, commands: list[Command]) -> None:
        if op == "log":
            if self._log_size < self._limits.log_bytes:
                self._log_size += _NOTE_BYTES + len(text)
                commands.append(Note(op, text))
        elif self._other_size < MIB or op == "set_labels":  # Each change of labels counts.
            self._other_size += _NOTE_BYTES + len(text)
            commands.append(Note(op, text))
        else:
            self._latest[op] = Note(op, text)

    def end_event(self, commands: list[Command]) -> None:
        """Add the latest status and phase if they were held back, and start counting again."""
        self._log_size = self._other_size = 0
        if self._latest:
            commands += self._latest.values()
            self._latest.clear()
