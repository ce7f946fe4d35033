"""A world whose app also has entities, machines and limits."""

import asyncio
import os
import random
import signal
import time
from types import SimpleNamespace

from support.runs import PATIENCE_SECONDS, World, until

from ripresa import CapabilityError, Done, EntityContext, Next, StepContext


def waits_for(run, kind):
    """Wait until the run waits for this kind of thing, and give that wait."""
    return until(lambda: next((w for w in run.info().waiting_for if w.kind == kind), None))


class StatefulWorld(World):
    def pause(self, name, gate, key, attempt=1):
        """Record an effect, and block until the gate is released."""
        step = SimpleNamespace(idempotency_key=key, attempt=attempt)
        self.record(name, step)
        until(lambda: self.is_open(gate, step))

    def crash_loop(self, program, **options):
        """Have the program kill five hosts, which is as many as it is allowed."""
        for start in ([program], [], [], [], []):
            assert self.host(*start, **options).wait(PATIENCE_SECONDS) == -signal.SIGKILL

    def log_bytes(self, key):
        return self.sql("SELECT sum(length(entry)) FROM log WHERE key = ?", key)[0][0]

    def peak(self, name):
        """The most calls of `narrow` with this name that were under way at once."""
        running = most = 0
        for effect in self.names():
            running += (effect == name) - (effect == f"{name} ended")
            most = max(most, running)
        return most

    def _app(self):
        app = super()._app()
        self._add_entities(app)
        self._add_machines(app)
        self._add_limits(app)
        return app

    def _add_entities(self, app):
        world = self

        @app.entity
        class Account:
            balance: int = 0

            def add(self, cents: int, failure_rate: float = 0) -> int:
                self.balance += cents
                if self.balance < 0:
                    raise CapabilityError("not enough", type="Overdrawn", data=self.balance)
                if random.random() < failure_rate:
                    raise CapabilityError("try again", type="Flaky")
                return self.balance

            def get(self) -> int:
                return self.balance

            def set(self, cents: int):
                self.balance = cents

            def pay(self, entity: EntityContext, to: str, cents: int):
                entity.signal("Account", to, "add", {"cents": cents})
                self.add(-cents)

        class Notes:
            notes: list[int | str] = []  # noqa: RUF012 (each entity gets a copy)

            def note(self, entity: EntityContext, text: int | str, gate: str | None = None):
                self.notes.append(text)
                world.pause(text, gate, entity.idempotency_key)
                return len(self.notes)

            def exit(self):
                raise SystemExit(3)

            def die(self, entity: EntityContext):
                world.pause("die", None, entity.idempotency_key)
                os.kill(os.getpid(), signal.SIGKILL)

        class AsyncNotes(Notes):
            async def count(self):
                before = len(self.notes)
                await asyncio.sleep(0)
                self.notes.append(before)

            async def give_up(self):
                raise asyncio.CancelledError

        app.entity(Notes)
        app.entity(AsyncNotes)

    def _add_machines(self, app):
        world = self

        @app.machine("trip", phases=["pack", "travel", "arrive"])
        class Trip:
            to: str
            gate: str | None = None
            rest: float | str | None = None
            then: str = "arrive"
            seen: list[str] = []  # noqa: RUF012

            def pack(self, step: StepContext):
                world.record("pack", step)
                self.seen.append("home")
                return Next("travel", after=self.rest)

            def travel(self, step: StepContext):
                self.seen.append("road")
                world.pause("travel", self.gate, step.idempotency_key, step.attempt)
                if (world.folder / "gate-storm-all").exists():
                    raise CapabilityError("no ferry", type="Storm")
                return self.then

            async def arrive(self, step: StepContext):
                world.record("arrive", step)
                return Done([*self.seen, self.to])

        @app.machine("chat", phases=["talk", "leave"])
        class Chat:
            turns: int
            line: str = ""
            turn: int = 0
            transcript: list[dict[str, str]] = []  # noqa: RUF012

            async def talk(self, step: StepContext):
                world.record("talk", step)
                self.turn += 1
                if self.line:
                    self.transcript.append({"text": f"{self.turn} {self.line}"})
                return "talk" if self.turn < self.turns else "leave"

            def leave(self, step: StepContext):
                world.pause("leave", "leave", step.idempotency_key)
                return Done([self.turn, [each["text"].split()[0] for each in self.transcript]])

    def _add_limits(self, app):
        work = app.handlers["work.async"].function

        @app.capability(concurrency=2)
        async def narrow(step: StepContext, name: str, gate: str):
            await work(step, name, gate=gate)
            await asyncio.sleep(0.005)  # the work, which others would overlap
            self.record(f"{name} ended", step)

        @app.capability(rate=(3, 0.3))
        async def metered():
            return time.time()

        app.capability("single", concurrency=1)(work)
        app.limit("one", concurrency=1)
        app.limit("keyed", concurrency=2, key="user")
