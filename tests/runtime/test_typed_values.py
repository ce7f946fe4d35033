"""Timedeltas and dataclasses, where a program or the host hands them to a real runtime."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

from ripresa import App, BadValue, Done, Next, RunFailed, Runtime

PROGRAM = """
from datetime import timedelta

def run(ctx):
    short = timedelta(milliseconds=5)
    ctx.sleep(short)
    by_host = ctx.call("flaky", {})
    retry = {"attempts": 2, "backoff": short}
    return [by_host, ctx.call("flaky", {}, retry=retry, timeout=timedelta(minutes=1))]
"""


def test_a_timedelta_is_a_duration_in_a_program_and_on_the_host(tmp_path):
    app, attempts, short = App(), [], timedelta(milliseconds=5)
    retry = {"attempts": 2, "backoff": short, "max_backoff": short}

    @app.capability(retry=retry, timeout=timedelta(minutes=1))
    def flaky():
        attempts.append(None)
        if len(attempts) % 2:
            raise ConnectionError
        return len(attempts)

    (tmp_path / "p.py").write_text(PROGRAM)
    with Runtime(app, str(tmp_path / "s.db"), grace=timedelta(seconds=5)) as runtime:
        assert runtime.run(tmp_path / "p.py") == [2, 4]


@dataclass
class Price:
    cents: int

    def __post_init__(self):
        self.cents *= 100


def test_a_dataclass_that_would_change_is_refused_in_params_and_in_done(tmp_path):
    app = App()

    @app.machine("quote", phases=["wait", "give"])
    class Quote:
        def wait(self):
            return Next("give", after=timedelta(milliseconds=5))

        def give(self):
            return Done(Price(2))

    with Runtime(app, str(tmp_path / "s.db")) as runtime:
        with pytest.raises(BadValue, match=r"params\.price\.cents cannot be carried"):
            runtime.start("quote", {"price": Price(2)})
        with pytest.raises(RunFailed, match=r"result\.cents cannot be carried"):
            runtime.run("quote")
