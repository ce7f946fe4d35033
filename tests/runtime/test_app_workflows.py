"""Workflows of the app: their names, the ways to start them, and their versions across deploys."""

import asyncio
import importlib
import sys
from contextlib import AsyncExitStack
from itertools import count

import pytest
from support.serving import program, serving

from ripresa import (
    App,
    Done,
    InvalidProgram,
    NotFound,
    Policy,
    Refused,
    Runtime,
    connect,
    source_from_text,
)
from ripresa.app.workflows import extracted
from ripresa.runtime import deploying, leftovers
from ripresa.testing import Kit

pytestmark = pytest.mark.anyio

SHOP = """
from ripresa import App, Policy

app = App()

@app.capability
def double(n: int) -> int:
    return 2 * n

@app.workflow
def ship(ctx):
    return "ship {ship}"

@app.workflow
def checkout(ctx):
    if ctx.params.get("wait"):
        ctx.wait_signal("go")
    if ctx.params.get("again"):
        ctx.continue_as_new({{}}, version="latest")
    return ["checkout {checkout}", ctx.spawn("ship")]

@app.workflow(name="shop.double", concurrency=3, policy=Policy(max_steps=1))
def doubling(ctx):
    return [ctx.call("double", {{"n": n}}) for n in ctx.params["numbers"]]

{more}
"""
_numbers = count()


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Imports one release of the shop, as each process of a deployment would."""
    monkeypatch.setattr(deploying, "_CHECK_SECONDS", 0.02)

    def release(checkout=1, ship=1, more=""):
        folder = tmp_path / f"release{next(_numbers)}"
        folder.mkdir()
        (folder / "a_shop.py").write_text(SHOP.format(checkout=checkout, ship=ship, more=more))
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("a_shop", None)
        module = importlib.import_module("a_shop")
        # Extraction looks modules up by name, so it is done before the next release takes this one.
        for name in module.app.workflows:
            extracted(module.app, name)
        return module

    yield release
    sys.modules.pop("a_shop", None)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "ripresa.db"


async def newest(store, name="checkout"):
    """What a process without the app gets."""
    async with Runtime(store=store, serve=False) as stranger:
        return (await stranger.compile(name)).hash


async def becomes_newest(store, runtime):
    own = (await runtime.compile("checkout")).hash
    async with asyncio.timeout(30):
        while await newest(store) != own:
            await asyncio.sleep(0.02)


def test_a_name_that_is_taken_is_refused(shop):
    app = shop().app

    def ship(ctx):
        pass

    class Machine:
        def only(self):
            return Done(1)

    with pytest.raises(Refused, match=r"registered twice, at .*a_shop.py:10 and at .*test_app_"):
        app.workflow(ship)
    with pytest.raises(Refused, match="'ship' is the name of a workflow"):
        app.machine("ship", phases=["only"])(Machine)
    app.machine("packer", phases=["only"])(Machine)
    with pytest.raises(Refused, match="'packer' is the name of a machine"):
        app.workflow("packer")(ship)
    with pytest.raises(Refused, match="@ is for versions"):
        app.workflow(name="ship@2")(ship)
    with pytest.raises(Refused, match="a workflow is a function"):
        App().workflow(Machine)


def test_a_direct_call_says_how_to_run_it(shop):
    with pytest.raises(Refused, match=r"cannot be called directly: use `rt.run\(checkout"):
        shop().checkout({})


def test_it_runs_by_function_and_by_name_under_its_options(shop, store):
    one = shop()
    with Runtime(one.app, store, serve=False) as rt:
        assert rt.run(one.checkout) == rt.run("checkout") == ["checkout 1", "ship 1"]
        assert rt.run(one.doubling, {"numbers": [4]}, id="d") == [8]
        assert rt.get("d").info().workflow == "shop.double"
        assert "Budget" in str(rt.start("shop.double", {"numbers": [1, 2]}).drive().error)
        with pytest.raises(InvalidProgram, match="double"):
            rt.run(one.doubling, policy=Policy(deny={"capabilities": ["double"]}))
        with pytest.raises(Refused, match="no workflow of an app"):
            rt.run(one.double)
        with pytest.raises(Refused, match="another function as its workflow 'ship'"):
            rt.run(shop(ship=2).ship)
    assert one.app.admissions["shop.double"].quota.concurrency == 3


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", 'def run(ctx):\n    return ctx.spawn("checkout")'),
        ("javascript", 'function run(ctx) { return ctx.spawn("checkout"); }'),
    ],
)
def test_any_program_can_spawn_it(shop, language, text):
    with Kit(shop().app) as kit:
        assert kit.run(source_from_text(text, language)).result == ["checkout 1", "ship 1"]


def test_the_kit_crashes_it_with_fakes_by_function(shop):
    one = shop()
    with Kit(one.app) as kit:
        kit.fake(one.double, 7)
        report = kit.crash_test(one.doubling, {"numbers": [1]})
    assert (report.outcome.result, report.repeated) == ([7], {"double"})


BROKEN = "@app.workflow\ndef broken(ctx):\n    return open('notes.txt')"


async def test_a_broken_workflow_is_refused_as_the_runtime_opens(shop, store):
    broken = shop(more=BROKEN)
    with pytest.raises(InvalidProgram, match=r"a_shop.py:28:"):
        async with Runtime(broken.app, store):
            pass
    assert not store.exists()
    assert [each.line for each in await Runtime(broken.app).check(broken.broken)] == [28]


async def test_a_run_keeps_its_code_and_the_child_that_it_was_built_with(shop, store):
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(one.app, store) as rt:
        await (await rt.start(one.checkout, {"wait": True}, id="old")).drive()
    async with Runtime(two.app, store) as rt:
        assert await rt.run(two.checkout) == ["checkout 2", "ship 2"]
        run = await rt.start(two.checkout, {"wait": True}, id="old")
        with pytest.raises(Refused, match="other params"):
            await rt.start(two.checkout, id="old")
        await run.signal("go")
        assert await run.result() == ["checkout 1", "ship 1"]
        assert [each.version for each in await rt.workflows("checkout")] == [1, 2]
        assert await rt.run("checkout@1") == ["checkout 1", "ship 1"]


TYPED = """
from pydantic import BaseModel

