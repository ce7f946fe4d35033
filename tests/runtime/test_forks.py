"""What a fork copies, what it takes afresh, and what cannot be forked."""

import pytest
from support.runs import until
from support.stateful import StatefulWorld, waits_for

from ripresa import InvalidProgram, Policy, Refused, RunFailed
from ripresa.client.run import Journal

A, B, C = (f'ctx.call("work", {{"name": "{name}", "value": ctx.uuid()}})' for name in "abc")
PARK = 'return ctx.wait_signal("go")'


@pytest.fixture(scope="module")
def _opened(tmp_path_factory):
    world = StatefulWorld(tmp_path_factory.mktemp("forks"))
    world.app.limit("limited", concurrency=1)
    with world.open() as runtime:
        yield world, runtime


@pytest.fixture
def world(_opened):
    _opened[0].reset()
    return _opened[0]


@pytest.fixture
def rt(_opened):
    return _opened[1]


@pytest.fixture
def start(rt, world):
    return lambda body, **options: rt.start(world.program("python", body), **options)


def same(first, second):
    return [one == other for one, other in zip(first, second, strict=True)]


def test_from_the_first_step_nothing_is_shared(start):
    original = start(f"return [ctx.run_id, ctx.now(), {A}]")
    assert same(original.result(), original.fork(0).result()) == [False] * 3


def test_a_fork_of_a_fork_replays_both_forebears(rt, world, language):
    body = f"return [ctx.run_id, await {A}, ctx.run_id, await {B}, ctx.run_id, await {C}]"
    original = rt.start(world.program(language, body, style="async"))
    original.wait()
    second = original.fork(1)
    second.wait()
    late, early = second.fork(2), second.fork(1)
    assert late.result()[::2] == [original.id, second.id, late.id]
    assert same(late.result(), second.result()) == [True] * 4 + [False] * 2
    assert early.result()[::2] == [original.id, early.id, early.id]
    assert same(early.result(), original.result()) == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    ("language", "body"),
    [
        ("python", f"import asyncio\nreturn await asyncio.gather({A}, {B}, {C})"),
        ("python", f"return await ctx.parallel([lambda: {A}, lambda: {B}, lambda: {C}])"),
        ("javascript", f"return await Promise.all([{A}, {B}, {C}])"),
    ],
)
def test_an_earlier_sibling_keeps_the_outcome_that_it_had_later(rt, world, language, body):
    original = rt.start(world.program(language, body, style="async"))
    assert same(original.result(), original.fork(1).result()) == [True, False, False]
    assert sorted(world.names()) == list("abbcc")


def test_an_earlier_call_with_no_outcome_is_refused(start, world):
    slow = 'ctx.call("work", {"name": "slow", "gate": "g"})'
    original = start(f"return ctx.parallel([lambda: {slow}, lambda: {B}])")
    world.wait_for("b")
    with pytest.raises(Refused, match=r"step 0 \(.*\) was under way there.*fork from that step"):
        original.fork(1)
    world.release("g")
    original.wait()
    assert original.fork(1).wait().status == "completed" and len(world.effects("slow")) == 1


def test_an_earlier_wait_starts_afresh(start):
    original = start(f'return ctx.parallel([lambda: ctx.wait_signal("go"), lambda: {A}])')
    waits_for(original, "signal")
    original.signal("go", 1)
    original.wait()
    fork = original.fork(1)
    fork.signal("go", 2)
    assert fork.result()[0] == 2


def test_signals_are_copied_as_they_stood_at_that_point(start):
    body = f"""
        first = ctx.wait_signal("go")
        {A}
        return [first, ctx.wait_signal("early"), ctx.wait_signal("late")]"""
    original = start(body)
    original.signal("early", "unread")
    original.signal("go", "taken", id="once")
    until(lambda: original.info().step_count == 4)
    original.signal("late", "of the original")
    original.wait()
    fork = original.fork(1)
    fork.signal("go", "a repeat", id="once")
    fork.signal("late", "its own")
    assert fork.result() == ["taken", "unread", "its own"]
    assert fork.report().history.unread_signals == []


def test_a_request_that_was_taken_can_be_answered_to_nobody(start):
    original = start(
        f'asked = ctx.wait_request("q")\nctx.reply(asked, {A})\nreturn asked["payload"]'
    )
    original.ask("q", 7)
    assert original.fork(1).result() == 7


