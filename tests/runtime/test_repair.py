"""Retrying, versions, upgrading, pruning and listing."""

import time

import pytest
from support.runs import until
from support.waiting import parked

from ripresa import CapabilityError, InvalidProgram, NotFound, Policy, Refused, StepContext

A = 'ctx.call("work", {"name": "a", "value": 1})'
MEND = 'ctx.call("mend")'
WAIT = 'ctx.wait_signal("go")'


@pytest.fixture
def broken(world):
    """The capability `mend` fails until this list is emptied."""
    broken = [True]

    @world.app.capability
    def mend(step: StepContext):
        world.record("mend", step)
        step.progress(len(world.effects("mend")))
        if broken:
            raise CapabilityError("down", type="Down")
        return "mended"

    return broken


def failed(rt, program, **options):
    run = rt.start(program, **options)
    assert run.wait().status == "failed"
    return run


def test_a_retry_keeps_finished_siblings_and_the_key(rt, world, broken, language, style):
    body = f"return await ctx.parallel([lambda: {MEND}, lambda: {A}, lambda: {MEND}])"
    run = failed(rt, world.program(language, body, style=style))
    run.retry()
    assert run.wait().error.type == "Down"
    broken.clear()
    run.retry(dry_run=True)
    assert run.info().status == "failed"
    run.retry()
    assert run.result() == ["mended", 1, "mended"]
    keys = [effect.key for effect in world.effects("mend")]
    assert (len(world.effects("a")), len(keys), len(set(keys))) == (1, 6, 2)
    assert run.replay().matches
    with pytest.raises(Refused, match="is completed"):
        run.retry()


@pytest.mark.parametrize(
    ("language", "body"),
    [
        ("python", f"await asyncio.gather({MEND}, {WAIT})"),
        (
            "python",
            "async with asyncio.TaskGroup() as group:\n"
            f"  group.create_task({MEND})\n  group.create_task({WAIT})",
        ),
        ("javascript", f"await Promise.all([{MEND}, {WAIT}])"),
    ],
)
def test_a_retry_resumes_a_native_combinator(rt, world, broken, language, body):
    top = "import asyncio" if language == "python" else ""
    run = failed(rt, world.program(language, body, style="async", top=top))
    broken.clear()
    run.retry()
    run.signal("go")
    assert run.wait().status == "completed"


def test_a_retry_sets_timers_anew(rt, world, language):
    run = failed(rt, world.program(language, 'ctx.wait_signal("go", {"timeout": 0.05})'))
    retried_at = time.time()
    run.retry()
    run.wait()
    first, second = run.report().history.steps
    assert (first.retried, second.retried) == (True, False)
    assert second.ended_at >= second.due_at >= retried_at + 0.05


def test_streamed_chunks_belong_to_their_attempt(rt, world, broken):
    run = failed(
        rt, world.program("python", 'ctx.call("mend", retry={"attempts": 2, "backoff": 0})')
    )
    broken.clear()
    run.retry()
    run.wait()
    steps = run.report().history.steps
    assert [[each.progress for each in step.attempts] for step in steps] == [[[1], [2]], [[3]]]


def test_a_saga_that_has_compensated_replays_but_is_not_retried(rt, world, broken, language):
    program = world.program(
        language,
        f"try:\n  {MEND}\nexcept Exception:\n  {A}\n  raise",
        f"try {{ {MEND} }} catch (error) {{ {A}; throw error }}",
    )
    run = failed(rt, program)
    before = run.info()
    for dry_run in (True, False):
        with pytest.raises(Refused, match="acted on the error"):
            run.retry(dry_run=dry_run)
    assert run.info() == before
    assert run.replay().matches


def test_a_run_that_failed_inside_a_lock_is_not_retried(rt, world, broken, language):
    @world.app.entity
    class Door:
        opened: int = 0

        def open(self) -> None:
            self.opened += 1

    run = failed(rt, world.program(language, f'ctx.lock([["Door", 1]], lambda: {MEND})'))
    with pytest.raises(Refused, match="lock"):
        run.retry()


def test_a_retry_never_repeats_an_at_most_once_step_of_unknown_outcome(rt, world):
    pay = 'ctx.call("work.once", {"name": "pay", "gate": "never"}, timeout=0.1)'
    run = failed(rt, world.program("python", pay))
    with pytest.raises(Refused, match="at most once"):
        run.retry()
    run.upgrade(world.program("python", f'try:\n  {pay}\nexcept Exception:\n  return "look"'))
    run.retry()
    assert (run.result(), len(world.effects("pay"))) == ("look", 1)


def test_a_retry_of_a_parent_resumes_its_failed_child(world, broken, language):
    with world.open() as rt:
        rt.publish(world.program(language, f"{A}\nreturn {MEND}"), "child")
        run = failed(rt, world.program(language, 'return ctx.spawn("child")'))
        broken.clear()
        run.retry()
        assert run.result() == "mended"
        assert len(run.report().history.children) == 1
        until(lambda: not world.sql("SELECT 1 FROM instances WHERE kind = 'tree'"))
    assert world.names() == ["a", "mend", "mend"]


def test_a_run_that_halted_in_a_crash_loop_can_be_retried(world):
    with world.client() as rt:
        body = 'ctx.query("id", lambda: ctx.run_id)\nctx.call("die", {"unless": "mended"})'
        run = rt.start(world.program("python", body))
        for _ in range(5):
            assert world.host().wait(20) < 0
        assert run.drive().error.type == "CrashLoop"
        assert run.query("id") == run.id
        world.release("mended")
        run.retry()
        assert run.drive().status == "completed"


