"""A timedelta wherever a duration goes, and timeouts that have gone negative."""

from datetime import timedelta

import pytest
from support.runs import failure

from ripresa import App, Done, Limits, Next, Runtime


@pytest.mark.parametrize("left", [-0.5, "-90s", "-PT5S", 0])
def test_a_call_whose_time_is_up_times_out_without_starting(rt, world, language, left):
    body = 'ctx.call("work", {"name": "a"}, {"timeout": ctx.params["left"]})'
    error = failure(rt, world.program(language, body), {"left": left})
    assert error.type == "TimeoutError" and "was not started" in error.message
    assert world.effects() == []


@pytest.mark.parametrize("wait", ['wait_signal("go", ', 'wait_request("go", ', "wait_approval("])
def test_a_wait_whose_time_is_up_times_out(rt, world, language, wait):
    body = f'ctx.sleep(ctx.params["left"])\nctx.{wait}{{"timeout": ctx.params["left"]}})'
    assert failure(rt, world.program(language, body), {"left": -3}).type == "TimeoutError"


def test_a_python_program_gives_any_duration_as_a_timedelta(rt, world):
    body = """
        from datetime import timedelta
        brief, ample = timedelta(milliseconds=1), timedelta(minutes=1)
        retry = {"backoff": brief, "max_backoff": brief, "deadline": ample}
        args = {"name": "a", "fails": 1, "value": 7}
        got = ctx.call("work", args, retry=retry, timeout=ample, heartbeat_timeout=ample)
        ctx.sleep(-ample)
        try:
            ctx.wait_signal("go", timeout=-ample)
        except TimeoutError:
            return got
    """
    assert rt.run(world.program("python", body)) == 7


def test_the_host_gives_any_duration_as_a_timedelta(tmp_path):
    app, minute = App(), timedelta(minutes=1)
    app.role("coder", command=["true"], timeout=minute)
    assert app.roles["coder"].timeout == 60

    @app.machine("late", phases=["first", "last"], timeout=minute, retry={"backoff": minute})
    class Late:
        def first(self):
            return Next("last", after=-minute)

        def last(self):
            return Done("on time")

    limits = Limits(cleanup_seconds=minute)
    with Runtime(app, tmp_path / "s.db", limits=limits, grace=minute) as rt:
        assert rt.run("late") == "on time"
    assert limits.cleanup_seconds == 60
