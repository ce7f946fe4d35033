"""Locks, waits that consume, and which operations hold a run or count as clean-up."""

import json

import pytest
from support.javascript_guest import BOOM, Run

from ripresa.protocol.hostapi import Abandon, Cancel, Request
from ripresa.protocol.limits import Limits

ACTING = [
    'signal("r", "a")',
    'reply({ id: "q" })',
    'spawn("a", {}, { detach: true })',
    'cancel("r")',
    'call_entity("a", 1, "add")',
    'signal_entity("a", 1, "add")',
    "continue_as_new({})",
    'integrate({ repo: "r", branch: "b" })',
    'lock([["a", 1]], () => 1)',
]
IDLE = ["sleep(1)", 'wait_signal("a")', 'wait_request("a")', "wait_approval()", 'join("r")']


def async_run(body):
    return Run(f"async function run(ctx) {{ {body} }}")


def test_an_entity_key_is_not_a_step_key(start):
    run = start('for (const n of [1, 2]) await ctx.call_entity("A", "k", "add", { v: n });')
    assert [json.loads(r.input)["key"] for r in run.finish().of(Request)] == ["k", "k"]
    assert run.result is None


def test_a_section_names_its_lock_in_every_request(start):
    run = start("""const got = await ctx.lock([["A", 1]], async () => {
          await ctx.map([1], () => ctx.race([() => ctx.call("a")]));
          return await ctx.call("b", { v: 5 });
        }, { timeout: 3 });
        await ctx.call("after"); return got;""").finish()
    lock, *inside, after = run.of(Request)
    assert json.loads(lock.input) == {"entities": [["A", 1]], "timeout": 3}
    assert [(r.lock, r.key.startswith(f"{lock.key}/")) for r in inside] == [(lock.key, True)] * 2
    assert (lock.lock, after.lock, run.result) == ("", "", 5)
    assert run.commands[-3:-1] == [Abandon(lock.key), after]


def test_a_cancelled_section_cleans_up_before_the_release(start):
    run = start("""await ctx.lock([["A", 1]], async () => {
        try { await ctx.call("a"); } finally { await ctx.call("undo"); } });""")
    run.answer("lock")
    run.feed(Cancel(101.0))
    assert [request.lock for request in run.pending.values()] == list(run.held) != []
    run.answer("undo")
    assert (run.held, run.error.kind) == ({}, "Cancelled")


def test_a_lock_that_was_not_granted_is_not_released(start):
    run = start('await ctx.lock([["A", 1]], () => ctx.call("a"));')
    run.answer("lock", error=BOOM)
    assert (run.error.type, run.of(Abandon), len(run.of(Request))) == ("Boom", [], 1)


def test_a_dropped_branch_releases_its_lock(start):
    body = """await ctx.race([() => ctx.call("win"), () => ctx.lock([["A", 1]], async () => {
        for (;;) try { await ctx.sleep(1); } catch {} })]); await ctx.call("after");"""
    run = start(body, limits=Limits(cleanup_steps=3))
    run.answer("lock")
    run.answer("win")
    assert (run.held, run.waiting()) == ({}, ["after"])


@pytest.mark.parametrize("operation", [*ACTING, *IDLE, 'spawn("a")'])
def test_a_loser_may_act_but_not_wait(start, operation):
    run = start(f"""await ctx.race([() => ctx.call("win"), async () => {{
        try {{ await ctx.call("b"); }} finally {{ await ctx.{operation}; }} }}]);""")
    run.answer("win")
    assert len(run.pending) == (operation in ACTING)


@pytest.mark.parametrize("operation", [*ACTING, *IDLE, 'spawn("a")'])
def test_only_what_acts_holds_the_run(operation):
    assert async_run(f"ctx.{operation};").ended == (operation in IDLE)


@pytest.mark.parametrize(
    "contest",
    [
        "Promise.race([wait, other])",
        "Promise.any([wait, other])",
        "Promise.all([wait, other.then(() => { throw 1; })]).catch(() => {})",
        "Promise.race([wait.then((v) => v).finally(() => {}), other])",
        "Promise.race([Promise.allSettled([wait]), other])",
        "Promise.all([Promise.race([wait, other]), Promise.race([wait, other])])",
    ],
)
@pytest.mark.parametrize("again", ["await wait", "wait", "ctx.race([() => wait])"])
def test_a_wait_that_lost_is_withdrawn_until_it_is_wanted_again(contest, again):
    run = async_run(f"""const wait = ctx.wait_signal("go"), other = ctx.sleep(1);
        await {contest}; await ctx.call("remind"); return {again};""")
    run.answer("sleep")
    assert run.waiting() == ["remind"]
    run.answer("remind")
    assert [key[-2:] for key in run.pending] == ["#1"]
    run.answer("go", "7")
    assert run.result == 7


@pytest.mark.parametrize(
    "other", ["wait.then(ctx.log)", "(async () => { await wait; })()", "Promise.race([wait])"]
)
def test_a_wait_that_something_else_awaits_stays(other):
    run = async_run(f"""const wait = ctx.wait_signal("go"); {other};
        await Promise.race([wait, ctx.sleep(1)]); await ctx.call("next");""")
    run.answer("sleep")
    assert run.waiting() == ["go", "next"]


def test_a_reminder_loop_keeps_the_first_deadline():
    run = async_run("""const go = ctx.wait_signal("go", { timeout: "1m" }).then(() => true);
        while (!(await Promise.race([go, ctx.sleep(9)]))) await ctx.call("remind");""")
    for at in (110.0, 120.0):
        run.answer("sleep", at=at)
        run.answer("remind", at=at)
        (wait,) = (each for each in run.pending.values() if each.op == "wait_signal")
        assert json.loads(wait.input)["until"] == 160
    run.answer("go")
    assert run.result is None
