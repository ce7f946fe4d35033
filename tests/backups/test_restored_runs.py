"""What runs do in a restored store, after the store that was backed up has gone on."""

import pytest
from support.runs import until
from support.waiting import parked

import ripresa
from ripresa import Fenced, NotFound, Refused

ORDER = """
ctx.call("work", {"name": ctx.run_id + " reserved"})
ctx.wait_signal("paid")
ctx.call("work", {"name": ctx.run_id + " packed"})
return ctx.call("work.once", {"name": ctx.run_id + " shipped", "value": "shipped"})
"""


@pytest.fixture
def file(world):
    return world.folder / "shop.backup"


def restore_elsewhere(world, file, name="restored.db", **options):
    world.store = world.folder / name
    return ripresa.restore(file, world.store, **options)


def start_order(world, rt, id, language="python"):
    run = rt.start(world.program(language, ORDER), id=id)
    parked(run, "signal")
    return run


def pay(rt, id):
    rt.get(id).signal("paid")
    return rt.get(id).wait()


def keys(world, name):
    return [effect.key for effect in world.effects(name)]


def test_a_step_that_the_source_went_on_to_take_waits_for_the_operator(world, file, language):
    with world.open() as rt:
        start_order(world, rt, "early", language)
        info = rt.backup(file)
        start_order(world, rt, "late")
        assert [pay(rt, id).result for id in ("early", "late")] == ["shipped"] * 2
    assert (info.runs, info.unfinished, info.move) == (1, 1, False)

    assert restore_elsewhere(world, file) == info
    with world.open() as rt:
        error = pay(rt, "early").error
        (shipped,) = keys(world, "early shipped")
        assert error.type == "Restored" and "work.once" in error.message
        assert shipped in error.message
        assert len(keys(world, "early reserved")) == 1
        first, again = keys(world, "early packed")
        assert first == again

        with pytest.raises(NotFound):
            rt.get("late")
        start_order(world, rt, "late")
        assert pay(rt, "late").result == "shipped"
        assert len(set(keys(world, "late shipped"))) == 2

    with world.open() as rt:
        rt.get("early").retry()
        assert rt.get("early").result() == "shipped"
    assert keys(world, "early shipped") == [shipped, shipped]


@pytest.mark.parametrize(
    ("goes_on", "halts"),
    [
        ('return ctx.spawn("ship", {}, id="child")', "child"),
        ('ctx.spawn("ship", {}, id="child", detach=True)', "child"),
        ("ctx.continue_as_new(1)", "parent"),
    ],
)
def test_children_and_later_generations_wait_too(world, file, goes_on, halts):
    ship = 'return ctx.call("work.once", {"name": "shipped"})'
    parent = f'if ctx.params == 1:\n    {ship}\nctx.wait_signal("paid")\n{goes_on}'
    with world.open() as rt:
        rt.publish(world.program("python", ship), "ship")
        parked(rt.start(world.program("python", parent), id="parent"), "signal")
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open() as rt:
        rt.get("parent").signal("paid")
        (halted,) = until(lambda: rt.list(status="halted"))
        assert (halted.id, halted.error.type, world.names()) == (halts, "Restored", [])
        rt.get(halts).retry()
        assert {rt.get(id).wait().status for id in (halts, "parent")} == {"completed"}
    assert world.names() == ["shipped"]


def test_a_run_that_was_only_started_or_had_failed_waits_too(world, file):
    failing = 'ctx.call("work.once", {"name": "failed", "fails": 1})'
    with world.client() as rt:
        rt.start(world.program("python", 'ctx.call("work.once", {"name": "new"})'), id="new")
        assert rt.start(world.program("python", failing), id="failed").drive().status == "failed"
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open() as rt:
        rt.get("failed").retry()
        assert [rt.get(id).wait().error.type for id in ("new", "failed")] == ["Restored"] * 2
    assert world.names() == ["failed"]


def test_no_tick_of_a_schedule_repeats_its_step(world, file):
    with world.open() as rt:
        rt.publish(world.program("python", 'ctx.call("work.once", {"name": ctx.run_id})'), "tick")
        rt.schedule("often", "tick", "* * * * * *", overlap="allow")
        rt.backup(file)
        before = len(world.names())
        until(lambda: len(world.names()) >= before + 2)
    taken = world.names()
    restore_elsewhere(world, file)
    with world.open() as rt:
        until(lambda: len(world.names()) > len(taken))
        assert {each.id for each in until(lambda: rt.list(status="halted"))} <= set(taken)
    assert len(set(world.names())) == len(world.names())


