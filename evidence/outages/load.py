"""A node's app, the clients that keep it busy, and the reading of what is left in the end."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from evidence.crashes.witness import Failed, Witness
from evidence.outages.events import Acknowledged, Entered, Input, Leftover, Step, Stored
from ripresa import AlreadyFinished, App, Run, Runtime, StepContext
from ripresa.protocol.errors import RipresaError, Unreachable
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Attempted, decode_entry
from ripresa.runtime.listing import everything

_PROGRAMS = sorted(Path(__file__).with_name("programs").glob("order.*"))
_LEDGERS = 8
_CAPABILITIES = ("step", "left", "right")


def build_app(node: str, witness: Witness) -> App:
    app = App()

    async def attempt(step: StepContext, number: int, seconds: float) -> int:
        witness.note(Step(node, step.run_id, number, step.attempt, step.idempotency_key, seconds))
        await asyncio.sleep(seconds)
        return step.attempt

    for name in _CAPABILITIES:
        app.capability(name)(attempt)

    @app.entity
    @dataclass
    class Ledger:
        names: list[str] = field(default_factory=list)

        async def enter(self, name: str) -> None:
            self.names.append(name)

    return app


@dataclass
class Load:
    rt: Runtime
    node: str
    witness: Witness
    is_on: bool = True

    async def client(self, number: int) -> None:
        """One run after another. Some clients' steps are slow, for faults to be aimed at."""
        seconds = 0.002 * (number % 11) if number % 4 else 0.4 + 0.01 * (number % 13)
        params = {"seconds": seconds, "ledger": str(number % _LEDGERS)}
        for serial in takewhile(lambda _: self.is_on, count()):
            id = f"{self.node}-{number}-{serial}"
            try:
                await self._order(id, _PROGRAMS[serial % len(_PROGRAMS)], params)
            except RipresaError as error:
                self.witness.note(Failed(type(error).__name__, f"{id}: {error}"))
                return

    async def settle(self, patience_seconds: float) -> None:
        """Send the signals that dead clients owed, let the runs end, and tell what is stored."""
        signalled = {each.run for each in self.witness.saw(Acknowledged) if each.input == "signal"}
        listed = await self.rt.list(limit=1 << 30)
        runs = [await self.rt.get(each.id) for each in listed]
        for run in runs:
            if run.id not in signalled:
                await _signal(run)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_seconds):
                for run in runs:
                    await run.wait()
        for run in runs:
            report = await run.report()
            calls = [step for step in report.history.steps if step.op == "call"]
            outcomes = [[attempt.outcome for attempt in step.attempts] for step in calls]
            remote = await self._remote_attempts(run.id)
            info = report.info
            self.witness.note(Stored(run.id, info.status, info.result, outcomes, remote))
        for each in await everything(self.rt.worker, "step"):
            self.witness.note(Leftover(each.key))
        names = []
        for ledger in (self.rt.entity("Ledger", key) for key in range(_LEDGERS)):
            await ledger.call("enter", {"name": "last"})  # so all that was queued has run
            names += (await ledger.state())["names"]
        self.witness.note(Entered([name for name in names if name != "last"]))

    async def _remote_attempts(self, run: str) -> int:
        """A journal marks them, and a report does not."""
        key, store, after, found = key_of("run", run), self.rt.worker.store, 0, 0
        while rows := (await store.read(key, after)).rows:
            records = [record for _, data in rows for record in decode_entry(data, key).records]
            found += sum(isinstance(r, Attempted) and r.began_at is not None for r in records)
            after = rows[-1][0]
        return found

    async def _order(self, id: str, program: Path, params: dict[str, Any]) -> None:
        def acknowledge(input: Input, value: Any = None) -> None:
            self.witness.note(Acknowledged(self.node, input, id, value))

        run = await _until_answered(lambda: self.rt.start(program, params, id=id))
        acknowledge("start")
        # An operation has no id to make a second try safe.
        with suppress(Unreachable):
            await self.rt.entity("Ledger", params["ledger"]).signal("enter", {"name": f"for {id}"})
            acknowledge("operation")
        await _until_answered(lambda: _signal(run))
        acknowledge("signal")
        acknowledge("result", await run.result())  # which must sit any outage out


async def _signal(run: Run) -> None:
    with suppress(AlreadyFinished):  # then an earlier try got through
        await run.signal("item", f"item of {run.id}", id="item")


async def _until_answered(request: Callable[[], Awaitable[Any]]) -> Any:
    while True:
        with suppress(Unreachable):
            return await request()
        await asyncio.sleep(0.1)