def test_an_approval_is_copied_only_on_request(start, world):
    original = start(f"ctx.wait_approval()\nreturn {A}")
    waits_for(original, "approval")
    original.approve(by="ann")
    original.wait()
    with pytest.raises(Refused, match="approval at step 0 was given to that run alone"):
        original.fork(1)
    waits_for(original.fork(0), "approval")
    assert world.names() == ["a"]
    assert original.fork(1, keep_approvals=True).result() != original.result()


def test_a_call_that_policy_guards_needs_an_approval_of_its_own(start, world):
    original = start(f"return {A}", policy=Policy(require_approval=["work"]))
    approval = waits_for(original, "approval").id
    original.approve(by="ann")
    original.wait()
    fork = original.fork(0, keep_approvals=True)
    waits_for(fork, "approval")
    with pytest.raises(Refused):
        fork.approve(approval, by="ann")
    assert world.names() == ["a"]


def test_a_held_lock_is_refused_and_a_released_one_is_not(start):
    body = """
        with ctx.lock([("Account", "forked")]):
            ctx.call_entity("Account", "forked", "add", {"cents": 1})
        return ctx.call_entity("Account", "forked", "get")"""
    original = start(body)
    original.wait()
    with pytest.raises(Refused, match=r"step 0 \(run/lock#0\) holds a lock there"):
        original.fork(1)
    assert [original.fork(step).result() for step in (2, 0)] == [1, 2]


def test_an_attached_child_and_a_machine_are_not_run_again(rt, world, start):
    rt.publish(world.program("python", f"return {A}"), "drawing")
    body = 'return [ctx.spawn("drawing"), ctx.call("trip", {"to": "x"}), ctx.spawn("drawing")]'
    original = start(body)
    original.wait()
    fork = original.fork(2)
    assert same(original.result(), fork.result()) == [True, True, False]
    assert world.names().count("pack") == 1
    child, machine, _ = original.report().history.children
    assert len(fork.report().history.children) == 1
    with pytest.raises(Refused, match="is a machine's"):
        rt.get(machine).fork(1)
    assert rt.get(child).fork(0).wait().parent is None
    fork.delete()
    assert rt.get(child).result() == original.result()[0]


def test_a_detached_child_can_be_joined_but_not_disturbed(rt, world, start):
    rt.publish(world.program("python", PARK), "parked")
    spawn = f'child = ctx.spawn("parked", detach=True)\n{A}\n'
    original = start(spawn + "return ctx.join(child)")
    until(lambda: original.info().step_count == 3)
    with pytest.raises(Refused, match="is unfinished, and the fork could signal or cancel it"):
        original.fork(2, program=world.program("python", spawn + "ctx.cancel(child)"))
    with pytest.raises(Refused, match="outside the tree of the fork"):
        original.fork(2, policy=Policy(untrusted=True))
    fork = original.fork(2)
    rt.get(original.report().history.children[0]).signal("go", 5)
    assert fork.result() == original.result() == 5


def test_new_source_must_replay_the_history(rt, world):
    rt.publish(world.program("python", f"return [{A}, {B}]"), "mended")
    original = rt.start("mended")
    original.wait()
    rt.publish(world.program("python", f"return [{A}, {C}]"), "mended")
    assert original.fork(1, program="mended").result()[0] == original.result()[0]
    original.fork(1).wait()
    runs = len(rt.list(limit=1000))
    with pytest.raises(Refused, match=r"does not replay the history before it.*arguments changed"):
        original.fork(1, program=world.program("python", f"return [{C}, {B}]"))
    assert (world.names(), len(rt.list(limit=1000))) == (list("abcb"), runs)


def test_a_retried_step_counts_from_where_it_was_first_asked_for(start, world):
    world.release("storm")
    original = start(f'return [{A}, ctx.call("trip", {{"to": "x"}}), {B}]')
    assert original.wait().status == "failed"
    (world.folder / "gate-storm-all").unlink()
    original.retry()
    original.wait()
    steps = original.report().history.steps
    assert [step.retried for step in steps] == [False, True, False, False]
    fork = original.fork(3)
    assert same(original.result(), fork.result()) == [True, True, False]
    assert [step.copied for step in fork.report().history.steps] == [True, True, False]
    assert original.fork(2).wait().step_count == 3 and world.names().count("pack") == 2


