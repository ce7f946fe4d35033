"""An async step that blocks the event loop, and what outlives it."""

import asyncio
import sqlite3
import sys
import threading
import time
from contextlib import closing

import pytest
from support.runs import until

from ripresa import App, Runtime, StepContext
from ripresa.store.locations import open_store
from ripresa.store.sqlite.store import SqliteStore
from ripresa.worker.app_loop import AppLoop, BlockedTime


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def call(world, name):
    return world.program("python", f'return ctx.call("{name}")')


@pytest.mark.parametrize("in_own_task", [False, True])
def test_the_culprit_is_named_and_times_out_and_no_other_does(world, caplog, gate, in_own_task):
    app, began, blocked = App(), threading.Event(), asyncio.Event()

    async def draw():
        blocked.set()
        gate.wait(60)

    @app.capability(timeout=0.2)
    async def render():
        await (asyncio.create_task(draw()) if in_own_task else draw())

    @app.capability(timeout=5)
    async def lookup():
        began.set()
        await blocked.wait()
        await asyncio.sleep(0.01)
        return "found"

    with Runtime(app, world.store) as rt:
        innocent = rt.start(call(world, "lookup"))
        assert began.wait(60)
        past_the_timeout = time.monotonic() + 5
        # The call to start it may itself be held up, so it gets a thread.
        starting = threading.Thread(target=lambda: rt.start(call(world, "render"), id="hog"))
        starting.start()
        until(lambda: "render of run/hog has blocked the event loop" in caplog.text)
        assert f"{__file__}:{draw.__code__.co_firstlineno + 2} in draw" in caplog.text
        until(lambda: time.monotonic() > past_the_timeout)
        gate.set()
        starting.join()
        assert rt.get("hog").wait().error.type == "TimeoutError"
        assert innocent.result() == "found"


def test_timers_and_blocking_steps_go_on_and_coroutines_stay_on_the_apps_loop(world, gate):
    if str(world.store).startswith("s3://"):
        pytest.skip("an s3:// store takes one worker")
    app, blocking, loops = App(), threading.Event(), []

    @app.capability
    async def hog():
        loops.append(asyncio.get_running_loop())
        blocking.set()
        return gate.wait(60)

    @app.capability
    async def coroutine():
        loops.append(asyncio.get_running_loop())

    @app.capability
    def wrapped():
        gate.set()
        return coroutine()

    body = 'ctx.sleep(0.01)\nctx.call("wrapped")\nctx.call("coroutine")'
    with Runtime(app, world.store), Runtime(app, world.store, serve=False) as web:
        hogging = web.start(call(world, "hog"))
        assert blocking.wait(60)
        other = web.start(world.program("python", body))
        assert hogging.result() is True  # only the other run opens the gate
        assert other.wait().status == "completed"
    assert len(loops) == 3 and len(set(loops)) == 1


def hogging_app(gate):
    """An app whose `hog` blocks the loop until the gate opens, and an event for when it does."""
    app, blocking = App(), threading.Event()

    @app.capability
    async def hog():
        blocking.set()
        return gate.wait(60)

    return app, blocking


def test_the_standby_finds_a_relative_store_after_a_change_of_folder(world, gate, monkeypatch):
    world.require_sqlite()
    app, blocking = hogging_app(gate)
    app.capability("open")(lambda: gate.set())
    (elsewhere := world.folder / "elsewhere").mkdir()
    monkeypatch.chdir(world.folder)
    with Runtime(app, world.store.name), Runtime(app, world.store, serve=False) as web:
        monkeypatch.chdir(elsewhere)
        hogging = web.start(call(world, "hog"))
        assert blocking.wait(60)
        web.start(call(world, "open"))
        assert hogging.result() is True
    assert not list(elsewhere.iterdir())


def test_a_coroutine_from_the_standby_is_not_charged_for_the_block(world, gate):
    if str(world.store).startswith("s3://"):
        pytest.skip("an s3:// store takes one worker")
    (app, blocking), calls = hogging_app(gate), []

    async def paid():
        return "paid"

    @app.capability(timeout=3, at_most_once=True)
    def pay():
        calls.append(time.monotonic())
        return paid()

    with Runtime(app, world.store), Runtime(app, world.store, serve=False) as web:
        web.start(call(world, "hog"))
        assert blocking.wait(60)
        paying = web.start(call(world, "pay"))
        until(lambda: calls and time.monotonic() > calls[0] + 3.2)
        gate.set()
        assert (paying.result(), len(calls)) == ("paid", 1)


