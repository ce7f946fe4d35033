"""Heartbeats, chosen pauses and deadlines, end to end."""

import asyncio
import pickle
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from support.runs import failure, outcomes, until

from ripresa import App, Done, EntityContext, Limits, Refused, Retry, RetryAfter, StepContext
from ripresa.client.run import Journal
from ripresa.protocol.journal import Progressed


def test_a_silent_attempt_times_out_and_the_next_one_resumes(rt, world, language):
    @world.app.capability
    async def copy(step: StepContext):
        if step.last_progress is not None:
            return step.last_progress
        for row in range(20_000):
            step.heartbeat({"row": row})
        return await asyncio.Event().wait()

    options = '{"heartbeat_timeout": 0.2, "retry": {"backoff": 0, "jitter": 1, "deadline": "1m"}}'
    run = rt.start(world.program(language, f'return ctx.call("copy", {{}}, {options})'))
    assert run.result() == {"row": 19_999}
    first = run.report().history.steps[0].attempts[0]
    assert first.error.type == "TimeoutError" and "heartbeat_timeout" in first.error.message
    assert (first.progress, first.last_progress) == ([], {"row": 19_999})
    entries = rt.send(Journal(), run.id).entries
    assert sum(isinstance(each, Progressed) for entry in entries for each in entry.records) < 100


def test_heartbeats_keep_an_attempt_alive_and_store_nothing(rt, world):
    @world.app.capability(heartbeat_timeout=0.3)
    async def steady(step: StepContext):
        for _ in range(70):
            step.heartbeat()
            await asyncio.sleep(0.01)

    run = rt.start(world.program("python", 'ctx.call("steady")'))
    run.result()
    assert [each.progress for each in run.report().history.steps[0].attempts] == [[]]


def test_progress_past_the_cap_still_reaches_the_next_attempt(world):
    @world.app.capability(retry={"backoff": 0})
    def stream(step: StepContext):
        if step.attempt == 1:
            for number in range(1000):
                step.progress(number)
        if step.attempt < 3:
            raise OSError
        return step.last_progress

    program = world.program("python", 'last = ctx.call("stream")\nctx.sleep(0)\nreturn last')
    with world.open(limits=Limits(journal_bytes=4000)) as rt:
        assert rt.run(program) == 999


def test_a_heartbeat_survives_its_worker_and_hides_secrets(world):
    secret = world.app.secret("hunter2")

    @world.app.capability
    async def scan(step: StepContext):
        if step.last_progress is None:
            step.heartbeat("first")
            step.heartbeat(f"second {secret}")
            await asyncio.Event().wait()
        return step.last_progress

    def progress(run):
        steps = run.report().history.steps
        return [e.last_progress for step in steps for e in step.attempts if e.last_progress]

    with world.open() as rt:
        run = rt.start(world.program("python", 'return ctx.call("scan")'), id="r")
        until(lambda: progress(run) == ["second [secret]"])
    with world.open() as rt:
        assert rt.get("r").result() == "second [secret]"


def test_a_step_chooses_its_pause_with_no_policy(rt, world):
    @world.app.capability
    def limited(pause: str):
        raise RetryAfter(pause)

    program = world.program("python", 'ctx.call("limited", {"pause": ctx.params})')
    assert failure(rt, program, "0", id="thrice").type == "RetryAfter"
    assert outcomes(rt.get("thrice")) == ["failed"] * 3
    run = rt.start(program, "7200")
    until(lambda: outcomes(run) == ["failed"])
    (step,) = run.report().history.steps
    assert step.due_at == pytest.approx(step.attempts[0].ended_at + 7200, abs=0.001)


def test_retry_after_takes_what_a_header_holds():
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert 80_000 < RetryAfter(tomorrow).seconds <= 86_400
    given = ["120", "2m", 120, timedelta(minutes=2), -5, "Wed, 21 Oct 2015 07:28:00 GMT"]
    assert [RetryAfter(each).seconds for each in given] == [120] * 4 + [0, 0]
    copied = pickle.loads(pickle.dumps(RetryAfter(5, "slow down", type="Limited")))
    assert (copied.seconds, str(copied), copied.type) == (5, "slow down", "Limited")
    for bad in ("soon", "nan", None, "21 Oct 99999999999 07:28:00 GMT"):
        with pytest.raises(Refused, match="duration"):
            RetryAfter(bad)


