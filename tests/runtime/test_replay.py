"""A replay sees what the live run saw, or the run halts."""

import datetime

import psutil
import pytest
from msgspec.structs import replace
from support.runs import until

from ripresa import Refused, RunHalted
from ripresa.protocol.journal import decode_entry, encode_entry

# Reports `seen` in the arguments of a step, and again as the result.
PAUSE = """
    await ctx.call("report", {"seen": seen})
    await ctx.call("work", {"name": "pause", "gate": "pause"})
    return seen
"""


def across_a_restart(world, program, meanwhile=lambda run: None):
    """What the program saw, after checking that a replay in other processes saw the same."""
    live = []
    world.app.capability("report")(lambda seen: live.append(seen))
    with world.open() as rt:
        meanwhile(rt.start(program, id="r"))
        world.wait_for("pause")
    world.release("pause")
    with world.open() as rt:
        replayed = rt.get("r").result()
    assert repr(live) == repr([replayed])
    return replayed


def test_branches_keep_their_own_results(world, language, style):
    python = """
    async def branch(name, gate):
        first = await ctx.call("work", {"name": name, "value": name, "gate": gate})
        return await ctx.call("work", {"name": name + "2", "value": first + "2"})
    seen = await ctx.parallel([lambda: branch("slow", "g"), lambda: branch("fast", None)])"""
    javascript = """
    async function branch(name, gate) {
      const first = await ctx.call("work", { name, value: name, gate });
      return await ctx.call("work", { name: name + "2", value: first + "2" });
    }
    const seen = await ctx.parallel([() => branch("slow", "g"), () => branch("fast", null)]);"""

    def let_the_slow_one_go(run):
        world.wait_for("fast2")
        world.release("g")

    program = world.program(language, python + PAUSE, javascript + PAUSE, style=style)
    assert across_a_restart(world, program, let_the_slow_one_go) == ["slow2", "fast2"]


def test_native_combinators_replay_in_the_order_of_the_live_run(world, language):
    python = """
    import asyncio
    seen = []
    async def one(name, gate):
        seen.append(await ctx.call("work", {"name": name, "value": name, "gate": gate}))
        await ctx.call("work", {"name": name + "2"})
    await asyncio.gather(one("slow", "g"), one("fast", None))"""
    javascript = """
    const seen = [];
    async function one(name, gate) {
      seen.push(await ctx.call("work", { name, value: name, gate }));
      await ctx.call("work", { name: name + "2" });
    }
    await Promise.all([one("slow", "g"), one("fast", null)]);"""

    def let_the_slow_one_go(run):
        world.wait_for("fast2")
        world.release("g")

    program = world.program(language, python + PAUSE, javascript + PAUSE, style="async")
    assert across_a_restart(world, program, let_the_slow_one_go) == ["fast", "slow"]


def test_orders_ids_and_times_are_the_same_in_a_fresh_process(world, language):
    python = """
    class Thing:
        def __init__(self, n):
            self.n = n
    order = [*{f"w{n}" for n in range(20)}, *[t.n for t in {Thing(n) for n in range(20)}]]
    seen = [order, repr(Thing(0)), ctx.uuid(), ctx.uuid(), ctx.random(), ctx.now()]"""
    javascript = """
    const order = [...new Set(Array.from({ length: 40 }, (_, n) => ({ n })))].map((t) => t.n);
    const seen = [order, String({}), ctx.uuid(), ctx.uuid(), ctx.random(), ctx.now()];"""
    program = world.program(language, python + PAUSE, javascript + PAUSE)
    order, _, first, second, _, _ = across_a_restart(world, program)
    assert len(set(order)) == 40
    assert first != second


def test_both_see_the_decoded_value_and_null_is_a_result(world, language):
    world.app.capability("rich")(lambda: ((1, 2), datetime.date(2030, 1, 31), 2**70))
    python = """
    rich, nothing = ctx.call("rich"), ctx.call("work", {"name": "nothing"})
    seen = [type(rich[0]) is list, rich[1], rich[2] + 1, nothing]"""
    javascript = """
    const rich = ctx.call("rich"), nothing = ctx.call("work", { name: "nothing" });
    const seen = [Array.isArray(rich[0]), rich[1], rich[2] + 1n, nothing];"""
    program = world.program(language, python + PAUSE, javascript + PAUSE)
    assert across_a_restart(world, program) == [True, "2030-01-31", 2**70 + 1, None]
    assert len(world.effects("nothing")) == 1


