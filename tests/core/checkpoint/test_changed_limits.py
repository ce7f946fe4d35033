"""A deploy changes a limit while there is a backlog, and a workflow meets its own limit."""

import pytest
from support.runs import until
from support.stateful import waits_for

from ripresa import App, Limits, Runtime

PARK = 'ctx.call("work", {"name": "began"})\nreturn ctx.wait_signal("go")'


@pytest.fixture
def deploy(world):
    """Gives a runtime whose app limits the workflow `job`, and the capability `work`."""

    def deploy(job=None, serve=True, **limits):
        app = App()
        app.capability("work", **limits)(world.app.handlers["work.async"].function)
        if job:
            app.limit("job", **job)
        return Runtime(app, world.store, serve=serve, grace=0)

    return deploy


def waiting(rt, ids, kind):
    return [id for id in ids if any(w.kind == kind for w in rt.get(id).info().waiting_for)]


def start_jobs(rt, program, count):
    rt.publish(program, "job")
    return [rt.start("job", {"user": number % 2}).id for number in range(count)]


@pytest.mark.parametrize(
    ("before", "after", "admitted"),
    [
        ({"concurrency": 1}, {"concurrency": 4}, 4),
        ({"concurrency": 1}, None, 6),
        ({"key": "user"}, {"key": "user", "per_key": 2}, 4),
        ({"key": "user"}, {"concurrency": 3}, 5),  # two are parked, and count when they wake
        ({"concurrency": 1}, {"key": "user", "per_key": 2}, 4),
    ],
    ids=["raised", "removed", "raised for a key", "key removed", "key added"],
)
def test_a_wider_limit_reaches_a_backlog_behind_parked_runs(world, deploy, before, after, admitted):
    with deploy(before) as rt:
        ids = start_jobs(rt, world.program("python", PARK), 6)
        until(lambda: len(waiting(rt, ids, "signal")) == (2 if "key" in before else 1))
    with deploy(after) as rt:
        if before == {"concurrency": 1} and after and "key" in after:
            rt.get(ids[0]).signal("go")  # it began with no key, and has to make way
            rt.get(ids.pop(0)).result()
        until(lambda: len(waiting(rt, ids, "signal")) == admitted)
        until(lambda: len(waiting(rt, ids, "queue")) == len(ids) - admitted)
        for id in ids:
            rt.get(id).signal("go", id)
        assert [rt.get(id).result() for id in ids] == ids


def test_a_limit_is_removed_by_a_worker_that_offers_only_part_of_its_app(world, deploy):
    with deploy({"concurrency": 1}) as rt:
        ids = start_jobs(rt, world.program("python", PARK), 3)
        until(
            lambda: waiting(rt, ids, "signal") == ids[:1] and waiting(rt, ids, "queue") == ids[1:]
        )
    with world.open(only=["die"]) as rt:
        until(lambda: not waiting(rt, ids, "queue"))


def test_a_lowered_limit_holds_for_the_backlog(world, deploy):
    with deploy({"concurrency": 3}) as rt:
        ids = start_jobs(rt, world.program("python", PARK), 6)
        until(lambda: waiting(rt, ids, "signal") == ids[:3])
    with deploy({"concurrency": 1}) as rt:
        for id in ids[:3]:
            rt.get(id).signal("go")
            rt.get(id).result()
        for turn in (3, 4, 5):
            waits_for(rt.get(ids[turn]), "signal")
            assert waiting(rt, ids, "queue") == ids[turn + 1 :]
            rt.get(ids[turn]).signal("go")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"concurrency": 1}, {"concurrency": 5}),
        ({"concurrency": 1}, {}),
        ({"rate": (1, "1h")}, {"rate": (2, 0.05)}),
        ({"rate": (1, "1h")}, {}),
    ],
    ids=["raised", "removed", "shorter period", "rate removed"],
)
def test_a_capabilitys_wider_limit_reaches_its_backlog(world, deploy, before, after):
    program = world.program("python", 'ctx.call("work", {"name": "w", "gate": "w"})')
    with deploy(**before) as rt:
        ids = start_jobs(rt, program, 5)
        world.wait_for("w")
        until(lambda: len(waiting(rt, ids, "queue")) == 4)
    with deploy(**after):
        world.wait_for("w", times=6)  # the first was stopped, and starts again


@pytest.mark.parametrize("other", ["another app", "a stale client"])
def test_only_a_worker_of_the_app_changes_its_limit(world, deploy, other):
    with deploy({"concurrency": 1}) as rt:
        ids = start_jobs(rt, world.program("python", PARK), 4)
        waits_for(rt.get(ids[0]), "signal")
    stranger = Runtime(App(), world.store)
    with stranger if other == "another app" else deploy({"concurrency": 9}, serve=False) as rt:
        rt.get(ids.pop(0)).cancel(force=True)
        until(lambda: ids[0] not in waiting(rt, ids, "queue"))
        assert waiting(rt, ids, "queue") == ids[1:]


