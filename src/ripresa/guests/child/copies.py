"""A copy of a run, which is replayed only to answer one query."""

from ripresa.guests import wire
from ripresa.guests.engine import Execution
from ripresa.protocol.hostapi import Command, Event, Query


class Copy:
    """An `Execution` that keeps quiet about its program's end, so that its variables are kept."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._has_ended = False

    def feed(self, event: Event) -> list[Command]:
        if isinstance(event, Query):
            return self._execution.feed(event)[-1:]
        if self._has_ended:
            return []
        commands = self._execution.feed(event)
        self._has_ended = wire.ends_run(commands)
        return commands[:-1] if self._has_ended else commands

    def close(self) -> None:
        self._execution.close()
