"""The host's side of the simulated programs. Every effect tells the audit that it has started."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from evidence.simulation.releases import Quotas
from ripresa import App, CapabilityError, Done, EntityContext, Next, StepContext

if TYPE_CHECKING:
    from evidence.simulation.process import Process

PROCESS: ContextVar["Process"] = ContextVar("process")

PHASE_ATTEMPTS = 2


async def work(
    step: StepContext,
    tag: str,
    version: int = 1,
    seconds: float = 0.0,
    failures: int = 0,
    crashes: int = 0,
    stubborn: bool = False,
    extra: Any = None,
) -> list[Any]:
    """Kills its process the first `crashes` times, and raises the first `failures` times."""
    process = PROCESS.get()
    world = process.world
    earlier = world.audit.effect(process.name, tag, step, failures)
    if earlier < crashes and world.faults.active:
        world.faults.count("crash", process.name)
        process.exit()
    process.tempt_fate(odds=2)
    if stubborn:  # like a thread, it cannot be stopped
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(seconds)
        step.progress(tag)
    await asyncio.sleep(seconds)
    if earlier < failures:
        raise CapabilityError(tag, type="Flaky")
    return [tag, version]


@dataclass
class Steps:
    tag: str
    version: int = 1
    seconds: float = 0.0
    failures: int = 0
    trail: list[str] = field(default_factory=list)

    async def first(self, step: StepContext) -> Next:
        self.trail.append("first")
        await work(step, f"{self.tag}#{self.version}#first", seconds=self.seconds)
        return Next("second", after=self.seconds or None)

    async def second(self, step: StepContext) -> Done:
        await work(step, f"{self.tag}#{self.version}#second", failures=self.failures)
        return Done([self.tag, self.version] if self.trail == ["first"] else self.trail)


@dataclass
class Book:
    """Its state is its history, so a lost, repeated or misplaced operation shows at the end."""

    entries: list[str] = field(default_factory=list)

    async def write(
        self, entity: EntityContext, tag: str, seconds: float, fails: bool, copy_to: str | None
    ) -> list[Any]:
        process = PROCESS.get()
        process.world.audit.books.operation(process.name, tag, entity.idempotency_key)
        self.entries.append(tag)
        if copy_to is not None:
            copy = {"tag": f"{tag}+", "seconds": 0, "fails": False, "copy_to": None}
            entity.signal("Book", copy_to, "write", copy)
        process.tempt_fate(odds=2)
        await asyncio.sleep(seconds)
        if fails:
            raise CapabilityError(tag, type="Flaky")
        return [tag, len(self.entries) - 1]


@cache
def app_of(quotas: Quotas) -> App:
    app = App()
    app.capability("work")(work)
    app.capability("guarded")(work)  # by a policy that wants an approval
    app.capability("once", at_most_once=True)(work)
    app.capability("scarce", concurrency=quotas.scarce)(work)
    app.capability("metered", rate=quotas.metered)(work)
    retry = {"attempts": PHASE_ATTEMPTS, "backoff": 0.1}
    app.machine("steps", phases=["first", "second"], retry=retry)(Steps)
    app.entity(Book)
    if quotas.single or quotas.per_lane:
        key = "lane" if quotas.per_lane else None
        app.limit("single", concurrency=quotas.single, key=key, per_key=quotas.per_lane or 1)
    return app