def test_a_new_limit_does_not_stop_a_run_that_is_under_way(world, deploy):
    body = 'ctx.wait_signal("go")\nctx.signal(ctx.params["next"], "go")\nctx.wait_signal("end")'
    with deploy() as rt:
        rt.publish(world.program("python", body), "job")
        waits_for(rt.start("job", {"next": "new"}, id="old"), "signal")
    with deploy({"concurrency": 1}) as rt:
        new = rt.start("job", {"next": "old"}, id="new")
        waits_for(new, "signal")
        rt.get("old").signal("go")
        new.signal("end")
        new.result()
        # From its first turn under the limit, it counts.
        last = rt.start("job", {"next": "old"})
        waits_for(last, "queue")
        rt.get("old").signal("end")
        waits_for(last, "signal")


def test_a_retried_run_waits_for_its_place_again(world, deploy):
    body = 'ctx.call("work", ctx.params)\nctx.wait_signal("go")'
    with deploy({"concurrency": 1}) as rt:
        rt.publish(world.program("python", body), "job")
        failed = rt.start("job", {"name": "a", "fails": 1})
        assert failed.wait().status == "failed"
        waits_for(rt.start("job", {"name": "b"}), "signal")
        failed.retry()
        waits_for(failed, "queue")


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"concurrency": 1, "key": "user"}])
@pytest.mark.parametrize(
    "child",
    [
        'ctx.spawn("job", params)',
        'ctx.spawn("between", params)',
        'ctx.join(ctx.spawn("job", params, detach=True))',
    ],
    ids=["attached", "through another workflow", "joined"],
)
def test_a_workflow_that_spawns_itself_lends_its_place(world, deploy, limit, child):
    body = f"""
        if ctx.params["depth"] == 0:
            ctx.call("work", {{"name": "in"}})
            ctx.call("work", {{"name": "out"}})
            return 1
        params = {{"depth": ctx.params["depth"] - 1, "user": "u"}}
        return sum(ctx.map(range(2), lambda _: {child}))"""
    with deploy(limit) as rt:
        rt.publish(world.program("python", body), "job")
        rt.publish(world.program("python", 'return ctx.spawn("job", ctx.params)'), "between")
        runs = [rt.start("job", {"depth": 2, "user": "u"}) for _ in range(2)]
        until(lambda: all(run.info().status == "completed" for run in runs))
        assert [run.result() for run in runs] == [4, 4]
        until(lambda: not world.sql("SELECT key FROM instances WHERE kind = 'queue'"))
    assert world.names() == ["in", "out"] * 8


NARROW = Limits(value_bytes=1000)
LARGE = "x" * 2000


def waits_for_a_wider_limit(handle):
    return until(lambda: any("value_bytes" in wait.detail for wait in handle.info().waiting_for))


@pytest.mark.parametrize("source", ["ctx.params", 'ctx.wait_signal("go")'])
def test_a_run_with_a_large_value_waits_for_a_worker_that_takes_it(world, language, source):
    body = f'large = {source}\nreturn ctx.call("work", {{"name": "w", "value": large}})'
    with world.client() as rt:
        given = {"params": LARGE} if source == "ctx.params" else {"signal": ("go", LARGE)}
        rt.start(world.program(language, body), id="r", **given)
    with world.open(limits=NARROW) as rt:
        waits_for_a_wider_limit(rt.get("r"))
    with world.client() as rt:
        assert rt.resume("r").result() == LARGE


def test_an_entity_with_a_large_state_drops_no_signal_under_a_narrower_limit(world):
    with world.open() as rt:
        rt.entity("Notes", "n").call("note", {"text": LARGE})
    with world.open(limits=NARROW) as rt:
        rt.entity("Notes", "n").signal("note", {"text": "small"})
        waits_for_a_wider_limit(rt.entity("Notes", "n"))
    with world.open() as rt:
        assert rt.entity("Notes", "n").call("note", {"text": "last"}) == 3


def test_a_machine_with_a_large_state_waits_for_a_worker_that_takes_it(world):
    with world.open() as rt:
        rt.start("trip", {"to": LARGE, "gate": "road"}, id="r")
        world.wait_for("travel")
    world.release("road")
    with world.open(limits=NARROW) as rt:
        waits_for_a_wider_limit(rt.get("r"))
    with world.client() as rt:
        assert rt.resume("r").result() == ["home", "road", LARGE]