def test_no_tick_of_a_backfill_repeats_its_step(world, file):
    body = """
        if ctx.run_id.startswith("leap@2000"):
            return ctx.wait_signal("go")
        ctx.call("work.once", {"name": ctx.run_id})"""
    with world.open() as rt:
        rt.publish(world.program("python", body), "tick")
        rt.schedule("leap", "tick", "0 0 29 2 *")
        rt.backfill_schedule("leap", "2000-01-01T00:00Z", "2009-01-01T00:00Z")
        [first] = until(lambda: rt.list(status="waiting"))
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open() as rt:
        rt.get(first.id).signal("go")
        for year in (2004, 2008):
            [info] = until(lambda year=year: rt.list(search=f"leap@{year}"))
            assert rt.get(info.id).wait().status == "halted"
            rt.get(info.id).cancel(force=True)
    assert world.names() == []


def test_a_later_start_does_not_vouch_for_a_restored_signal(world, file):
    body = """
        item = ctx.wait_signal("item")
        ctx.wait_signal("go") if item == "a" else ctx.call("work.once", {"name": item})"""
    program = world.program("python", body)
    with world.open() as rt:
        for item in "ab":
            rt.start(program, id="r", signal=("item", item), restart=True)
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open() as rt:
        run = rt.start(program, id="r", signal=("item", "c"), restart=True)
        run.signal("go")
        assert run.wait().status == "halted"
    assert world.names() == []


def test_a_hook_that_was_owed_is_called_from_the_restored_store(world, file):
    heard = []

    @world.app.on_finish
    def page(run):
        heard.append((world.store, run.result))
        if world.store == original:
            raise ConnectionError("the pager is down")

    original = world.store
    with world.open() as rt:
        rt.run(world.program("python", "return 7"))
        until(lambda: heard)
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open():
        until(lambda: (world.store, 7) in heard)


def test_attempts_that_were_under_way_count_as_cut_off(world, file):
    def call(name):
        body = f'return ctx.call("{name}", {{"name": ctx.run_id, "gate": "g", "value": 1}})'
        return world.program("python", body)

    with world.open() as rt:
        rt.start(call("work"), id="repeats")
        rt.start(call("work.once"), id="once")
        rt.start(call("work"), id="transient", profile="transient")
        until(lambda: len(world.names()) == 3)
        rt.backup(file)
    world.release("g")
    restore_elsewhere(world, file)
    with world.open() as rt:
        assert rt.get("repeats").result() == 1
        errors = [rt.get(id).wait().error.type for id in ("once", "transient")]
    assert errors == ["OutcomeUnknown", "Interrupted"]
    assert [len(world.effects(id)) for id in ("repeats", "once", "transient")] == [2, 1, 1]


def test_a_move_closes_the_source_and_halts_nothing(world, file):
    source = world.store
    with world.open() as rt:
        start_order(world, rt, "order")
    host = world.host(world.program("python", 'ctx.call("work", {"name": "up"})'))
    world.wait_for("up")
    with pytest.raises(Refused, match="live workers"):
        ripresa.backup(file, source, move=True)
    assert not file.exists()
    host.kill()

    assert ripresa.backup(file, source, move=True).move
    with pytest.raises(Fenced, match=r"has been moved.*ripresa reopen"), world.client():
        pass
    restore_elsewhere(world, file, move=True)
    with world.open() as rt:
        assert pay(rt, "order").result == "shipped"

    # The copy has gone on, so neither the file nor the source may ship the order again.
    restore_elsewhere(world, file, "again.db")
    ripresa.reopen(source)
    for store in (world.store, source):
        world.store = store
        with world.open() as rt:
            assert pay(rt, "order").error.type == "Restored"
    assert len(world.effects("order shipped")) == 1
    with pytest.raises(Refused, match="has not been moved"):
        ripresa.reopen(source)


def test_doubt_survives_a_move_and_comes_back_with_each_restore(world, file):
    with world.open() as rt:
        start_order(world, rt, "first")
        rt.backup(file)
    restore_elsewhere(world, file)
    with world.open() as rt:
        start_order(world, rt, "second")
    ripresa.backup(moved := world.folder / "moved.backup", world.store, move=True)
    for move, second in [(True, "completed"), (False, "halted")]:
        restore_elsewhere(world, moved, f"{move}.db", move=move)
        with world.open() as rt:
            assert [pay(rt, id).status for id in ("first", "second")] == ["halted", second]


def test_a_worker_that_came_up_during_the_restore_knows_of_it(world, file, monkeypatch):
    with world.client() as rt:
        rt.start(world.program("python", 'ctx.call("work.once", {"name": "once"})'), id="run")
        rt.backup(file)
    world.store = world.folder / "restored.db"

    async def none_yet(store, now):
        return []

    monkeypatch.setattr("ripresa.store.sqlite.SqliteStore.live_workers", none_yet)
    with world.open() as rt:
        ripresa.restore(file, world.store)
        assert rt.get("run").wait().error.type == "Restored"
