import asyncio
import time

import pytest

from ripresa import BadValue, InvalidProgram, Policy, RipresaError, RunFailed, StepContext
from ripresa.testing import Kit, Stuck, harness

DAY = 86_400


def test_answers_come_in_order_and_the_last_repeats(kit, world, language):
    async def double(n):
        return 2 * n

    fake = kit.fake("f", "first", lambda n: n + 1, double)
    calls = ", ".join(f'ctx.call("f", {{"n": {n}}})' for n in range(4))
    assert kit.run(world.program(language, f"return [{calls}]")).result == ["first", 2, 4, 6]
    assert fake.calls == [{"n": n} for n in range(4)]
    assert "f" not in world.app.handlers


def test_a_fake_keeps_the_real_retry_policy(kit, python):
    kit.fake("price", KeyError, OSError("down"), 5)
    outcome = kit.run(python('return ctx.call("price", {"item": "tea"})'))
    assert (outcome.result, [call.at for call in outcome.calls]) == (5, [0, DAY, 2 * DAY])
    assert len({call.idempotency_key for call in outcome.calls}) == 1


def test_a_fake_is_held_to_the_real_signature(kit, python):
    program = python('return ctx.call("price", ctx.params)')
    fake = kit.fake("price", 5)
    failed = kit.run(program, {"item": 7})
    assert (failed.error.type, fake.calls) == ("InvalidArguments", [])
    with pytest.raises(RunFailed):
        _ = failed.result
    with pytest.raises(AssertionError, match="real one could not"):
        kit.fake("price", "cheap")
    with pytest.raises(BadValue):
        kit.fake("other", {1, 2})
    for wrong, why in [(lambda item: [], "real one could not"), (lambda sku: 1, "does not fit")]:
        kit.fake("price", wrong)
        with pytest.raises(AssertionError, match=why):
            kit.run(program, {"item": "tea"})


def test_a_program_cannot_swallow_a_mistake_of_the_test(kit, python, world):
    program = python("""
        try:
            ctx.call("work", {"name": "a"})
        except Exception:
            ctx.sleep(1)
            ctx.call("work", {"name": "left over"})
    """)
    with pytest.raises(Stuck, match="work, which has no fake"):
        kit.run(program)
    assert world.names() == []
    kit.real("wo*")
    assert kit.run(program).status == "completed"
    assert world.names() == ["a"]

    def picky(name):
        assert name == "b", "wrong name"

    kit.fake("work", picky)
    with pytest.raises(AssertionError, match="wrong name"):
        kit.run(program)


def test_a_capability_that_nobody_has(kit, world):
    with pytest.raises(InvalidProgram, match="no capability 'nope'"):
        kit.run(world.program("python", 'ctx.call("nope")'))
    computed = world.program("python", "ctx.call(ctx.params)", top='CAPABILITIES = ["x.*"]')
    assert kit.run(computed, "x.y").error.type == "UnknownCapability"


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_timeouts_and_sleeps_are_skipped(kit, python, profile):
    kit.fake("slow", "late", takes="2m")
    program = python("""
        ctx.sleep(30)
        try:
            ctx.call("slow", timeout="1m")
        except TimeoutError:
            return ctx.call("slow", timeout="3m")
    """)
    outcome = kit.run(program, profile=profile)
    assert (outcome.result, outcome.elapsed) == ("late", 210)


def test_time_does_not_jump_while_a_capability_runs(kit, python):
    kit.fake("busy", lambda: time.sleep(0.1) or "done")
    program = python('return ctx.race([lambda: ctx.call("busy"), lambda: ctx.sleep("30d")])')
    assert kit.run(program).result == "done"


def test_a_capability_that_waits_to_be_cancelled_does_not_stop_the_clock(kit, python):
    def hang(step: StepContext):
        step.cancellation.wait()

    kit.fake("hang", hang)
    program = python('return ctx.race([lambda: ctx.call("hang"), lambda: ctx.sleep(1) or "timer"])')
    assert kit.run(program).result == "timer"


