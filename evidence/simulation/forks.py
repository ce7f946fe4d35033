"""Forks: of a program of their own while the faults strike, and on paper of every other run.

The first kind are audited here, since a `RunStory` expects each tag in only one run. The second
kind try the rules of what is copied on the schedule's own journals, with all that they hold.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from evidence.simulation.history import History, Invariant
from ripresa import Artifact, Refused, RipresaError, Runtime, Source, StepContext
from ripresa.core.run import replay
from ripresa.core.run.forking import Cut
from ripresa.protocol import journal, values
from ripresa.protocol.errors import Failure
from ripresa.protocol.instances import key_of, name_of
from ripresa.protocol.messages import ForkPoint

if TYPE_CHECKING:
    from evidence.simulation.world import World

_ID = "fork"
_PROGRAM = """
def run(ctx):
    def stamp(name):
        return ctx.call("stamp", {"name": name, "drawn": ctx.uuid(), "run": ctx.run_id})

    def later():
        ctx.sleep(0.1)
        return stamp("c")

    return [stamp("a"), *ctx.parallel([lambda: stamp("b"), later]), stamp("d")]
"""
_STEPS = 5
_CUTS = 3


def is_of_forks(key: str) -> bool:
    """Whether this is one of the runs that are audited here, or a remote step of one."""
    return name_of(key).startswith(_ID)


class Forks:
    def __init__(self, history: History) -> None:
        self._history = history
        self._acknowledged: list[str] = []
        self._origins: dict[str, str] = {}  # of each stored run; empty for the first
        self._outcomes: dict[str, dict[str, str]] = {}  # what each run's calls drew, by name
        self._copied: dict[str, set[str]] = {}
        self._takers: dict[str, tuple[str, str]] = {}  # of each draw and each idempotency key
        self._halted: list[str] = []

    async def send(self, world: "World") -> None:
        """A client that does not hear back asks again, under the same id."""
        random, source = world.random, Source("python", "fork.py", {"fork.py": _PROGRAM})
        await _insist(world, lambda runtime: runtime.start(source, id=_ID))
        self._acknowledged.append(_ID)
        for id in (f"{_ID}.{number}" for number in range(random.randint(2, 6))):
            await asyncio.sleep(random.choice([0, 0.1, 0.5, 1.0]))
            original, step = random.choice(self._acknowledged), random.randrange(_STEPS)
            refusal = await _insist(world, partial(_fork, original, step, id))
            if refusal is None:
                self._acknowledged.append(id)
            else:
                is_early = "has no step" in refusal or "was under way" in refusal
                self._require(is_early, Invariant.SOUND, refusal)
                self._history.coverage["forks that were refused"] += 1

    async def clear_up(self, world: "World") -> None:
        async def cancel(id: str, runtime: Runtime) -> None:
            await (await runtime.get(id)).cancel(force=True)

        for id in self._halted:
            await _insist(world, partial(cancel, id))

    def effect(self, step: StepContext, name: str, drawn: str, run: str) -> None:
        self._require(run == step.run_id, Invariant.REPLAY, f"{step.run_id} acts as {run}")
        is_copied = name in self._copied[step.run_id]
        self._require(not is_copied, Invariant.RECORDED, f"{run} repeats the copied step {name}")
        for id in (drawn, step.idempotency_key):
            first = self._takers.setdefault(id, (run, name))
            self._require(first == (run, name), Invariant.INTENT, f"{run} reuses an id of {first}")

    def read(self, id: str, entries: list[journal.Entry]) -> None:
        """Take in the entries of one commit."""
        outcomes = self._outcomes.setdefault(id, {})
        records = [record for entry in entries for record in entry.records]
        for record in records:
            if isinstance(record, journal.Started):
                self._require(id not in self._origins, Invariant.RECORDED, f"{id} starts again")
                self._origins[id] = record.forked_from.run if record.forked_from else ""
                self._copied[id] = set()
            elif isinstance(record, journal.Settled) and record.value != "null":
                name, drawn = values.decode(record.value)
                self._require(name not in outcomes, Invariant.RECORDED, f"{id} has {name} twice")
                outcomes[name] = drawn
            elif isinstance(record, journal.Forked):
                self._copied[id] = set(outcomes)
                is_alike = outcomes.items() <= self._outcomes[self._origins[id]].items()
                self._require(is_alike, Invariant.REPLAY, f"{id} is no copy of its original")
                self._history.coverage["forks" if record.run == _ID else "forks of forks"] += 1
            elif isinstance(record, journal.Halted):
                self._halted.append(id)
                self._require(record.error.type == "CrashLoop", Invariant.REPLAY, str(record.error))
            elif isinstance(record, journal.Ended) and id not in self._halted:
                expected = [[name, outcomes.get(name)] for name in "abcd"]
                is_right = values.decode(record.value) == expected
                self._require(is_right, Invariant.REPLAY, f"{id} ends with {record}")

    def check(self) -> None:
        lost = {*self._acknowledged} - self._origins.keys()
        self._require(not lost, Invariant.DURABLE, f"the forks {sorted(lost)} are not stored")

    async def cut_others(self, world: "World", artifacts: Mapping[str, Artifact]) -> None:
        """Whatever is not refused must hold nothing, and replay."""
        process = await world.process_of_the_last_release()
        steps = [(id, number) for id, story in world.audit.runs.items() for number in story.steps]
        for id, number in world.random.sample(steps, min(_CUTS, len(steps))):
            key = key_of("run", id)
            log = [journal.decode_entry(data, key) for data in world.audit.logs[key]]
            try:
                cut = Cut(id, log, number)
            except Refused:
                self._history.coverage["cuts that were refused"] += 1
                continue
            started = replace(cut.started, lineage=None, carried=None, seed="new")
            started = replace(started, forked_from=ForkPoint(id, number, cut.step.key))
            original, copy = replay.load(id, log), cut.log(started, {}, world.timeline.clock())
            loaded = replay.load(id, copy)
            assert original is not None and loaded is not None
            state, what = loaded[0], f"a fork of {id} from step {number}"
            holds = state.pending or state.locks or state.queues or state.tree or state.watchers
            self._require(not holds, Invariant.TIDY, f"{what} begins with {holds}")
            session = process.guests.open(artifacts[original[0].source])
            replaying = process.loop.create_task(loaded[1].run(session.send))
            while not replaying.done():
                await asyncio.sleep(0.01)
            outcome = replaying.result()
            session.close()
            self._require(not isinstance(outcome, Failure), Invariant.REPLAY, f"{what}: {outcome}")
            self._history.coverage["cuts that replayed"] += 1

    def _require(self, holds: bool, invariant: Invariant, detail: str) -> None:
        self._history.require(holds, invariant, detail)


async def _fork(original: str, step: int, id: str, runtime: Runtime) -> None:
    await (await runtime.get(original)).fork(step, id=id)


async def _insist(world: "World", request: Callable[[Runtime], Awaitable[Any]]) -> str | None:
    """Put a request to some process until one answers. Give the reason if it is refused."""
    answers: list[str | None] = []

    async def put(runtime: Runtime) -> None:
        try:
            await request(runtime)
        except Refused as refusal:
            answers.extend([] if "is closed" in str(refusal) else [str(refusal)])
        except RipresaError:
            pass
        else:
            answers.append(None)

    while not answers:
        if up := [each for each in world.processes if each.runtime and not each.loop.dead]:
            process = world.random.choice(up)
            assert process.runtime is not None
            process.loop.create_task(put(process.runtime))
        await asyncio.sleep(world.random.choice([0.05, 1.0]))
    return answers[0]