class Parcel(BaseModel):
    {field}: int

@app.workflow
def weigh(ctx, parcel: Parcel) -> Parcel:
    return Parcel({field}=parcel.{field} + 1)

@app.workflow
def send(ctx) -> int:
    ctx.wait_signal("go")
    return ctx.spawn(weigh, Parcel({field}=1)).{field}
"""


async def test_a_child_fits_the_models_of_its_parent(shop, store):
    one, two = shop(more=TYPED.format(field="grams")), shop(more=TYPED.format(field="ounces"))
    async with Runtime(one.app, store) as rt:
        await rt.start(one.send, id="old")
    async with Runtime(two.app, store) as rt:
        for run in await rt.get("old"), await rt.start(two.send):
            await run.signal("go")
            assert await run.result() == 2


async def test_pruning_keeps_a_child_that_never_was_a_version(shop, store, monkeypatch):
    monkeypatch.setattr(leftovers, "SPARED_SECONDS", -60)
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(one.app, store) as worker:
        async with Runtime(two.app, store, serve=False) as web:
            run = await worker.get((await web.start(two.checkout, {"wait": True})).id)
        await worker.prune(0)
        await run.signal("go")
        assert await run.result() == ["checkout 2", "ship 2"]


async def test_an_unchanged_parent_gets_the_newer_child(shop, store):
    one, two = shop(), shop(ship=2)
    async with Runtime(one.app, store) as rt:
        run = await rt.start(one.checkout, {"wait": True})
    async with Runtime(two.app, store) as rt:
        run = await rt.get(run.id)
        await run.signal("go")
        assert await run.result() == ["checkout 1", "ship 2"]


async def test_a_run_continues_as_the_latest_or_is_upgraded(shop, store):
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(one.app, store) as rt:
        await (await rt.start(one.checkout, {"wait": True, "again": True}, id="a")).drive()
        await (await rt.start(one.checkout, {"wait": True}, id="b")).drive()
    async with Runtime(two.app, store) as rt:
        continued, upgraded = await rt.get("a"), await rt.get("b")
        assert (await upgraded.replay(two.checkout)).matches
        await upgraded.upgrade(two.checkout)
        for run in continued, upgraded:
            await run.signal("go")
            assert await run.result() == ["checkout 2", "ship 2"]


async def test_an_old_worker_changes_nothing_until_it_is_a_rollback(shop, store):
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(one.app, store):
        first = await newest(store)
    async with AsyncExitStack() as new_workers:
        await new_workers.enter_async_context(Runtime(two.app, store))
        second = await newest(store)
        async with Runtime(one.app, store) as old:
            assert await newest(store) == second != first
            assert await old.run("checkout") == ["checkout 1", "ship 1"]

            await new_workers.aclose()
            await becomes_newest(store, old)
            async with Runtime(two.app, store):
                assert await newest(store) == second


async def test_a_web_process_starts_its_own_code_and_leaves_the_newest_alone(shop, store):
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(one.app, store) as worker, Runtime(two.app, store, serve=False) as web:
        run = await web.start(two.checkout)
        assert await run.result() == ["checkout 2", "ship 2"]
        assert await newest(store) == (await worker.compile("checkout")).hash
        async with Runtime(store=store, serve=False) as stranger:
            assert await (await stranger.start(two.checkout)).result() == ["checkout 1", "ship 1"]


async def test_a_schedule_starts_the_newest(shop, store):
    one, two = shop(), shop(checkout=2, ship=2)
    async with Runtime(two.app, store) as worker, Runtime(one.app, store, serve=False) as web:
        await web.schedule("often", one.checkout, "* * * * * *")
        async with asyncio.timeout(30):
            while not (runs := await worker.list(workflow="checkout")):
                await asyncio.sleep(0.05)
        assert await (await worker.get(runs[0].id)).result() == ["checkout 2", "ship 2"]


async def test_it_replaces_a_published_program_and_keeps_the_name(shop, store, caplog):
    file = source_from_text("def run(ctx):\n    return 'a file'", "python", "ship.py")
    async with Runtime(store=store, serve=False) as operator:
        await operator.publish(file)
        async with Runtime(shop().app, store) as worker:
            assert "ship replaces the one that the operator published" in caplog.text
            assert await (await operator.start("ship")).result() == "ship 1"
            for client in operator, worker:
                with pytest.raises(Refused, match="'ship' is a workflow of the app"):
                    await client.publish(file)
        with pytest.raises(NotFound):
            await operator.start("shipp")


def test_a_server_runs_it_within_the_rights_of_the_token(shop, tmp_path):
    one = shop()
    with serving(tmp_path, one.app) as served:
        with connect(served.url, served.token) as remote:
            assert remote.run(one.checkout) == ["checkout 1", "ship 1"]
            assert remote.check(one.doubling) == []
        api = served.client(served.mint("run", "read", "publish"))
        shown = api.get("/v1/workflows/ship/program").json()["source"]
        assert shown["function"] == "ship" and "2 * n" not in str(shown)

        def start(client, given):
            return client.post("/v1/runs", json={"program": given, "wait": 20})

        assert start(api, "ship").json()["result"] == "ship 1"
        assert "cannot have `function`" in start(api, shown).text
        named_alike = program("return 1", name="ship")
        assert start(api, named_alike).status_code == 403
        assert api.post("/v1/workflows", json={"program": named_alike}).status_code == 403
        assert "policy" in start(api, program('return ctx.spawn("ship")')).text
        narrow = served.client(served.mint("run", policy=Policy(deny={"workflows": ["ship"]})))
        assert start(narrow, "ship").status_code == 403
