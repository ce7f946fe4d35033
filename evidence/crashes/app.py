"""The host's side of the scenarios. All that it does, it tells the witness."""

from dataclasses import dataclass, field
from typing import Any

from evidence.crashes.witness import Effect, Witness
from ripresa import App, CapabilityError, Done, EntityContext, StepContext


def build_app(witness: Witness) -> App:
    app = App()

    def note(kind: Any, name: str, step: StepContext, ordinal: int) -> None:
        run = f"run/{step.run_id}"
        witness.note(Effect(kind, name, run, step.idempotency_key, step.attempt, ordinal))

    def work(
        step: StepContext, name: str, value: Any = None, fails: int = 0, generation: int = 0
    ) -> Any:
        note("call", name, step, generation)
        if step.attempt <= fails:
            raise CapabilityError("not this time", type="Flaky")
        return value

    app.capability("work")(work)
    app.capability("work.once", at_most_once=True)(work)
    app.capability("work.limited", concurrency=1)(work)

    @app.machine("count", phases=["tick"])
    @dataclass
    class Count:
        to: int
        ticks: list[int] = field(default_factory=list)

        async def tick(self, step: StepContext) -> str | Done:
            number = len(self.ticks)
            note("phase", f"tick {number}", step, number)
            self.ticks.append(number)
            return "tick" if len(self.ticks) < self.to else Done(self.ticks)

    @app.entity
    @dataclass
    class Account:
        balance: int = 0
        applied: list[str] = field(default_factory=list)

        def read(self) -> int:
            return self.balance

        def write(self, entity: EntityContext, name: str, balance: int) -> None:
            instance = f"entity/Account/{entity.key}"
            witness.note(Effect("operation", name, instance, entity.idempotency_key))
            self.balance = balance
            self.applied.append(name)

        def charge(self, entity: EntityContext, name: str) -> None:
            self.write(entity, name, self.balance + 1)
            entity.signal("Account", "tax", "receive", {"name": f"{name} tax"})

        def receive(self, entity: EntityContext, name: str) -> None:
            self.write(entity, name, self.balance + 1)

    return app
