"""Retention, and deleting runs and entities. Every case runs unchanged on every back end."""

import pytest
from support.runs import until
from support.stateful import StatefulWorld, waits_for

from ripresa import NotFound, Policy, Refused
from ripresa.store.contract import Query

BUDGET = Policy(max_steps=100)  # It makes a tree outlast its runs.
WAIT = 'ctx.wait_signal("go")'


@pytest.fixture
def world(back_end, tmp_path):
    return StatefulWorld(tmp_path).on(back_end)


def ids(rt):
    return {each.id for each in rt.list()}


def stored(rt, kind):
    worker = rt._target.worker
    return rt._wait(lambda: worker.store.search(Query(kind=kind), worker.clock()))


def test_workers_delete_by_age_and_status_and_spare_what_is_needed(world):
    @world.app.entity(expires="1s")
    class Cart:
        items: int = 0

        def add(self) -> int:
            self.items += 1
            return self.items

    with world.open(retention={"completed": "1s", "failed": "1d"}) as rt:
        rt.publish(world.program("python", "return 7"), "seven")
        body = f'id = ctx.spawn("seven", id="child", detach=True)\n{WAIT}\nctx.join(id)'
        body += '\nctx.call("work", {"name": "joined"})'
        parent = rt.start(world.program("python", body), id="parent", policy=BUDGET)
        waits_for(parent, "signal")
        until(lambda: rt.list(status="completed"))
        rt.start(world.program("python", "return 1 / 0"), id="failed").wait()
        rt.start(world.program("python", WAIT), id="cancelled").cancel()
        rt.start("seven", id="done", labels={"tenant": "a"})
        rt.entity("Account", "kept").call("add", {"cents": 1})
        assert rt.entity(Cart, "idle").call("add") == 1

        until(lambda: "done" not in ids(rt) and not rt.entities("Cart"))
        assert ids(rt) == {"parent", "child", "failed", "cancelled"}
        assert rt.list(labels={"tenant": "a"}) == []
        assert rt.entity("Account", "kept").state() == {"balance": 1}
        assert rt.entity(Cart, "idle").call("add") == 1

        parent.signal("go")
        until(lambda: ids(rt) == {"failed", "cancelled"} and not stored(rt, "tree"))
        assert world.names() == ["joined"]


def test_a_run_goes_with_the_children_that_only_it_needs(world):
    with world.open() as rt:
        rt.publish(world.program("python", "return 7"), "seven")
        body = """
            ctx.spawn("seven", id="own")
            ctx.spawn("seven", id="shared")
            ctx.spawn("seven", id="detached", detach=True)
            ctx.call("trip", {"to": "Rome"})
            ctx.wait_signal("go")"""
        parent = rt.start(world.program("python", body), id="parent", policy=BUDGET)
        waits_for(parent, "signal")
        with pytest.raises(Refused, match="run parent cannot be deleted: it is waiting"):
            parent.delete()
        with pytest.raises(Refused, match="run own cannot be deleted: run parent may still need"):
            rt.get("own").delete()
        joiner = world.program("python", f"{WAIT}\nreturn ctx.join(ctx.params)")
        stranger = rt.start(joiner, "shared", id="stranger")
        parent.signal("go")
        parent.result()
        until(lambda: [tree.head.status for tree in stored(rt, "tree")] == ["completed"])

        assert parent.delete() == 3
        assert (ids(rt), stored(rt, "tree")) == ({"shared", "detached", "stranger"}, [])
        with pytest.raises(NotFound):
            parent.delete()
        stranger.signal("go")
        assert stranger.result() == 7


def test_an_entity_is_deleted_only_while_it_is_idle(world):
    with world.open() as rt:
        notes = rt.entity("Notes", "n")
        notes.signal("note", {"text": "a", "gate": "a"}, id="first")
        with pytest.raises(Refused, match="Notes n cannot be deleted: it has operations"):
            notes.delete()
        world.release("a")
        body = f'ctx.lock([["Notes", "n"]], lambda: {WAIT})'
        holder = rt.start(world.program("python", body))
        waits_for(holder, "signal")
        with pytest.raises(Refused, match="a run has locked it"):
            notes.delete()
        assert notes.state() == {"notes": ["a"]}
        holder.signal("go")
        holder.result()

        notes.delete()
        assert (notes.info(), notes.state(), rt.entities()) == (None, {"notes": []}, [])
        notes.delete()
        assert notes.call("note", {"text": "b"}, id="first") == 1
