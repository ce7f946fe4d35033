"""Clean-up, locks and permits wait for cancelled work to stop. The winner of a race does not."""

import pytest
from support.runs import until
from support.slow_steps import SlowWorld
from support.waiting import parked

from ripresa import Limits

SLOW = 'ctx.call("slow")'
UNDO = 'ctx.call("work", {"name": "undo"})'
FAST = 'ctx.call("work", {"name": "fast", "gate": "fast", "value": 1})'
NEXT = 'ctx.call("work", {"name": "next"})'


@pytest.fixture
def world(tmp_path):
    world = SlowWorld(tmp_path)
    yield world
    world.release("write")
    world.close()


@pytest.fixture
def own(world):
    with world.open() as rt:
        rt.publish(world.program("python", SLOW), "child")
        yield rt


def with_finally(world, language, call, cleanup=UNDO, style="blocking"):
    python = f"try:\n    await {call}\nfinally:\n    await {cleanup}"
    javascript = f"try {{ await {call} }} finally {{ await {cleanup} }}"
    return world.program(language, python, javascript, style=style)


def is_held_up(run):
    return any("yet to stop" in wait.detail for wait in run.info().waiting_for)


def after_the_write(world, run):
    """Let the slow step write once the run waits for it, and give the effects from there on."""
    world.wait_for("told")
    until(lambda: is_held_up(run))
    assert run.info().status in ("running", "waiting") and "undo" not in world.names()
    world.release("write")
    run.wait()
    assert run.replay().matches
    return world.names()[world.names().index("wrote") :]


def cancelled(world, run, **options):
    world.wait_for("slow")
    run.cancel(**options)
    return run


def raced(world, run):
    world.wait_for("slow")
    world.release("fast")
    return run


@pytest.mark.parametrize(
    "call", [SLOW, 'ctx.call("slow.async")', 'ctx.call("slow.machine")', 'ctx.spawn("child")']
)
def test_the_clean_up_of_a_cancelled_run_waits(own, world, language, call):
    run = cancelled(world, own.start(with_finally(world, language, call)))
    assert after_the_write(world, run) == ["wrote", "undo"]
    assert run.info().status == "cancelled"


@pytest.mark.parametrize("profile", ["durable", "transient"])
@pytest.mark.parametrize("call", [SLOW, 'ctx.call("slow.machine")'])
def test_the_end_of_a_cancelled_run_waits(own, world, call, profile):
    run = cancelled(world, own.start(world.program("python", call), profile=profile))
    until(lambda: is_held_up(run))
    assert run.info().cancelling
    world.release("write")
    assert (run.wait().status, run.info().waiting_for) == ("cancelled", ())
    assert world.names() == ["slow", "told", "wrote"]


def test_a_step_that_never_stops_delays_clean_up_only_up_to_the_bound(world):
    with world.open(limits=Limits(cleanup_seconds=1)) as rt:
        run = cancelled(world, rt.start(with_finally(world, "python", SLOW)))
        assert run.wait().error.type == "Cancelled"
        assert world.names() == ["slow", "told", "undo"]
        assert "slow did not stop" in run.report().history.logs[0].text


@pytest.mark.parametrize("at_first", [True, False])
def test_force_waits_for_nothing(own, world, at_first):
    body = 'ctx.lock([["File", "f"]], lambda: ctx.call("slow.alone", ctx.params))'
    program = world.program("python", body)
    run = cancelled(world, own.start(program), force=at_first)
    if not at_first:
        until(lambda: is_held_up(run))
        run.cancel(force=True)
    assert (run.info().status, run.info().waiting_for) == ("cancelled", ())
    own.run(program, {"quick": True})
    assert "wrote" not in world.names()


def test_after_a_crash_there_is_nothing_left_to_wait_for(world):
    with world.client() as rt:
        run, host = rt.start(with_finally(world, "python", SLOW)), world.host()
        cancelled(world, run)
        world.wait_for("told")
        host.kill()
        assert run.drive().status == "cancelled"
    assert world.names() == ["slow", "told", "undo"]


def test_the_clean_up_of_a_loser_waits(own, world, language, style):
    undo = 'ctx.call("work", {"name": "undo"}, {"key": "own"})'
    python = f"""
        async def loser():
            try:
                await ctx.parallel([lambda: {SLOW}])
            finally:
                await {undo}
        await ctx.race([loser, lambda: {FAST}])
        await {NEXT}
    """
    javascript = f"""
        async function loser() {{
          try {{ await ctx.parallel([() => {SLOW}]) }} finally {{ await {undo} }}
        }}
        await ctx.race([loser, () => {FAST}])
        await {NEXT}
    """
    run = raced(world, own.start(world.program(language, python, javascript, style=style)))
    assert after_the_write(world, run) == ["wrote", "undo", "next"]


def test_a_loser_with_no_clean_up_holds_up_neither_the_winner_nor_another_loser(
    own, world, language, style
):
    python = f"""
        async def tidy():
            try:
                await ctx.sleep("1h")
            finally:
                await {UNDO}
        await ctx.race([lambda: {SLOW}, tidy, lambda: {FAST}])
        await {NEXT}
    """
    javascript = f"""
        async function tidy() {{ try {{ await ctx.sleep("1h") }} finally {{ await {UNDO} }} }}
        await ctx.race([() => {SLOW}, tidy, () => {FAST}])
        await {NEXT}
    """
    run = raced(world, own.start(world.program(language, python, javascript, style=style)))
    assert (run.wait().status, run.info().waiting_for) == ("completed", ())
    assert {"undo", "next"} <= set(world.names()) and "wrote" not in world.names()