def test_a_caught_error_reads_the_same(world, language, style):
    python = """
    try:
        await ctx.call("work", {"name": "a", "fails": 1, "value": {"code": 7}})
    except Exception as e:
        seen = [type(e).__name__, e.type, e.message, e.data, str(e), repr(e)]"""
    javascript = """
    let seen;
    try { await ctx.call("work", { name: "a", fails: 1, value: { code: 7 } }); }
    catch (e) { seen = [e.name, e.type, e.message, e.data, String(e), e.stack]; }"""
    program = world.program(language, python + PAUSE, javascript + PAUSE, style=style)
    assert across_a_restart(world, program)[:4] == ["StepError", "Flaky", "attempt 1", {"code": 7}]


NOISY = """
    ctx.log("before")
    ctx.phase("middle")
    first = ctx.call("work", {"name": "a", "value": ctx.uuid()})
    ctx.log("between")
    ctx.call("work", {"name": "b", "gate": "b"})
    ctx.set_status({"done": 2})
    ctx.log("after")
    return first
"""


def assert_noisy_ran_once(run):
    report = run.report()
    assert report.info.result == report.history.steps[0].input["args"]["value"]
    assert [line.text for line in report.history.logs] == ["before", "between", "after"]
    assert (report.info.phase, report.info.custom_status) == ("middle", {"done": 2})


def test_logs_are_recorded_once(world, language):
    with world.open() as rt:
        rt.start(world.program(language, NOISY), id="r")
        world.wait_for("b")
    world.release("b")
    with world.open() as rt:
        rt.get("r").wait()
        assert_noisy_ran_once(rt.get("r"))


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_losing_the_guest_changes_nothing(world, language, profile):
    others = set(psutil.Process().children(recursive=True))
    with world.open() as rt:
        run = rt.start(world.program(language, NOISY), profile=profile)
        world.wait_for("b")
        ours = set(psutil.Process().children(recursive=True)) - others
        (guest,) = [process for process in ours if process.parent() in ours]
        guest.kill()
        until(lambda: not guest.is_running())
        world.release("b")
        run.wait()
        assert_noisy_ran_once(run)
    assert world.names() == ["a", "b"]


def set_params(world, params):
    """Make the run "r" go another way on replay, as no program can by itself."""
    ((position, data),) = world.sql("SELECT min(position), entry FROM log WHERE key = 'run/r'")
    entry = decode_entry(data, "run/r")
    entry.records[0] = replace(entry.records[0], params=params)
    world.sql("UPDATE log SET entry = ? WHERE position = ?", encode_entry(entry), position)


@pytest.fixture
def diverged(world, language):
    program = world.program(
        language,
        """
        try:
            ctx.call("work", {"name": ctx.params, "gate": "never"})
        finally:
            ctx.call("work", {"name": "undo " + ctx.params})
            ctx.query("side", lambda: ctx.params)
        """,
        """
        try {
          ctx.call("work", { name: ctx.params, gate: "never" });
        } finally { ctx.call("work", { name: "undo " + ctx.params }); }
        ctx.query("side", () => ctx.params);
        """,
    )
    with world.open() as rt:
        rt.start(program, "left", id="r")
        world.wait_for("left")
    world.wait_for("left stopped")
    world.reset()
    set_params(world, '"right"')
    with world.open() as rt:
        yield rt.get("r")


def test_a_mismatch_halts_and_shows_recorded_against_attempted(world, diverged):
    with pytest.raises(RunHalted, match=r"(?s)recorded:.*left.*attempted:.*right") as halted:
        diverged.result()
    assert halted.value.error.type == "ReplayMismatch"
    assert halted.value.error.place.endswith(":3")
    assert [wait.kind for wait in diverged.info().waiting_for] == ["repair"]
    assert [step.status for step in diverged.report().history.steps] == ["queued"]
    assert world.names() == []


def test_a_mismatched_run_answers_no_query(diverged):
    assert diverged.wait().status == "halted"
    with pytest.raises(Refused, match=r"(?s)cannot be queried.*recorded:.*left"):
        diverged.query("side")


def test_cancelling_a_mismatched_run_performs_nothing_of_the_wrong_path(world, diverged):
    assert diverged.wait().status == "halted"
    diverged.cancel()
    assert diverged.wait().status == "cancelled"
    assert world.names() == []
