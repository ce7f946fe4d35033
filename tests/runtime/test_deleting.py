"""Deletions that race with other work, and what a round of retention costs."""

import asyncio
from base64 import b64encode

import pytest
from support.runs import until
from support.stateful import StatefulWorld, waits_for

from ripresa import App, Refused, Runtime, open_project
from ripresa.protocol.messages import Erase, Operate, encode_message
from ripresa.runtime import pruning
from ripresa.runtime.entities import erase_entity
from ripresa.runtime.retention import Chore


@pytest.fixture
def world(tmp_path):
    return StatefulWorld(tmp_path)


def before_the_first_deletion(monkeypatch, act):
    erase, acts = pruning.erase, [act]

    async def late(*arguments):
        if acts:
            await asyncio.to_thread(acts.pop())
        return await erase(*arguments)

    monkeypatch.setattr(pruning, "erase", late)


def test_a_run_that_takes_the_id_meanwhile_stays(world, monkeypatch):
    program = world.program("python", "return ctx.params")
    with world.open() as rt:
        rt.run(program, 1, id="a")
        before_the_first_deletion(
            monkeypatch, lambda: rt.start(program, 2, id="a", restart=True).result()
        )
        with pytest.raises(Refused, match="has changed meanwhile"):
            rt.get("a").delete()
        assert rt.get("a").result() == 2


def test_a_run_that_is_retried_meanwhile_keeps_a_stranger_that_it_joins(world, monkeypatch):
    body = 'ctx.call("trip", {"to": "Rome"})\nctx.wait_signal("go")\nreturn ctx.join(ctx.params)'
    with world.open() as rt:
        rt.run(world.program("python", "return 7"), id="stranger")
        world.release("storm")
        run = rt.start(world.program("python", body), "stranger")
        assert run.wait().status == "failed"
        world.reset()
        before_the_first_deletion(monkeypatch, lambda: (run.retry(), waits_for(run, "signal")))
        assert rt.prune(0) == 0
        run.signal("go")
        assert run.result() == 7


def test_the_finished_runs_that_stay_are_not_read(world):
    program = world.program("python", "return 1")
    with world.open() as rt:
        worker = rt._target.worker
        rt.run(program, id="old")
        cutoff = worker.clock()
        rt.run(program, id="new")
        search, seen = worker.store.search, []

        async def noting(query, now):
            found = await search(query, now)
            seen.extend(each.key for each in found if query.kind == "run")
            return found

        worker.store.search = noting
        rt._wait(lambda: pruning.Pruning(worker).erase_due({"completed": cutoff}))
        assert seen == ["run/old"]
        assert [each.id for each in rt.list()] == ["new"]


def test_of_several_workers_one_does_a_round(world):
    rounds = []

    async def work():
        rounds.append(1)

    async def main():
        async with world.open() as one, world.open() as other:
            chores = [Chore(rt.worker, "chore", 3600.0, work) for rt in (one, other)]
            for _ in range(2):
                await asyncio.gather(*(chore.take_turn() for chore in chores))
            assert len(rounds) == 1
            await Chore(one.worker, "chore", 60.0, work).take_turn()  # The setting has changed.
            assert len(rounds) == 2

    asyncio.run(main())


def test_an_entity_that_is_used_after_the_search_does_not_expire(world):
    with world.open() as rt:
        worker, account = rt._target.worker, rt.entity("Account", "a")
        account.call("add", {"cents": 1})
        expiry = Erase(idle_since=worker.clock())
        account.call("get")
        with pytest.raises(Refused, match="it has been used"):
            rt._wait(lambda: erase_entity(worker, "entity/Account/a", expiry))
        assert account.state() == {"balance": 1}


def test_an_operation_that_is_still_in_the_inbox_counts_as_queued(world):
    with world.client() as rt:
        account, store = rt.entity("Account", "a"), rt._target.worker.store
        account.delete()
        message = encode_message(Operate("op", "add", '{"cents": 1}'))
        rt._wait(lambda: store.post("entity/Account/a", [message]))
        with pytest.raises(Refused, match="queued"):
            account.delete()


def test_an_operation_right_behind_a_deletion_finds_the_defaults(world):
    async def main():
        async with world.open() as rt:
            notes = rt.entity("Notes", "n")
            await notes.call("note", {"text": "a secret"})
            return await asyncio.gather(notes.delete(), notes.call("note", {"text": "b"}))

    assert asyncio.run(main()) == [None, 1]
    assert not any(b"a secret" in entry for (entry,) in world.sql("SELECT entry FROM log"))


def test_retention_works_on_an_encrypted_store(world, monkeypatch):
    monkeypatch.setenv("RIPRESA_KEYS", b64encode(bytes(range(32))).decode())
    with world.open(retention="1s") as rt:
        rt.start(world.program("python", "return 1"), labels={"tenant": "a"})
        until(lambda: not rt.list())


def test_a_worker_of_a_project_follows_its_retention(tmp_path, world):
    (tmp_path / "ripresa.toml").write_text('retention = "1s"')
    with open_project(tmp_path) as rt:
        rt.start(world.program("python", "return 1"))
        until(lambda: not rt.list())


@pytest.mark.parametrize("age", [0, True, "soon", -1])
def test_a_bad_age_is_refused_at_once(age):
    with pytest.raises(Refused, match="retention"):
        Runtime(retention=age)
    with pytest.raises(Refused, match="expires"):
        App().entity(expires=age)
