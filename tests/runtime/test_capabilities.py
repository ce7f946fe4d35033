"""Calls: arguments, results, retries, timeouts, progress and secrets."""

import asyncio
import datetime
import logging
import threading
import time
from itertools import pairwise

import pytest
from support.runs import failure, outcomes, until

from ripresa import App, CapabilityError, InvalidProgram, Refused, Retry, StepContext

CALL = 'return ctx.call("work", ctx.params["args"], {"retry": ctx.params["retry"]})'


def test_retries_back_off_and_keep_their_key(rt, world, language):
    args = {"name": "a", "fails": 2, "value": "done"}
    params = {"args": args, "retry": {"attempts": 3, "backoff": "20ms"}}
    assert rt.run(world.program(language, CALL), params) == "done"
    effects = world.effects()
    assert [(each.attempt, each.key) for each in effects] == [
        (n, effects[0].key) for n in (1, 2, 3)
    ]
    first, second = [later.at - earlier.at for earlier, later in pairwise(effects)]
    assert first >= 0.02 and second >= 0.04


@pytest.mark.parametrize(
    ("retry", "attempts"),
    [
        (None, 1),
        ({"attempts": 4, "backoff": 0}, 4),
        ({"attempts": 1, "backoff": "1h"}, 1),  # no pause follows the last attempt
        ({"backoff": 0, "on": ["Flaky"]}, 3),
        ({"backoff": 0, "on": ["Exception"]}, 3),
        ({"backoff": 0, "on": ["Other"]}, 1),
        ({"backoff": 0, "on": ["Exception"], "never": ["Flaky"]}, 1),
    ],
)
def test_the_policy_decides_what_is_retried(rt, world, language, retry, attempts):
    params = {"args": {"name": "a", "fails": 9, "value": [1]}, "retry": retry}
    program = world.program(language, CALL)
    error = failure(rt, program, params)
    assert (error.type, error.message, error.data) == ("Flaky", f"attempt {attempts}", [1])
    assert error.place == f"{program.name}:2"
    assert len(world.effects()) == attempts


def test_parallel_steps_count_their_own_attempts(rt, world, language):
    step = 'lambda: ctx.call("work", {"name": "%s", "fails": 2}, {"retry": {"backoff": 0}})'
    rt.run(world.program(language, f"ctx.parallel([{step % 'a'}, {step % 'b'}])"))
    assert [[each.attempt for each in world.effects(name)] for name in "ab"] == [[1, 2, 3]] * 2


def test_a_capability_has_a_default_policy(rt, world):
    @world.app.capability(retry=Retry(attempts=2, backoff=0, on=(OSError,)))
    def connect(step: StepContext):
        raise ConnectionError(step.attempt)

    assert failure(rt, world.program("python", 'ctx.call("connect")')).message == "2"


@pytest.mark.parametrize("capability", ["work", "work.async"])
def test_a_timeout_raises_and_stops_the_attempt(rt, world, language, capability):
    body = f'ctx.call("{capability}", {{"name": "a", "gate": "never"}}, {{"timeout": "100ms"}})'
    assert failure(rt, world.program(language, body)).type == "TimeoutError"
    world.wait_for("a stopped")


def test_an_at_most_once_step_that_times_out_is_not_repeated(rt, world, language):
    body = """ctx.call("work.once", {"name": "a", "gate": "never"},
                       {"timeout": "100ms", "retry": {"backoff": 0}})"""
    assert failure(rt, world.program(language, body)).type == "OutcomeUnknown"
    world.wait_for("a stopped")
    assert len(world.effects("a")) == 1


@pytest.mark.parametrize("backoff", [0, 1.2], ids=["in memory", "parked meanwhile"])
def test_a_retry_waits_for_the_thread_that_timed_out(rt, world, backoff):
    free, order = threading.Event(), []

    @world.app.capability(timeout="100ms", retry={"backoff": backoff})
    def stubborn(step: StepContext):
        if step.attempt == 1:
            free.wait(20)
        order.append(step.attempt)

    run = rt.start(world.program("python", 'ctx.call("stubborn")'))
    until(lambda: outcomes(run) == ["failed"] and run.info().waiting_for[0].kind == "step")
    free.set()
    until(lambda: run.info().status == "completed")
    assert order == [1, 2]


def test_any_exception_of_a_coroutine_is_the_result(rt, world):
    class Abort(BaseException):
        pass

    @world.app.capability
    async def abort():
        raise Abort("no")

    run = rt.start(world.program("python", 'ctx.call("abort")'))
    assert until(lambda: run.info().error).type == "Abort"


def test_a_coroutine_that_cancels_itself_fails_once(rt, world):
    @world.app.capability
    async def quit():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    run = rt.start(world.program("python", 'ctx.call("quit")'))
    assert until(lambda: run.info().error).type == "CancelledError"
    assert outcomes(run) == ["failed"]


def test_progress_chunks_carry_their_attempt(rt, world, language):
    @world.app.capability(retry={"backoff": 0})
    async def stream(step: StepContext):
        step.progress({"of": step.attempt})
        await asyncio.to_thread(step.progress, "from a thread")
        if step.attempt == 1:
            raise OSError

    run = rt.start(world.program(language, 'ctx.call("stream")'))
    run.result()
    chunks = [attempt.progress for attempt in run.report().history.steps[0].attempts]
    assert chunks == [[{"of": n}, "from a thread"] for n in (1, 2)]


