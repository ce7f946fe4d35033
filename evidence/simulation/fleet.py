"""The processes of a schedule: a supervisor that keeps them up, and the deploys that it makes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from evidence.simulation.process import Process
from evidence.simulation.releases import OFFERS, Release

if TYPE_CHECKING:
    from evidence.simulation.world import World


@dataclass(eq=False)
class _Slot:
    """A place for one process. Whenever that exits, another starts with the slot's release."""

    release: Release
    serves: bool
    only: tuple[str, ...] = ()
    process: Process | None = None


class Fleet:
    def __init__(self, world: "World") -> None:
        self.processes: list[Process] = []  # all that there have been
        self.changes_to_come = 0
        self._world = world
        self._slots: list[_Slot] = []
        self._web: list[_Slot] = []  # only the last deploy reaches these
        self._names = (f"p{number}" for number in count())
        self._deployed = [world.scenario.releases[0]]

    def start(self) -> None:
        # One that does not serve is like the command line: it drives only what it is given.
        others = self._world.random.choice([[], [True], [True], [False], [True, False]])
        is_divided = self._world.scenario.is_divided
        for serves in [True, *[True] * (is_divided and True not in others), *others]:
            self._slots.append(_Slot(self._deployed[0], serves))
        if is_divided:
            self._divide_offers()
        # So that there is a process to take each request, whatever the workers run.
        scenario = self._world.scenario
        if len(scenario.codes) > 1 or scenario.has_bulk:
            quotas = self._deployed[0].quotas
            self._web = [_Slot(Release(code, quotas), serves=False) for code in scenario.codes]
        for slot in (*self._slots, *self._web):
            self._boot(slot)

    def replace(self, dead: Process) -> None:
        timeline = self._world.timeline
        for slot in (*self._slots, *self._web):
            if slot.process is dead:
                slot.process = None
                delay = self._world.random.choice([0.01, 0.3, 2.0])
                timeline.at(timeline.now + delay, partial(self._boot, slot))

    def deploy_some(self) -> None:
        """Move to another release. A canary reaches one process only, and leaves a mixed fleet."""
        world, random = self._world, self._world.random
        others = [each for each in world.scenario.releases if each != self._deployed[-1]]
        if not others or random.random() > 0.35:
            return
        release, canary = random.choice(others), random.random() < 0.3
        kind = "roll-back" if release in self._deployed else "rolling deploy"
        world.history.coverage["canary deploy" if canary else kind] += 1
        self._roll(release, [random.choice(self._slots)] if canary else self._slots)

    def deploy_last(self) -> None:
        """All get the same limits. Some workers may keep their code, beside one that fits all."""
        world = self._world
        last, kept = world.scenario.last_release, []
        if self._web and world.random.random() < 0.4:
            kept = [slot for slot in self._slots[1:] if slot.serves]
        for slot in kept:
            world.history.coverage["workers that keep their code to the end"] += 1
            self._roll(slot.release._replace(quotas=last.quotas), [slot])
        # The first worker takes on whatever no worker with the last release would offer.
        fitting = [slot for slot in self._slots if slot.serves and slot not in kept]
        offered = {name for slot in fitting for name in slot.only or OFFERS}
        self._slots[0].only += tuple(name for name in OFFERS if name not in offered)
        self._roll(last, [slot for slot in (*self._slots, *self._web) if slot not in kept])

    def _divide_offers(self) -> None:
        """Each process offers a part of the app. A part may lack a worker until the last deploy."""
        random = self._world.random
        self._world.history.coverage["schedules whose workers have different offers"] += 1
        for slot in self._slots:
            slot.only = tuple(random.sample(OFFERS, random.randint(1, 3)))
        for name in OFFERS:
            slot = random.choice([slot for slot in self._slots if slot.serves])
            if name not in slot.only and random.random() < 0.9:
                slot.only += (name,)

    def _roll(self, release: Release, slots: list[_Slot]) -> None:
        world = self._world
        world.history.note("deploying", release)
        self._deployed.append(release)
        for slot in slots:
            slot.release = release
            self._later(partial(self._renew, slot))

    def _renew(self, slot: _Slot) -> None:
        """Either the new process starts first, and the two overlap, or the old one stops first."""
        old = slot.process
        if old is None or (old.release, old.only) == (slot.release, slot.only):
            return
        if self._world.random.random() < 0.5:
            self._boot(slot)
            self._later(old.stop)
        else:
            old.stop()

    def _later(self, change: Callable[[], None]) -> None:
        def make() -> None:
            self.changes_to_come -= 1
            change()

        self.changes_to_come += 1
        timeline = self._world.timeline
        timeline.at(timeline.now + self._world.random.random(), make)

    def _boot(self, slot: _Slot) -> None:
        slot.process = Process(self._world, next(self._names), slot.serves, slot.release, slot.only)
        self.processes.append(slot.process)
        self._world.audit.permits.boot(
            slot.process.name, slot.release.quotas, slot.serves, slot.only
        )