def test_only_the_latest_generation_is_forked_and_the_fork_can_continue(start):
    body = f"""
        if not ctx.params:
            ctx.continue_as_new({{"round": 1}})
        drawn = [*ctx.params.get("drawn", []), {A}, {B}]
        if ctx.params["round"] == 1 and ctx.wait_signal("go"):
            ctx.continue_as_new({{"round": 2, "drawn": drawn}})
        return drawn"""
    original = start(body)
    waits_for(original, "signal")
    original.signal("go", False)
    fork = original.fork(1, id="continuing")
    fork.signal("go", True)
    assert same(original.result(), fork.result()[:2]) == [True, False]
    assert len(set(fork.result())) == 4
    assert original.fork(1, id="continuing").report().history.forked_from.run == original.id


def test_the_copied_steps_and_their_children_count_against_the_budget(rt, world, start):
    rt.publish(world.program("python", f"return {A}"), "spending")
    policy = Policy(max_calls={"work": 3})
    for first in (A, 'ctx.spawn("spending")'):
        original = start(f"return [{first}, {B}, {C}]", policy=policy)
        original.wait()
        assert original.fork(1).wait().status == "completed"
        greedy = world.program("python", f"return [{first}, {B}, {C}, {C}]")
        with pytest.raises(RunFailed, match="BudgetExceeded"):
            original.fork(1, program=greedy).result()


def test_a_fork_stays_under_the_originals_policy(start, world):
    original = start(f"return [{A}, {B}]", policy=Policy(deny={"capabilities": ["work.once"]}))
    original.wait()
    wider = world.program("python", f'return [{A}, ctx.call("work.once", {{"name": "x"}})]')
    with pytest.raises(InvalidProgram, match="policy"):
        original.fork(1, program=wider)


def test_a_fork_waits_for_a_place_under_its_workflows_limit(rt, world):
    rt.publish(world.program("python", f"{A}\n{B}\n{PARK}"), "limited")
    original = rt.start("limited")
    waits_for(original, "signal")
    fork = original.fork(1)
    waits_for(fork, "queue")
    assert world.names() == ["a", "b"]
    original.signal("go")
    waits_for(fork, "signal")


def test_clean_up_and_a_transient_run_are_refused(start):
    original = start(f"try:\n    {PARK}\nfinally:\n    {A}")
    waits_for(original, "signal")
    original.cancel()
    original.wait()
    with pytest.raises(Refused, match="cleaning up after a cancel"):
        original.fork(1)
    waits_for(original.fork(0), "signal")
    transient = start(f"return {A}", profile="transient")
    transient.wait()
    with pytest.raises(Refused, match="is transient"):
        transient.fork(0)


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (1, "numbered from 0 to 0"),
        (-1, "has no step -1"),
        ("run/call:work#1", "did you mean 'run/call:work#0'"),
        ("9" * 5000, "has no step"),
        (None, "bad int"),
        (True, "bad int"),
    ],
    ids=range(6),
)
def test_a_bad_step_is_refused(start, step, problem):
    original = start(f"return {A}")
    original.wait()
    with pytest.raises(Refused, match=problem):
        original.fork(step)


def test_a_forks_journal_hides_the_originals_seed(rt, start):
    original = start(f"return [{A}, {B}]")
    original.wait()
    page = rt.send(Journal(), original.fork(1).id)
    seeds = [r.seed for entry in page.entries for r in entry.records if hasattr(r, "seed")]
    assert seeds == ["", ""]


def test_signals_that_an_earlier_generation_left_are_copied(start):
    body = f"""
        if not ctx.params:
            ctx.wait_signal("next")
            ctx.continue_as_new({{"again": True}})
        return [len(ctx.wait_signal("item")), {A}, len(ctx.wait_signal("item"))]"""
    original = start(body)
    for size in (20_000, 30_000):  # A backlog this large stays in the earlier generation's records.
        original.signal("item", "x" * size)
    original.signal("next")
    original.wait()
    assert original.fork(1).result()[::2] == [20_000, 30_000]


def test_a_copied_failure_can_be_retried_in_the_fork_alone(start, world):
    world.release("storm")
    original = start(f'return ctx.parallel([lambda: ctx.call("trip", {{"to": "x"}}), lambda: {B}])')
    original.wait()
    fork = original.fork(1)
    assert fork.wait().status == "failed"
    (world.folder / "gate-storm-all").unlink()
    fork.retry()
    assert fork.result()[0] == ["home", "road", "x"]
    machine = original.report().history.children[0]
    assert machine not in fork.report().history.children and original.info().status == "failed"


def test_a_query_sees_the_fork_as_its_program_does(start):
    original = start(f'ctx.query("id", lambda: ctx.run_id)\n{A}\n{B}')
    original.wait()
    fork = original.fork(1)
    fork.wait()
    assert fork.query("id") == fork.id