def test_scripted_input(kit, world, language, style):
    kit.signal("go", 1, after="1d")
    kit.signal("go", 2, after="1d")
    kit.signal("never")
    kit.request("double", 21)
    kit.approve(by="ada")
    body = """
        first = await ctx.wait_signal("go")
        second = await ctx.wait_signal("go")
        asked = await ctx.wait_request("double")
        await ctx.reply(asked, asked["payload"] * 2)
        approval = await ctx.wait_approval({"reason": "why"})
        return [first, second, approval["by"]]
    """
    outcome = kit.run(world.program(language, body, style=style))
    assert (outcome.result, outcome.replies, outcome.elapsed) == ([1, 2, "ada"], [42], 2 * DAY)
    assert outcome.unsent == ["signal 'never'"]


REMINDERS = """
    for reminders in range(10_000):
        try:
            ctx.wait_approval(reason="please", timeout="1d")
            return reminders
        except TimeoutError:
            pass
"""


def test_an_approval_outlasts_waits_that_time_out(kit, python):
    kit.approve(after="3d1h")
    assert kit.run(python(REMINDERS)).result == 3


def test_a_run_that_never_ends(kit, python, monkeypatch):
    monkeypatch.setattr(harness, "MOST_JUMPS", 5)
    outcome = kit.run(python(REMINDERS), stop_after="7d1h")
    assert (outcome.status, len(outcome.steps)) == ("waiting", 8)
    with pytest.raises(Stuck, match=r"(?s)stop_after.*approval \(please\)"):
        kit.run(python(REMINDERS))


def test_a_wait_that_nobody_scripted_is_named(kit, python):
    kit.publish(python('return ctx.wait_signal("paid")'), "child")
    parent = python('return ctx.spawn("child")')
    with pytest.raises(Stuck, match=r"child .* waits for signal 'paid': use kit.signal"):
        kit.run(parent)
    kit.signal("paid", 9)
    assert kit.run(parent).result == 9


def test_cancelling(kit, python):
    undo = kit.fake("undo")
    kit.cancel(after="1h")
    outcome = kit.run(python('try:\n    ctx.sleep("1d")\nexcept Cancelled:\n    ctx.call("undo")'))
    assert (outcome.status, outcome.elapsed, undo.calls) == ("cancelled", 3600, [{}])


def test_entities_and_machines(kit, python):
    assert kit.call_entity("Account", "a", "add", {"cents": 5}) == 5
    program = python("""
        ctx.signal_entity("Account", "a", "add", {"cents": 2})
        return ctx.call("countdown", {"left": 3})
    """)
    outcome = kit.run(program)
    assert (outcome.result, outcome.elapsed) == ("lift-off", 7200)
    assert outcome.entities == {"Account/a": {"balance": 7}}
    assert kit.run("countdown", {"left": 1}).calls[0].name == "countdown.tick"
    kit.fake("countdown", "scrubbed")
    assert kit.run(program).result == "scrubbed"


def test_without_pytest_inside_an_event_loop(python):
    async def main():
        with Kit(policy=Policy(require_approval=["pay"]), now="2030-01-01T00:00Z") as kit:
            pay = kit.fake("pay")
            kit.reject(note="no")
            outcome = kit.run(python('print(ctx.now())\nctx.call("pay")'))
        assert (outcome.error.type, outcome.logs, pay.calls) == ("Rejected", ["1893456000.0"], [])
        with pytest.raises(RipresaError, match="closed"):
            kit.run(python("pass"))

    asyncio.run(main())


def test_a_query_reads_the_run_as_it_was_when_it_stopped(kit, python):
    body = """
        stage = "waiting"
        ctx.query("stage", lambda end="": stage + end)
        try:
            ctx.reply(ctx.wait_request("take"), error={"type": "SoldOut", "message": "none left"})
            ctx.sleep("2d")
        finally:
            stage = "over" """
    outcomes = []
    for stop_after in ("1d", None):
        kit.request("take")
        outcomes.append(kit.run(python(body), stop_after=stop_after))
    assert [each.query("stage", {"end": "!"}) for each in outcomes] == ["waiting!", "over!"]
    assert str(outcomes[0].replies[0]) == "SoldOut: none left"
