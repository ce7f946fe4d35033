import pytest

from ripresa import Done, Next


@pytest.fixture
def ripresa_app(world):
    app = world.app

    @app.capability(retry={"attempts": 4, "backoff": "1d"})
    def price(item: str) -> int:
        raise NotImplementedError

    @app.entity
    class Account:
        balance: int = 0

        def add(self, cents: int) -> int:
            self.balance += cents
            return self.balance

    @app.machine("countdown", phases=["tick"])
    class Countdown:
        left: int

        def tick(self):
            self.left -= 1
            return Next("tick", after="1h") if self.left else Done("lift-off")

    return app


@pytest.fixture
def kit(ripresa_kit):
    return ripresa_kit


@pytest.fixture
def python(world):
    top = "from ripresa.program import Cancelled, OutcomeUnknown, StepError"
    return lambda body: world.program("python", body, top=top)
