"""Ways by which a run could get more than its policy allows."""

import pytest

from ripresa import App, Policy, RunFailed, Runtime
from ripresa.guests.process import Guest

RETRIES = 'ctx.call("flaky", {}, retry={"attempts": 50, "backoff": 0})'


@pytest.mark.parametrize("body", [RETRIES, 'ctx.spawn("retrier")'])
def test_the_retries_of_a_program_count_against_its_budget(world, body):
    app, attempts = App(), []

    @app.capability(retry={"attempts": 5, "backoff": 0})
    def flaky() -> None:
        attempts.append(True)
        raise OSError("down")

    with Runtime(app, world.store, policy=Policy(max_calls={"flaky": 3})) as rt:
        rt.publish(world.program("python", RETRIES), "retrier")
        with pytest.raises(RunFailed, match="max_calls"):
            rt.run(world.program("python", body))
        assert len(attempts) == 3
        with pytest.raises(RunFailed, match="down"):
            rt.run(world.program("python", 'ctx.call("flaky")'))
        assert len(attempts) == 3 + 5


def test_runs_under_different_policies_share_no_process(world, monkeypatch):
    guests, admit = [], Guest.admit

    def note_the_guest(guest, run):
        admit(guest, run)
        guests.append(guest)

    monkeypatch.setattr(Guest, "admit", note_the_guest)
    program = world.program("python", "return 1")
    with world.open() as rt:
        for policy in (None, Policy(deny={"capabilities": ["*"]}), None):
            rt.run(program, policy=policy)
    assert guests[0] is guests[2] is not guests[1]