def test_the_deadline_stops_the_running_attempt(rt, world, language):
    body = 'ctx.call("work", {"name": "a", "gate": "shut"}, {"retry": {"deadline": 0.1}})'
    error = failure(rt, world.program(language, body))
    assert error.type == "TimeoutError" and "deadline" in error.message


def test_a_phase_has_a_heartbeat_timeout(rt, world):
    @world.app.machine("scan", phases=["read"], heartbeat_timeout=0.05, retry={"backoff": 0})
    class Scan:
        async def read(self, step: StepContext):
            if step.last_progress is None:
                step.heartbeat(7)
                await asyncio.Event().wait()
            return Done(step.last_progress)

    assert rt.run(world.program("python", 'return ctx.call("scan")')) == 7
    program = world.program("python", 'ctx.call("scan", heartbeat_timeout=1)')
    assert "is a machine" in failure(rt, program).message


@pytest.mark.parametrize(
    ("options", "error"), [({}, RetryAfter(0.05)), ({"retry": {"backoff": 0.05}}, OSError())]
)
def test_an_operation_is_retried_before_those_behind_it(rt, world, options, error):
    tried = []

    @world.app.entity(**options)
    class Log:
        text: str = ""

        def add(self, letter: str, fails: int) -> str:
            self.text += letter
            tried.append(letter)
            if tried.count(letter) <= fails:
                raise error
            return self.text

    body = """
        for letter, fails in (("a", 0), ("b", 2), ("c", 9)):
            ctx.signal_entity("Log", ctx.run_id, "add", {"letter": letter, "fails": fails})
        return ctx.call_entity("Log", ctx.run_id, "add", {"letter": "d", "fails": 0})
    """
    assert rt.run(world.program("python", body)) == "abd"
    assert "".join(tried) == "abbbcccd"


def test_an_operation_has_a_heartbeat_timeout(rt, world):
    @world.app.entity(heartbeat_timeout=0.05)
    class Lamp:
        async def stall(self, entity: EntityContext):
            entity.heartbeat()
            await asyncio.Event().wait()

    error = failure(rt, world.program("python", 'ctx.call_entity("Lamp", "a", "stall")'))
    assert error.message.startswith("Lamp.stall reported no progress or heartbeat")


BAD = [
    ('{"heartbeat_timeout": 0}', "`heartbeat_timeout` must be longer than 0"),
    ('{"heartbeat_timeout": "soon"}', "'soon' is not a duration"),
    ('{"retry": {"deadline": 0}}', "`deadline` must be longer than 0"),
    ('{"retry": {"jitter": 2}}', "<= 1"),
    ('{"retry": {"attempts": None}}', "unlimited attempts need a `deadline`"),
]


@pytest.mark.parametrize(("options", "message"), BAD)
def test_bad_options_are_refused_at_load_at_check_and_in_a_run(
    rt, world, language, options, message
):
    with pytest.raises(Refused, match=message):
        App().capability(**eval(options))
    options = options if language == "python" else options.replace("None", "null")
    literal = world.program(language, f'ctx.call("work", {{"name": "a"}}, {options})')
    assert [message in each.message for each in rt.check(literal)] == [True]
    computed = world.program(language, 'ctx.call("work", {"name": "a"}, ctx.params)')
    assert message in failure(rt, computed, eval(options.replace("null", "None"))).message


def test_a_retry_object_is_checked_like_a_mapping():
    app = App()
    app.capability("a", retry=Retry(deadline=timedelta(hours=1), on=(OSError,)))(lambda: None)
    retry = app.handlers["a"].options.retry
    assert (retry.most_attempts, retry.on) == (None, ("OSError",))
