"""Forking a run, on every back end. `tests/runtime/test_forks.py` has the finer rules."""

import pytest
from support.keys import NEW
from support.stateful import StatefulWorld, waits_for

from ripresa import NotFound, Refused

THREE = """
    seen = [ctx.run_id, ctx.uuid(), ctx.random(), ctx.now()]
    first = await ctx.call("work", {"name": "a", "value": seen})
    second = await ctx.call("work", {"name": "b", "value": [ctx.uuid(), ctx.now()]})
    third = await ctx.call("work", {"name": "c", "value": [ctx.run_id, ctx.uuid(), ctx.random()]})
    return [seen, first, second, third]"""


@pytest.fixture(scope="module")
def _opened(back_end, tmp_path_factory):
    world = StatefulWorld(tmp_path_factory.mktemp("forks")).on(back_end)
    with world.open() as runtime:
        yield world, runtime


@pytest.fixture
def world(_opened):
    _opened[0].reset()
    return _opened[0]


@pytest.fixture
def rt(_opened):
    return _opened[1]


def test_a_fork_replays_what_came_before_and_draws_afresh_after(rt, world, language, style):
    original = rt.start(world.program(language, THREE, style=style), labels={"shop": "a"})
    *before, last = original.result()
    report = original.report()
    fork = original.fork(2)
    *copied, own = fork.result()
    assert copied == before
    assert own[0] == fork.id != original.id and own[1] != last[1] and own[2] != last[2]
    assert world.names() == list("abcc")
    assert len({effect.key for effect in world.effects()}) == 4
    assert rt.get(original.id).report() == report
    history, info = fork.report().history, fork.info()
    assert [step.copied for step in history.steps] == [True, True, False]
    assert (history.forked_from.run, history.forked_from.step) == (original.id, 2)
    assert info.options.labels == {"shop": "a"} and info.created_at >= report.info.updated_at


def test_a_fork_of_a_waiting_run_outlives_it_and_attaches_by_id(rt, world):
    body = """
        first = ctx.call("work", {"name": "a", "value": ctx.uuid()})
        return [first, ctx.wait_signal("go")]"""
    original = rt.start(world.program("python", body), id="waiting")
    waits_for(original, "signal")
    key = original.report().history.steps[1].key
    fork = original.fork(key, id="other")
    assert original.fork(1, id="other").info().created_at == fork.info().created_at
    with pytest.raises(Refused, match="run other exists, and is not this fork"):
        original.fork(0, id="other")
    original.signal("go", 1)
    drawn, _ = original.result()
    rt.prune(0)
    with pytest.raises(NotFound):
        original.info()
    assert original.fork(key, id="other").id == "other"
    fork.signal("go", 2)
    assert (fork.result(), world.names()) == ([drawn, 2], ["a"])


def test_a_long_history_is_copied_in_one_commit(rt, world):
    body = 'return [ctx.call("work.async", {"name": "n", "value": n}) for n in range(60)]'
    original = rt.start(world.program("python", body))
    assert original.result() == original.fork(59).result() == list(range(60))
    assert len(world.effects()) == 61


def test_a_fork_in_an_encrypted_store(back_end, tmp_path, monkeypatch):
    monkeypatch.setenv("RIPRESA_KEYS", NEW)
    world = StatefulWorld(tmp_path).on(back_end)
    with world.open() as rt:
        original = rt.start(world.program("python", THREE))
        assert original.result()[:3] == original.fork(2).result()[:3]