def test_versions_never_change_and_runs_stay_on_theirs(rt, world, language):
    name, old = f"flow-{language}", world.program(language, f'{WAIT}\nreturn "old"')
    assert rt.publish(old, name).version == 1
    run = rt.start(name)
    again, second = rt.publish(old, name), rt.publish(world.program(language, f"return {A}"), name)
    assert (again.version, again.new, again.added, second.version) == (1, False, {}, 2)
    assert second.added == {"operations": ["call"], "capabilities": ["work"]}
    assert second.removed == {"operations": ["wait_signal"], "signals": ["go"]}
    run.signal("go")
    assert (run.result(), rt.run(name)) == ("old", 1)
    assert rt.start(f"{name}@1", signal=("go", None)).result() == "old"
    with pytest.raises(NotFound):
        rt.start(f"{name}@3")
    with pytest.raises(InvalidProgram):
        rt.publish(world.program(language, 'ctx.call("nothing")'), name)
    assert [version.version for version in rt.workflows(name)] == [1, 2]


def test_an_upgrade_moves_a_run_only_to_source_that_replays(world, language, style):
    def text(first, last):
        return world.program(language, f"await {first}\nawait {WAIT}\nreturn {last}", style=style)

    misfit, fit = text(A.replace("1", "2"), 2), text(A, 'await ctx.call("work", {"name": "b"})')
    with world.client() as rt:
        run, host = rt.start(text(A, 1)), world.host()
        parked(run, "signal")
        assert "arguments changed" in run.replay(misfit).error.message
        assert run.replay(fit).matches
        with pytest.raises(Refused, match="does not fit"):
            run.upgrade(misfit)
        run.upgrade(fit)
        assert run.source().entry == fit.name
        host.kill()
        run.signal("go")
        assert run.drive().status == "completed"
        with pytest.raises(Refused, match="finished"):
            run.upgrade(misfit)
    assert world.names() == ["a", "b"]


def test_an_upgrade_leaves_a_running_step_alone(rt, world, language):
    call = 'ctx.call("work", {"name": "a", "gate": "a"})'
    run = rt.start(world.program(language, f"{call}\nreturn 1"))
    world.wait_for("a")
    with pytest.raises(Refused, match="does not fit"):
        run.upgrade(world.program(language, "return 3"))
    run.upgrade(world.program(language, f"{call}\nreturn 2"))
    world.release("a")
    assert (run.result(), world.names()) == (2, ["a"])


def test_an_upgrade_stays_within_the_policy_of_the_run(rt, world):
    run = rt.start(world.program("python", WAIT), policy=Policy(deny={"capabilities": ["work"]}))
    with pytest.raises(Refused, match="policy does not allow 'work'"):
        run.upgrade(world.program("python", f"{WAIT}\n{A}"))


@pytest.mark.parametrize("bug", ['ctx.params["no"]["such"]', MEND])
def test_a_failed_run_goes_on_after_an_upgrade(rt, world, broken, language, bug):
    run = failed(rt, world.program(language, f"{A}\nreturn {bug}"))
    if bug != MEND:
        with pytest.raises(Refused, match="upgrade its program"):
            run.retry()
    run.upgrade(world.program(language, f'{A}\nreturn "fixed"'))
    run.retry()
    assert (run.result(), len(world.effects("a"))) == ("fixed", 1)


def test_a_run_that_ended_in_its_first_turn_replays(rt, world, language):
    program = world.program(language, f'ctx.race([lambda: {WAIT}, lambda: ctx.sleep("1d")])')
    run = rt.start(program, signal=("go", 1))
    run.result()
    assert run.replay().matches


def test_pruning_takes_finished_runs_whole_and_frees_their_ids(world, language):
    program = world.program(language, f'{A}\nreturn ctx.spawn("child", ctx.params)')
    with world.open(policy=Policy(max_steps=9)) as rt:
        rt.publish(world.program(language, "return ctx.params"), "child")
        old, waiting = rt.start(program, 1, id="r"), rt.start(world.program(language, WAIT))
        assert old.result() == old.report().history.params == 1
        assert (rt.prune("1h"), rt.prune(0, status="failed"), rt.prune(0, dry_run=True)) == (
            0,
            0,
            2,
        )
        assert rt.prune(0) == 2
        assert [info.id for info in rt.list()] == [waiting.id]
        assert world.sql("SELECT key FROM log WHERE key GLOB 'run/r*'") == []
        with pytest.raises(NotFound):
            old.signal("go")
        assert rt.run(program, 2, id="r") == old.report().history.params == 2
        until(lambda: rt.prune(0) >= 0 and not world.sql("SELECT 1 FROM log WHERE key GLOB 't*'"))
    assert len({effect.key for effect in world.effects()}) == 2


def test_listing_filters_and_pages(world):
    def ids(**filters):
        return "".join(info.id for info in rt.list(**filters))

    signal, approval = world.program("python", WAIT), world.program("python", "ctx.wait_approval()")
    with world.open() as rt:
        times = {
            id: parked(rt.start(program, id=id), kind).created_at
            for id, program, kind in [
                ("a", signal, "signal"),
                ("b", approval, "approval"),
                ("c", signal, "signal"),
                ("d", signal, "signal"),
            ]
        }
        rt.get("c").cancel(force=True)
        assert ids(status="waiting") == "dba"
        assert ids(workflow=signal.stem) == "dca"
        assert (ids(waiting_for="signal"), ids(waiting_for="approval")) == ("da", "b")
        assert ids(since=times["b"], until=times["d"]) == "cb"
        assert [ids(limit=2, after=last) for last in (None, "c", "a")] == ["dc", "ba", ""]
        with pytest.raises(Refused, match="not a status"):
            rt.list(status="done")
