"""`parallel`, `map`, `race` and cancellation, and what the async style adds."""

import pytest
from support.javascript_guest import BOOM, Run

from ripresa.protocol.hostapi import Abandon, Cancel, Request
from ripresa.protocol.limits import Limits


def test_each_branch_keeps_its_keys_in_any_order(start):
    body = """const two = async (name) => [await ctx.call(name), await ctx.call("next")];
        return await ctx.parallel({ slow: () => two("a"), fast: () => two("b") });"""
    run, other = start(body), start(body).finish()
    for name, value in (("b", "1"), ("a", "2"), ("next", "3"), ("next", "4")):
        run.answer(name, value)
    assert run.result == {"slow": [2, 4], "fast": [1, 3]}
    assert {r.key for r in run.of(Request)} == {r.key for r in other.of(Request)}
    assert "[slow]/" in run.of(Request)[0].key


def test_after_a_failure_running_branches_finish_and_none_starts(start):
    run = start('await ctx.map(["a", "b", "c", "d"], (n) => ctx.call(n), { limit: 2 });')
    run.answer("a")
    assert run.waiting() == ["b", "c"]
    assert run.answer("b", error=BOOM) == []
    run.answer("c")
    assert run.error.type == "Boom"


def test_a_branch_that_fails_at_once_stops_the_next(start):
    run = start('await ctx.map([null, {}], async (x) => x.y ?? await ctx.call("a"));')
    assert (run.error.type, run.of(Request)) == ("TypeError", [])


def test_settle(start):
    run = start("""const all = await ctx.map(["fail", "a"],
        (n) => ctx.call(n, { v: 1 }), { settle: true });
        return [all[0].type, all[1], await ctx.parallel([]), await ctx.parallel({})];""")
    assert run.finish().result == ["Boom", 1, [], {}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("parallel([1])", "branch 0 of ctx.parallel is not a function"),
        ('parallel([], JSON.parse(`{"limt": 1}`))', "no option limt"),
        ("map([], () => 1, { limit: 0 })", "limit must be"),
        ("map(3, () => 1)", "array of items"),
        ("race([])", "at least one branch"),
        ("sleep(...[1, 2])", "ctx.sleep(duration, { until })"),
    ],
)
def test_bad_arguments(start, call, message):
    error = start(f"\nawait ctx.{call};").error
    assert message in error.message and error.place == "main.js:2"


def test_a_wide_map(start):
    run = start("""const items = Array.from({ length: 20000 }, (_, i) => i);
        return await ctx.map(items, (v) => v % 2 ? v : ctx.call("a", { v }));""")
    assert run.finish().result == list(range(20_000))


def test_a_race_returns_once_the_losers_have_cleaned_up(start):
    run = start("""return await ctx.race({ win: () => ctx.call("a"), lose: async () => {
        try { await ctx.parallel([() => ctx.call("b")]); } catch (e) {
          try { await ctx.sleep(5); } catch (again) { ctx.log(e.name + again.name); }
          await ctx.call("undo");
        } } });""")
    run.answer("a", "1")
    assert (len(run.of(Abandon)), run.waiting(), run.logs) == (1, ["undo"], ["CancelledCancelled"])
    run.answer("undo")
    assert run.result == 1


def test_a_race_throws_the_first_error(start):
    run = start('await ctx.race([() => ctx.sleep(1), () => ctx.call("a")]);')
    run.answer("a", error=BOOM)
    assert (run.error.type, run.pending) == ("Boom", {})


@pytest.mark.parametrize(("operation", "steps"), [('call("b")', 5), ("sleep(1)", 2)])
def test_a_loser_that_will_not_stop_is_dropped(start, operation, steps):
    body = f"""return await ctx.race([() => ctx.call("a", {{ v: 1 }}), async () => {{
        try {{ for (;;) try {{ await ctx.{operation}; }} catch {{}} }} finally {{ ctx.log("x"); }}
    }}]);"""
    run = start(body, limits=Limits(cleanup_steps=3)).finish()
    assert (run.result, len(run.of(Request)), run.logs) == (1, steps, [])


def test_cancel_reaches_every_step_and_spares_the_clean_up(start):
    run = start("""const tidy = async (n) => {
          try { await ctx.call(n); } finally { await ctx.call("undo"); }
        };
        try {
          const both = () => ctx.race([() => tidy("a"), () => tidy("b")]);
          await ctx.map([1, 2], both, { limit: 1, settle: true });
        } finally { await ctx.sleep(1); }""")
    run.feed(Cancel(101.0))
    assert run.waiting() == ["undo", "undo"]
    run.answer("undo")
    assert run.waiting() == ["undo"]
    run.answer("undo")
    assert run.waiting() == ["sleep"]
    assert run.finish().error.kind == "Cancelled"


def async_run(body):
    return Run(f"async function run(ctx) {{ {body} }}")


@pytest.mark.parametrize(
    "branch",
    [
        'await ctx.call("a"); await after();',
        'try { await ctx.call("fail"); } catch { await after(); }',
        'await ctx.call("a").then(after);',
        'await ctx.call("a").finally(after);',
        'for await (const x of [ctx.call("a")]) await after();',
        'for await (const x of (async function* () { await ctx.call("a"); })()); await after();',
        "await shared; await after();",
        "await (shared).then(); await after();",
        "await [shared].at(0); await after();",
        'await (async () => ctx.call("a"))(); await after();',
        "await (() => shared)(); await after();",
    ],
)
def test_the_scope_follows_the_code(branch):
    run = async_run(f"""const after = () => ctx.call("after"), shared = ctx.call("s");
        await ctx.map([0, 1], async () => {{ {branch} }}); await after();""").finish()
    keys = [r.key for r in run.of(Request) if "after" in r.input]
    assert [("[0]/" in key, "[1]/" in key) for key in keys] == [(1, 0), (0, 1), (0, 0)]


def test_floating_calls_hold_the_run_and_timers_do_not():
    run = async_run("""["a"].forEach(async (n) => { await ctx.call(n); await ctx.call("b"); });
        ctx.sleep(9); await Promise.race([ctx.call("win"), ctx.call("lose")]); return 1;""")
    run.answer("win")
    run.answer("a")
    assert not run.ended
    run.answer("b")
    assert (run.result, run.waiting()) == (1, ["sleep", "lose"])


@pytest.mark.parametrize(
    "floating",
    [
        'ctx.call("fail");',
        'ctx.call("fail").then(() => 1);',
        'ctx.call("fail").finally(() => 1);',
        '[1].forEach(async () => { await ctx.call("fail"); });',
        '[1].forEach(async () => ctx.call("fail"));',
        'Promise.all([ctx.call("fail")]);',
        'ctx.parallel([() => ctx.call("fail")]);',
        'ctx.call("fail"); await new Promise(() => {});',
    ],
)
def test_a_failure_that_nobody_handles_fails_the_run(floating):
    assert async_run(floating).finish().error.type == "Boom"


def test_a_failure_may_be_handled_late():
    run = async_run("""const early = ctx.call("fail"); await ctx.call("a");
        try { await early; } catch { return "handled"; }""")
    assert run.finish().result == "handled"


def test_a_race_does_not_wait_for_a_loser_that_it_cannot_unwind():
    run = async_run('return ctx.race([() => new Promise(() => {}), () => ctx.call("a", {v: 1})]);')
    assert run.finish().result == 1


def test_an_idle_program_gives_no_commands():
    assert async_run("await new Promise(() => {});").commands == []
