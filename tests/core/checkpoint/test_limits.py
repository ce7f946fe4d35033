"""Concurrency and rate limits, and the ways in which a permit could leak."""

import pytest
from support.runs import until
from support.stateful import waits_for

from ripresa import App, Refused

PARK = 'return ctx.wait_signal("go")'
SINGLE = 'return ctx.call("single", {"name": "first", "gate": "never"})'


def assert_no_permit_is_held(world):
    until(lambda: not world.sql("SELECT key FROM instances WHERE kind = 'queue'"))


def test_a_workflows_runs_go_in_order_within_its_limit(rt, world, language):
    rt.publish(world.program(language, PARK), "one")
    runs = [rt.start("one") for _ in range(4)]
    for turn, run in enumerate(runs):
        waits_for(run, "signal")
        assert all(waits_for(later, "queue") for later in runs[turn + 1 :])
        assert {later.info().status for later in runs[turn + 1 :]} <= {"pending"}
        run.signal("go")
    assert_no_permit_is_held(world)


def test_a_busy_key_leaves_room_for_other_keys(rt, world):
    rt.publish(world.program("python", PARK), "keyed")
    runs = []
    for user, wait in [("a", "signal"), ("a", "queue"), ("b", "signal"), ("c", "queue")]:
        runs.append(rt.start("keyed", {"user": user}))
        waits_for(runs[-1], wait)
    first, same_user, _, other_user = runs
    until(lambda: waits_for(other_user, "queue").name == "workflow/keyed")
    first.signal("go")
    waits_for(other_user, "signal")
    until(lambda: waits_for(same_user, "queue").name == "workflow/keyed")


@pytest.mark.parametrize("end", ["fail", "cancel", "force", "continue"])
def test_a_run_gives_its_place_back_however_it_ends(rt, world, language, end):
    body = """
        fails = ctx.wait_signal("go")
        ctx.call("work", {"name": "w", "fails": fails})
        ctx.continue_as_new({})"""
    rt.publish(world.program(language, body), "one")
    first, given_up, last = (rt.start("one") for _ in range(3))
    waits_for(first, "signal"), waits_for(last, "queue")
    given_up.cancel()
    if end == "continue":
        first.signal("go", 0)
        until(lambda: first.info().generation == 1)
        assert last.info().status == "pending"
    if end in ("fail", "continue"):
        first.signal("go", 1)
    else:
        first.cancel(force=end == "force")
    waits_for(last, "signal")
    last.cancel()
    assert_no_permit_is_held(world)


def test_limits_on_a_capability_hold_across_processes(world):
    program = world.program(
        "python",
        """
        ctx.call("work", {"name": "ready", "gate": "ready"})
        ctx.map(range(6), lambda _: ctx.call("narrow", {"name": "n", "gate": "n"}))
        return ctx.map(range(4), lambda _: ctx.call("metered"))""",
    )
    for id in "abc":
        world.host(program, id=id)
    world.wait_for("ready", times=3)
    world.release("ready")
    world.wait_for("n", times=2)
    world.release("n")
    with world.client() as rt:
        starts = sorted(at for id in "abc" for at in rt.get(id).result())
    assert (world.peak("n"), len(world.effects("n"))) == (2, 18)
    # A permit is timed from the commit of the intent, a moment before the function reads the clock.
    assert min(later - at for at, later in zip(starts, starts[3:], strict=False)) > 0.2
    assert_no_permit_is_held(world)


@pytest.mark.parametrize(
    "body",
    [
        'ctx.call("single", {"name": "first", "gate": "never"}, {"timeout": 0.05})',
        'ctx.call("single", {"name": "first", "fails": 1}, {"retry": {"backoff": "1h"}})',
        """ctx.race([lambda: ctx.call("single", {"name": "first", "gate": "never"}),
            lambda: ctx.call("single", {"name": "queued", "gate": "never"}),
            lambda: ctx.call("work", {"name": "w", "gate": "w"})])\nctx.sleep("1h")""",
    ],
    ids=["timeout", "back-off", "race"],
)
def test_an_attempt_that_is_over_holds_no_permit(rt, world, language, body):
    rt.start(world.program(language, body))
    world.wait_for("first")
    world.release("w")
    assert_no_permit_is_held(world)


@pytest.mark.parametrize("force", [False, True])
def test_cancelled_calls_hold_no_permit(rt, world, language, force):
    program = world.program(language, SINGLE)
    running = rt.start(program)
    world.wait_for("first")
    queued = rt.start(program)
    assert waits_for(queued, "queue").name == "capability/single"
    queued.cancel(force=force)
    running.cancel(force=force)
    assert_no_permit_is_held(world)


def test_continuing_as_new_gives_back_the_permits_of_open_calls(rt, world):
    body = """if (ctx.params.again) return await ctx.call("single", { name: "second", value: 2 });
        const open = ctx.call("single", { name: "first", gate: "never" });
        await Promise.race([open, ctx.wait_signal("go")]);
        await ctx.continue_as_new({ again: true });"""
    run = rt.start(world.program("javascript", body, style="async"))
    world.wait_for("first")
    run.signal("go")
    assert run.result() == 2
    assert_no_permit_is_held(world)


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_a_dead_holder_is_dealt_with_by_whoever_needs_its_permit(world, profile):
    host = world.host(world.program("python", SINGLE), profile=profile)
    world.wait_for("first")
    host.kill()
    world.release("never")
    with world.client() as rt:
        assert (
            rt.run(
                world.program("python", 'return ctx.call("single", ctx.params)'),
                {"name": "b", "value": 2},
            )
            == 2
        )


def test_a_halted_run_gives_up_its_wait_for_a_permit(world):
    body = 'ctx.parallel([lambda: ctx.call("die"), lambda: ctx.call("single", {"name": "b"})])'
    with world.client() as holder:
        first = holder.resume(holder.start(world.program("python", SINGLE)).id)
        world.wait_for("first")
        world.crash_loop(world.program("python", body), id="r")
        assert holder.resume("r").wait().status == "halted"
        first.cancel()
        assert_no_permit_is_held(world)
    assert "b" not in world.names()


@pytest.mark.parametrize(
    "limits",
    [{"concurrency": 0}, {"rate": 5}, {"rate": (0, "1s")}, {"rate": (5, 0)}, {"rate": (None, 1)}],
)
def test_a_limit_that_makes_no_sense_is_refused(limits):
    with pytest.raises(Refused, match=next(iter(limits))):
        App().capability("work", **limits)


def test_a_run_has_its_place_in_the_queue_once_it_is_started(world):
    with world.client() as rt:
        rt.publish(world.program("python", 'ctx.call("work", ctx.params)'), "one")
        runs = [rt.start("one", {"name": str(n)}) for n in range(5)]
        assert [run.info().waiting_for[0].kind for run in runs[1:]] == ["queue"] * 4
    with world.open() as rt:
        for run in runs:
            rt.get(run.id).result()
    assert world.names() == list("01234")