def test_the_standby_repeats_no_step_that_either_worker_has_begun(world, gate):
    app, blocking = hogging_app(gate)
    world.app.handlers["hog"] = app.handlers["hog"]

    def once(name, gate):
        arguments = f'{{"name": "{name}", "gate": "{gate}"}}'
        return world.program("python", f'return ctx.call("work.once", {arguments})')

    with world.open(), world.client() as web:
        before = web.start(once("before", "early"))
        world.wait_for("before")
        hogging = web.start(call(world, "hog"))
        assert blocking.wait(60)
        world.release("early")  # Its result cannot be committed until the loop is free.
        during = web.start(once("during", "late"))
        world.wait_for("during")
        gate.set()
        assert hogging.result() is True
        world.release("late")
        assert (before.result(), during.result()) == (None, None)
    assert world.names() == ["before", "during"]


def test_a_coroutine_on_the_apps_loop_cannot_end_it_and_is_waited_for_when_cancelled():
    began, events = threading.Event(), []

    async def exits():
        sys.exit(3)

    async def slow_to_stop():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            events.append("cleaned up")

    async def standby(app_loop):
        with pytest.raises(SystemExit):
            await app_loop.run(exits())
        task = asyncio.create_task(app_loop.run(slow_to_stop()))
        await asyncio.to_thread(began.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        events.append("returned")

    async def main():
        app_loop = AppLoop(asyncio.get_running_loop(), BlockedTime())
        await asyncio.to_thread(asyncio.run, standby(app_loop))

    asyncio.run(main())
    assert events == ["cleaned up", "returned"]


def test_a_step_that_never_awaits_is_stopped_by_its_timeout(world, gate):
    app = App()

    @app.capability(timeout=0.2)
    async def poll():
        while not gate.is_set():
            time.sleep(0.01)

    @app.capability(timeout=0.2)
    async def polite(step: StepContext):
        assert step.cancellation.wait(60)

    with Runtime(app, world.store) as rt:
        for name in ("poll", "polite"):
            assert rt.start(call(world, name)).wait().error.type == "TimeoutError"


def test_the_lease_is_kept_until_the_worker_counts_as_wedged(world, monkeypatch, caplog, gate):
    if str(world.store).startswith("s3://"):
        pytest.skip("it needs a second connection, and an s3:// store takes one")
    monkeypatch.setattr("ripresa.worker.watchdog._RENEW_SECONDS", 1.0)
    app, blocking = App(), threading.Event()

    @app.capability
    async def export():
        blocking.set()
        gate.wait(120)

    async def outlives_its_last_own_renewal(worker):
        store = await open_store(str(world.store))
        try:
            await store.renew("other", store.now())
            lapsed_at = store.now() + 30.5
            async with asyncio.timeout(90):
                while worker not in await store.live_workers(lapsed_at):
                    await asyncio.sleep(0.1)
        finally:
            await store.close()

    opened = Runtime(app, world.store)
    with opened as rt:
        starting = threading.Thread(target=lambda: rt.start(call(world, "export"), id="r"))
        starting.start()
        assert blocking.wait(60)
        asyncio.run(outlives_its_last_own_renewal(opened.worker.id))
        monkeypatch.setattr("ripresa.worker.watchdog.WEDGED_SECONDS", 0)
        until(lambda: "gives up its lease" in caplog.text)
        gate.set()
        starting.join()
        assert rt.get("r").wait().status == "completed"


def test_a_blocked_loop_does_not_keep_the_write_lock_of_sqlite(tmp_path):
    async def main():
        store = SqliteStore(tmp_path / "state.db")
        with closing(sqlite3.connect(store.path, timeout=60, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            posting = asyncio.create_task(store.post("run/r", [b"message"]))
            await asyncio.sleep(0)
            # From here the loop is blocked, while the store's thread waits for the lock.
            other.execute("COMMIT")
            store._transactions._thread.submit(int).result(60)
            other.execute("BEGIN IMMEDIATE")
            other.execute("COMMIT")
        await posting
        assert [data for _, data in (await store.inbox("run/r")).rows] == [b"message"]
        await store.close()

    asyncio.run(main())
