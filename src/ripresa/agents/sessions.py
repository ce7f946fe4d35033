"""Sessions: a conversation that several tasks of one run share, and the queue that they wait in."""

from dataclasses import field
from hashlib import blake2b
from typing import Any

from ripresa.agents.transcript import Part, Usage, interrupted
from ripresa.protocol import values
from ripresa.protocol.checkpoints import SESSION_ENTITY, SESSION_ID_CHARS, Origin
from ripresa.protocol.instances import entity_key
from ripresa.worker.handlers.base import Services
from ripresa.worker.handlers.entity import EntityClass

ENTITY = SESSION_ENTITY


class SessionEntity:
    """The transcripts of a session's tasks, and the order in which those take turns.

    Each task waits for the machine ahead of it to end. So there is no lock that a task could fail
    to release.
    """

    run_id: str = ""
    line: list[str] = field(default_factory=list)  # the run ids of the queued machines
    tasks: dict[str, list[Part]] = field(default_factory=dict)
    unfinished: list[str] = field(default_factory=list)  # tasks under way, or interrupted
    usage: dict[str, Usage] = field(default_factory=dict)  # by task

    async def line_up(self, run_id: str, machine: str, ended: str | None) -> str | None:
        """Queue a machine, drop the one that has `ended`, and return the one just ahead, if any."""
        self.run_id = run_id
        self.line = [each for each in self.line if each != ended]
        if machine not in self.line:
            self.line.append(machine)
        place = self.line.index(machine)
        return self.line[place - 1] if place else None

    async def note(self, step: str, start: int, parts: list[Part], usage: Usage) -> None:
        """Save the new parts of a running task, which begin at index `start` of its transcript."""
        # A task that is retried moves to the end, which is where its model sees it.
        self.tasks[step] = self.tasks.pop(step, [])[:start] + parts
        self.usage[step] = usage
        if step not in self.unfinished:
            self.unfinished.append(step)

    async def add(self, step: str, parts: list[Part]) -> None:
        """Save the whole transcript of a task that has finished."""
        self.tasks[step] = parts
        self.unfinished = [each for each in self.unfinished if each != step]


def handler() -> EntityClass:
    return EntityClass(ENTITY, SessionEntity)


def key(origin: Origin, session: str) -> str:
    """The key of a session's entity.

    A key may have 200 characters, so the run's id is shortened. The incarnation keeps it unique.
    """
    digest = blake2b(session.encode(), digest_size=8).hexdigest()
    return f"{origin.run_id[:SESSION_ID_CHARS]}/{origin.birth}/{digest}"


async def conversation(services: Services, origin: Origin, session: str) -> list[Part]:
    """The transcripts of the session's other tasks. None of them is running during this one."""
    state = await _state(services, origin, session)
    return [
        part
        for step, parts in state.get("tasks", {}).items()
        if step != origin.step
        for part in (interrupted(parts) if step in state.get("unfinished", ()) else parts)
    ]


async def has_turn(services: Services, origin: Origin, session: str, machine: str) -> bool:
    line: list[str] = (await _state(services, origin, session)).get("line", [])
    return line[:1] == [machine]


def has_turn_blocking(services: Services, origin: Origin, session: str, machine: str) -> bool:
    instance = entity_key(ENTITY, key(origin, session))
    line: list[str] = values.decode(services.entity_states([instance])[instance]).get("line", [])
    return line[:1] == [machine]


async def _state(services: Services, origin: Origin, session: str) -> Any:
    """The session's state, read from the store. A call would copy it into each task's journal."""
    instance = entity_key(ENTITY, key(origin, session))
    return values.decode(await services.entity_state(instance))
