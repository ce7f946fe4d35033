"""Sessions: a conversation that several tasks of one run share, and the line they wait in."""

from dataclasses import field
from hashlib import blake2b
from typing import Any

from ripresa.agents.transcript import Part, Usage, interrupted
from ripresa.protocol import values
from ripresa.protocol.checkpoints import SESSION_ENTITY, Origin
from ripresa.protocol.instances import entity_key
from ripresa.worker.handlers.base import Services
from ripresa.worker.handlers.entity import EntityClass

ENTITY = SESSION_ENTITY


class Session:
    """Each task waits for the end of the machine before it, so there is no lock to leak."""

    run_id: str = ""
    line: list[str] = field(default_factory=list)  # machines, as run ids
    tasks: dict[str, list[Part]] = field(default_factory=dict)
    unfinished: list[str] = field(default_factory=list)  # tasks under way, or interrupted
    usage: dict[str, Usage] = field(default_factory=dict)  # by task

    async def line_up(self, run_id: str, machine: str, ended: str | None) -> str | None:
        """Gives the machine just ahead, if there is one."""
        self.run_id = run_id
        self.line = [each for each in self.line if each != ended]
        if machine not in self.line:
            self.line.append(machine)
        place = self.line.index(machine)
        return self.line[place - 1] if place else None

    async def note(self, step: str, start: int, parts: list[Part], usage: Usage) -> None:
        """Keep the parts of a task under way, from the place `start` in its transcript."""
        # A task that is retried moves to the end, which is where its model sees it.
        self.tasks[step] = self.tasks.pop(step, [])[:start] + parts
        self.usage[step] = usage
        if step not in self.unfinished:
            self.unfinished.append(step)

    async def add(self, step: str, parts: list[Part]) -> None:
        """Keep the whole of a task that has finished."""
        self.tasks[step] = parts
        self.unfinished = [each for each in self.unfinished if each != step]


def handler() -> EntityClass:
    return EntityClass(ENTITY, Session)


def key(origin: Origin, session: str) -> str:
    """A key has 200 characters at most, and it is the birth that makes it unique."""
    digest = blake2b(session.encode(), digest_size=8).hexdigest()
    return f"{origin.run_id[:150]}/{origin.birth}/{digest}"


async def conversation(services: Services, origin: Origin, session: str) -> list[Part]:
    """What the other tasks said. The caller has the turn, so none of them is under way."""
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


async def _state(services: Services, origin: Origin, session: str) -> Any:
    """Read from the store, as an entity's reply would put a copy in each task's journal."""
    instance = entity_key(ENTITY, key(origin, session))
    return values.decode(await services.entity_state(instance))