def test_no_chunk_is_overtaken_by_its_result(rt, world):
    @world.app.capability
    def stream(step: StepContext, n: int):
        step.progress(n)
        time.sleep(0)  # lets the other threads in

    body = 'ctx.map(range(99), lambda n: ctx.call("stream", {"n": n}))'
    run = rt.start(world.program("python", body))
    run.result()
    chunks = [step.attempts[0].progress for step in run.report().history.steps]
    assert chunks == [[n] for n in range(99)]


def test_secrets_reach_neither_the_store_nor_the_log(world, language, caplog):
    secret = world.app.secret("hunter2\\x")

    @world.app.capability
    def leak(step: StepContext):
        step.progress({"token": secret})
        raise CapabilityError(f"bad token {secret} {secret!r}", data={secret: [secret]})

    body = 'ctx.log("hunter" + "2\\\\x")\nctx.call("leak")'
    with caplog.at_level(logging.INFO, "ripresa"), world.open() as rt:
        error = failure(rt, world.program(language, body), id="r")
        history = rt.get("r").report().history
    assert (error.message, error.data) == (
        "bad token [secret] '[secret]'",
        {"[secret]": ["[secret]"]},
    )
    assert history.logs[0].text == "[secret]"
    assert history.steps[0].attempts[0].progress == [{"token": "[secret]"}]
    assert "bad token [secret]" in caplog.text and "hunter2" not in caplog.text
    world.require_sqlite()
    assert b"hunter2" not in world.store.read_bytes()


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({}, "args.day is missing"),
        ({"day": "2030-01-31", "cuont": 1}, "args.cuont is not expected"),
        ({"day": "2030-01-31", "count": "1"}, "args.count should be a valid integer"),
        ({"day": "soon"}, "args.day should be a valid date"),
    ],
)
def test_the_signature_is_the_schema(rt, world, language, args, problem):
    @world.app.capability(retry={"backoff": "1h"})
    def book(day: datetime.date, count: int = 1):
        return day + datetime.timedelta(count)

    program = world.program(language, 'return ctx.call("book", ctx.params)')
    assert rt.run(program, {"day": "2030-01-31"}) == "2030-02-01"
    error = failure(rt, program, args)
    assert (error.type, error.place) == ("InvalidArguments", f"{program.name}:2")
    assert problem in error.message and "it takes: day, count" in error.message


def test_an_unknown_capability_is_refused_before_the_run_exists(rt, world, language):
    program = world.program(language, 'ctx.call("work", {"name": "a"})\nctx.call("wrok")')
    before = rt.list()
    with pytest.raises(InvalidProgram, match=rf"{program.name}:3:\d+: .*did you mean 'work'"):
        rt.run(program)
    assert (rt.list(), world.names()) == (before, [])


@pytest.mark.parametrize(
    ("value", "reason"), [(float("nan"), "nan"), ("\ud83d", "surrogate"), ({1}, "set")], ids=repr
)
def test_a_result_that_cannot_be_carried_fails_that_step(rt, world, language, value, reason):
    world.app.capability("odd")(lambda: {"rows": [0, value]})
    error = failure(rt, world.program(language, 'ctx.call("odd")'))
    assert error.type == "BadValue"
    assert "result.rows[1]" in error.message and reason in error.message
    assert rt.list(limit=1)[0].error == error


@pytest.mark.parametrize(
    "misfit", [('float("nan")', "NaN"), ('"\\ud83d"',) * 2, ("{1}", "new Set()")]
)
@pytest.mark.parametrize(
    "use", ['ctx.call("work", {"name": "a", "value": [%s]})', 'return {"value": [%s]}']
)
def test_a_value_that_cannot_leave_a_program_is_named(rt, world, language, use, misfit):
    # Through a function, since `check` would refuse a literal.
    python, javascript = f"(lambda: {misfit[0]})()", f"(() => {misfit[1]})()"
    error = failure(rt, world.program(language, use % python, use % javascript))
    assert ".value[0]" in error.message
    assert world.names() == []


def test_values_make_the_round_trip_exactly(rt, world, language):
    value = [
        2**53 + 1,
        -(10**40),
        0.1,
        1e-300,
        "é\t\r\n\0😀\ufeff",
        {"": None, "__proto__": [True]},
    ]
    body = 'return ctx.call("work", {"name": "a", "value": ctx.params})'
    assert rt.run(world.program(language, body), value) == value


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("taken", {}, "registered twice"),
        ("two words", {}, "not a capability name"),
        ("a", {"retry": {"attempts": 0}}, "attempts"),
        ("a", {"retry": {"backoff": "soon"}}, "not a duration"),
        ("a", {"timeout": datetime.date(2030, 1, 1)}, "not a duration"),
    ],
)
def test_a_bad_registration_is_refused(name, options, problem):
    app = App()
    app.capability("taken")(lambda: None)
    with pytest.raises(Refused, match=problem):
        app.capability(name, **options)(lambda: None)
