"""Listing the workers of a store, and narrowing what one offers."""

import pytest
from pydantic import BaseModel
from support.runs import until

from ripresa import App, Done, Refused, Runtime
from ripresa.protocol.workers import WorkerOffers
from ripresa.runtime import workers
from ripresa.store.sqlite import SqliteStore


def shop(ran, name="", note_type=str):
    app = App()

    class Order(BaseModel):
        note: note_type

    @app.capability("orders.place")
    def place(order: Order): ...

    @app.capability("mail.send")
    def send():
        ran.append(("send", name))

    @app.entity
    class Stock:
        def take(self):
            ran.append(("take", name))

    @app.machine("pack", phases=["box"])
    class Pack:
        def box(self):
            ran.append(("box", name))
            return Done(None)

    return app


def test_workers_show_their_offers_and_tell_deploys_apart(world):
    world.require_sqlite()
    with (
        Runtime(shop([]), world.store),
        Runtime(shop([]), world.store, only=["mail.*", "pack"]),
        Runtime(shop([], note_type=int), world.store, only="Stock"),
        world.client() as web,
    ):
        whole, part, newer = web.workers()
    assert whole.offers == WorkerOffers(("mail.send", "orders.place"), ("Stock",), ("pack",))
    assert (part.only, part.offers) == (
        ("mail.*", "pack"),
        WorkerOffers(capabilities=("mail.send",), machines=("pack",)),
    )
    assert newer.offers == WorkerOffers(entities=("Stock",))
    assert whole.app_version == part.app_version != newer.app_version


def test_load_is_published_only_when_it_changes(world, monkeypatch):
    world.require_sqlite()
    checks, writes, load, commit = [], [], workers._load, SqliteStore.commit

    def counted_load(worker):
        checks.append(worker)
        return load(worker)

    async def counted_commit(store, commits):
        writes.extend(commits)
        return await commit(store, commits)

    monkeypatch.setattr(workers, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(workers, "_load", counted_load)
    monkeypatch.setattr(SqliteStore, "commit", counted_commit)
    with world.open() as rt:
        until(lambda: len(checks) > 10)
        assert len(writes) == 2  # One at the start, and one with the versions.
        rt.start(world.program("python", 'ctx.call("work", {"name": "a", "gate": "g"})'))
        until(lambda: (each := rt.workers()[0].load).steps == each.instances == 1)
        world.release("g")
        until(lambda: rt.workers()[0].load.steps == 0)


def test_a_killed_worker_is_not_listed_and_leaves_nothing(world):
    world.require_sqlite()
    with world.client() as rt:
        host = world.host()
        assert [each.pid for each in until(rt.workers)] == [host.pid]
        host.kill()
        assert rt.workers() == []
    with world.client():
        assert world.sql("SELECT key FROM inbox") == []


def test_a_pattern_that_matches_nothing_is_refused(world):
    with pytest.raises(Refused, match=r"'mial.send' matches no .* did you mean `mail.send`"):
        Runtime(shop([]), world.store, only=["pack", "mial.send"])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("ctx.call(ctx.params[0])", "send"),
        ("ctx.call(ctx.params[1])", "box"),
        ('ctx.call_entity("Stock", 1, "take")', "take"),
    ],
)
def test_what_is_left_out_waits_for_another_worker(world, step, expected):
    world.require_sqlite()
    ran, program = [], world.program("python", step, top='CAPABILITIES = ["*"]')

    earlier = App()  # The run starts with an app that lacks the capability and the machine.
    earlier.entity(shop(ran).entities["Stock"].kind)

    def is_stranded(rt):
        waiters = [*rt.list(), *rt.entities()]
        assert rt.get("r").info().status != "failed"
        return any(w.kind == "worker" and w.detail for each in waiters for w in each.waiting_for)

    with Runtime(shop(ran, "narrow"), world.store, only="orders.*") as rt:
        with Runtime(earlier, world.store, serve=False) as web:
            web.start(program, ["mail.send", "pack"], id="r")
        until(lambda: is_stranded(rt))
        with Runtime(shop(ran, "whole"), world.store):
            rt.get("r").result()
    assert ran == [(expected, "whole")]
