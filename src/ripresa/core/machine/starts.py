"""How a machine is named in the messages and records that start it.

A `Start`, a `Started` or a `Timetable` is for a machine if it has a `first_phase`. The phase is
stored, and not looked up, so that a worker whose app lacks the machine can still create its run.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from ripresa.core.turn import Host
from ripresa.protocol.journal import Started
from ripresa.protocol.messages import Start, Timetable


@dataclass(frozen=True, slots=True)
class FirstPhase:
    """The `MachineEntry` of a machine that begins with the phase of this name."""

    name: str

    def start(self, start: Start) -> Start:
        return replace(start, first_phase=self.name)

    def schedule(self, timetable: Timetable) -> Timetable:
        return replace(timetable, first_phase=self.name)


def is_for_machine(named: Start | Started | Timetable) -> bool:
    return bool(named.first_phase)


def scheduled_start(start: Start, timetable: Timetable, host: Host) -> Start:
    """The machine may have changed since it was scheduled, so this app's version comes first."""
    options = host.options(timetable.workflow)
    entry = (options and options.machine) or FirstPhase(timetable.first_phase)
    return entry.start(start)