def cancelling_a_task(world, work, cleanup):
    body = f"""
        async def in_group():
            async with asyncio.TaskGroup() as group:
                group.create_task({SLOW})
        async def job():
            try:
                await {work}
            finally:
                {cleanup}
        task = asyncio.create_task(job())
        await {FAST}
        task.cancel()
        await asyncio.wait([task])
        await {NEXT}
    """
    return world.program("python", body, style="async", top="import asyncio")


@pytest.mark.parametrize(
    ("work", "cleanup"),
    [
        (SLOW, UNDO),
        (f"asyncio.gather({SLOW})", f"asyncio.shield({UNDO})"),
        (f"asyncio.wait_for({SLOW}, 3600)", f"asyncio.gather({UNDO})"),
        (f"ctx.parallel([lambda: {SLOW}])", f"ctx.parallel([lambda: {UNDO}])"),
        ("in_group()", UNDO),
    ],
    ids=["call", "gather", "wait_for", "parallel", "group"],
)
def test_the_clean_up_of_a_cancelled_task_waits(own, world, work, cleanup):
    run = raced(world, own.start(cancelling_a_task(world, work, f"await {cleanup}")))
    assert after_the_write(world, run) == ["wrote", "undo", "next"]


@pytest.mark.parametrize(
    "work",
    [
        "await group(slow(), fail())",
        "await group(group(slow(), fail()))",
        "await group(slow(), then=fail)",
    ],
    ids=["sibling", "nested", "body"],
)
def test_the_clean_up_around_a_failed_task_group_waits(own, world, work):
    body = f"""
        async def slow():
            await {SLOW}
        async def fail():
            await {FAST}
            raise ValueError
        async def group(*jobs, then=None):
            async with asyncio.TaskGroup() as tasks:
                for job in jobs:
                    tasks.create_task(job)
                if then:
                    await then()
        try:
            {work}
        except* ValueError:
            await asyncio.gather({UNDO})
        await {NEXT}
    """
    run = own.start(world.program("python", body, style="async", top="import asyncio"))
    assert after_the_write(world, raced(world, run)) == ["wrote", "undo", "next"]


def test_the_clean_up_inside_a_timeout_waits(own, world):
    body = f"""
        async with asyncio.timeout(None) as timeout:
            task = asyncio.create_task({FAST})
            task.add_done_callback(lambda _: timeout.reschedule(0))
            try:
                await {SLOW}
            finally:
                await {UNDO}
    """
    run = own.start(world.program("python", body, style="async", top="import asyncio"))
    assert after_the_write(world, raced(world, run)) == ["wrote", "undo"]


def test_a_cancelled_task_with_no_clean_up_holds_nothing_up(own, world):
    raced(world, own.start(cancelling_a_task(world, SLOW, "pass"))).result()
    assert "next" in world.names() and "wrote" not in world.names()


GUARDED = {
    "permit": ('ctx.call("slow.alone", ctx.params)', "guarded", "queue"),
    "lock": ('ctx.lock([["File", "f"]], lambda: ctx.call("slow", ctx.params))', "guarded", "lock"),
    "limit": ('ctx.call("slow", ctx.params)', "alone", "queue"),
}


def racing(world, call, then="return 1"):
    body = f"""
        if ctx.params.get("quick"):
            return {call}
        if ctx.params.get("continued"):
            return 1
        ctx.race([lambda: {call}, lambda: {FAST}])
        {then}
    """
    return world.program("python", body)


@pytest.mark.parametrize("guard", GUARDED)
@pytest.mark.parametrize("how", ["cancel", "return", "continue"])
def test_what_guards_a_step_is_kept_until_it_stops(own, world, guard, how):
    call, name, kind = GUARDED[guard]
    then = 'ctx.continue_as_new({"continued": True})' if how == "continue" else "return 1"
    own.publish(racing(world, call, then), name)
    first = own.start(name)
    if how == "cancel":
        cancelled(world, first)
    else:
        assert raced(world, first).result() == 1
    until(lambda: is_held_up(first))
    assert own.prune(0) == 0
    second = own.start(name, {"quick": True})
    until(lambda: [wait.kind for wait in second.info().waiting_for] == [kind])
    world.release("write")
    second.result()
    assert world.names()[-2:] == ["wrote", "quick"]
    assert (first.wait().waiting_for, first.info().result) == ((), None if how == "cancel" else 1)


@pytest.mark.parametrize("guard", GUARDED)
def test_what_a_finished_run_keeps_is_released_when_its_worker_dies(world, guard):
    call, name, _ = GUARDED[guard]
    with world.open(serve=False) as rt:
        rt.publish(racing(world, call), name)
        first, host = rt.start(name), world.host()
        assert raced(world, first).result() == 1
        host.kill()
        assert rt.start(name, {"quick": True}).drive().status == "completed"


def test_clean_up_may_signal_the_child_that_it_waits_for(own, world):
    own.publish(with_finally(world, "python", "ctx.sleep('1h')", "ctx.wait_signal('go')"), "kid")
    spawn, signal = 'ctx.spawn("kid", id="kid")', 'ctx.signal("kid", "go")'
    run = own.start(with_finally(world, "python", spawn, signal))
    until(lambda: own.list(workflow="kid"))
    parked(own.get("kid"), "timer")
    run.cancel()
    assert run.wait().status == own.get("kid").info().status == "cancelled"
