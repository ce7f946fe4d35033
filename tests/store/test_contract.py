"""Conditional commits and claims, which every other guarantee rests on."""

import asyncio

import pytest

from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, LEASE_SECONDS, Commit, Query
from ripresa.store.sqlite import SqliteStore

HEAD = Head("w", "running", "replay", 1.0, 1.0)


class Blocking:
    def __init__(self, store, runner):
        self._store, self._runner = store, runner

    def __getattr__(self, method):
        return lambda *args: self._runner.run(getattr(self._store, method)(*args))


@pytest.fixture
def store(tmp_path):
    with asyncio.Runner() as runner:
        store = Blocking(SqliteStore(tmp_path / "state.db"), runner)
        yield store
        store.close()


def contents(page):
    return [data for _, data in page.rows]


def test_of_two_commits_from_one_version_only_the_first_leaves_a_trace(store):
    for expected in (ABSENT, 1):
        rivals = [
            Commit("run/r", expected, expected + 1, HEAD, [data], sends=[("run/other", data)])
            for data in (b"won", b"lost")
        ]
        assert store.commit(rivals) == [True, False]
    assert contents(store.read("run/r")) == contents(store.inbox("run/other")) == [b"won"] * 2


def test_a_message_is_consumed_once(store):
    store.post("run/r", [b"first"])
    ((id, _),) = store.inbox("run/r").rows
    assert store.commit([Commit("run/r", ABSENT, 1, HEAD, consumed=[id])]) == [True]
    store.post("run/r", [b"second"])
    assert store.commit([Commit("run/r", 1, 2, HEAD, consumed=[id])]) == [False]
    assert contents(store.inbox("run/r")) == [b"second"]


def test_a_long_log_comes_in_pages(store):
    entries = [b"%d" % n for n in range(2500)]
    store.commit([Commit("run/r", ABSENT, 1, HEAD, entries)])
    first = store.read("run/r")
    rest = store.read("run/r", first.rows[-1][0])
    assert (first.more, rest.more, contents(first) + contents(rest)) == (True, False, entries)


def test_a_timer_is_claimed_when_due_and_by_one_worker(store):
    store.renew("a", 100)
    store.commit([Commit("run/r", ABSENT, 1, HEAD, wake_at=101)])
    assert store.claim("a", 100, 10) == []
    assert store.claim("a", 101, 10) == ["run/r"]
    assert store.claim("b", 102, 10) == []
    assert store.claim("b", 100 + LEASE_SECONDS, 10) == ["run/r"]


def test_paging_loses_none_of_the_runs_of_one_instant(store):
    store.commit([Commit(f"run/{n}", ABSENT, 1, HEAD) for n in range(3)])
    found = store.search(Query(kind="run", after=(HEAD.created_at, "run/2")), 0)
    assert [each.key for each in found] == ["run/1", "run/0"]
