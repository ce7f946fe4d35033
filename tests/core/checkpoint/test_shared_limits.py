"""Limits for each label, priorities behind limits, and limited workflows that wait in a circle."""

import pytest
from support.runs import until
from support.stateful import waits_for

from ripresa import App, Refused

PARK = 'return ctx.wait_signal("go")'


def results(runs):
    until(lambda: all(run.info().status == "completed" for run in runs))
    return [run.result() for run in runs]


def test_a_workflows_limit_holds_for_each_tenant_and_in_total(world):
    world.app.limit("job", concurrency=1, per="tenant", total_concurrency=2)
    with world.open() as rt:
        rt.publish(world.program("python", PARK), "job")

        def start(tenant, wait, priority=0):
            run = rt.start("job", labels={"tenant": tenant}, priority=priority)
            waits_for(run, wait)
            return run

        a, again, b = start("a", "signal"), start("a", "queue"), start("b", "signal")
        c, urgent = start("c", "queue"), start("d", "queue", priority=1)
        for ends, begins in [(b, urgent), (urgent, c), (a, again)]:
            assert begins.info().status == "pending"
            ends.signal("go")
            waits_for(begins, "signal")


def test_a_capabilitys_rate_holds_for_each_tenant(world):
    work = world.app.handlers["work.async"].function
    world.app.capability("mail", rate=(1, "1h"), per="tenant")(work)
    program = world.program("python", 'ctx.call("mail", ctx.params)')
    with world.open() as rt:
        rt.run(program, {"name": "a"}, labels={"tenant": "a"})
        held_up = rt.start(program, {"name": "again"}, labels={"tenant": "a"})
        waits_for(held_up, "queue")
        rt.run(program, {"name": "b"}, labels={"tenant": "b"})
        assert world.names() == ["a", "b"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"per": "tenant"}, "needs a limit"),
        ({"total_concurrency": 2}, "needs per"),
        ({"concurrency": 1, "per": "a b"}, "per must be"),
        ({"concurrency": 1, "per": "t", "total_concurrency": 0}, "total_concurrency must be"),
    ],
)
def test_limits_that_make_no_sense_are_refused(limits, message):
    for declare in (App().capability, App().limit):
        with pytest.raises(Refused, match=message):
            declare("name", **limits)


@pytest.mark.parametrize("names", ["ab", "abc"])
@pytest.mark.parametrize(
    ("child", "limit"),
    [
        ("ctx.spawn(next, {})", {"concurrency": 1}),
        ("ctx.spawn(next, {})", {"concurrency": 1, "per": "tenant"}),
        ('ctx.spawn("between", {"next": next})', {"concurrency": 1}),
        ("ctx.join(ctx.spawn(next, {}, detach=True))", {"concurrency": 1}),
    ],
    ids=["attached", "for each tenant", "through another workflow", "joined"],
)
def test_limited_workflows_that_spawn_each_other_finish(world, names, child, limit):
    body = f"""
        next = ctx.params.get("next")
        if next is None:
            return 1
        ctx.wait_signal("go")
        return 1 + {child}"""
    for name in names:
        world.app.limit(name, **limit)
    with world.open() as rt:
        rt.publish(world.program("python", 'return ctx.spawn(ctx.params["next"], {})'), "between")
        runs = []
        for name, following in zip(names, names[1:] + names[0], strict=True):
            rt.publish(world.program("python", body), name)
            runs.append(rt.start(name, {"next": following}, labels={"tenant": "t"}))
            waits_for(runs[-1], "signal")
        for run in runs:
            run.signal("go")
        assert results(runs) == [2] * len(names)
        until(lambda: not world.sql("SELECT key FROM instances WHERE kind = 'queue'"))


def test_a_child_gets_a_key_whose_holder_waits_for_the_parents_place(world):
    world.app.limit("job", concurrency=1, key="user")
    body = """
        if ctx.params["user"] == "parent":
            ctx.wait_signal("go")
            ctx.spawn("job", {"user": "other"})
        return ctx.params["user"]"""
    with world.open() as rt:
        rt.publish(world.program("python", body), "job")
        runs = [rt.start("job", {"user": "parent"})]
        waits_for(runs[0], "signal")
        runs += [rt.start("job", {"user": "other"}) for _ in range(2)]
        until(lambda: waits_for(runs[1], "queue").name == "workflow/job")
        runs[0].signal("go")
        assert results(runs) == ["parent", "other", "other"]


def test_a_join_that_closes_a_circle_is_noticed(world):
    world.app.limit("job", concurrency=1)
    with world.open() as rt:
        body = 'if ctx.params:\n    ctx.wait_signal("go")\n    ctx.join("outer")\nreturn 1'
        rt.publish(world.program("python", body), "job")
        holder = rt.start("job", {"joins": True})
        waits_for(holder, "signal")
        outer = rt.start(world.program("python", 'return ctx.spawn("job", {})'), id="outer")
        until(lambda: any(run.parent == "outer" for run in rt.list(waiting_for="queue")))
        holder.signal("go")
        assert results([holder, outer]) == [1, 1]


def test_a_workflows_rate_holds_for_each_tenant_and_in_total(world):
    world.app.limit("job", rate=(1, "1h"), per="tenant", total_rate=(2, "1h"))
    with world.open() as rt:
        rt.publish(world.program("python", "return 1"), "job")
        for tenant, is_let_in in [("a", True), ("a", False), ("b", True), ("c", False)]:
            run = rt.start("job", labels={"tenant": tenant})
            results([run]) if is_let_in else waits_for(run, "queue")
        assert len(rt.list(status="completed")) == 2


@pytest.mark.parametrize("concurrency", [None, 1])
def test_a_workflow_that_spawns_itself_keeps_to_its_rate(world, concurrency):
    world.app.limit("job", concurrency=concurrency, rate=(1, 0.2))
    body = 'n = ctx.params["n"]\nreturn 1 + (ctx.spawn("job", {"n": n - 1}) if n else 0)'
    with world.open() as rt:
        rt.publish(world.program("python", body), "job")
        run = rt.start("job", {"n": 2})
        assert results([run]) == [3]
        # Two periods must pass, and load can only make that longer.
        assert run.info().updated_at >= run.info().created_at + 0.39
