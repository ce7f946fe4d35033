"""The promises of the store contract, as checks that any implementation can run.

    @pytest.mark.parametrize("check", conformance.CHECKS)
    def test_my_store(check, empty_database):
        conformance.verify(check, Backend(open=..., sabotage=...))

A store that only one process may have open leaves out `SHARING_CHECKS`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec.structs import replace

from ripresa.protocol.errors import Failure, Refused, StoreError
from ripresa.protocol.instances import Head, Wait
from ripresa.store.contract import (
    ABSENT,
    LEASE_SECONDS,
    Commit,
    Dumped,
    DumpedEntry,
    DumpedInstance,
    DumpedMessage,
    Page,
    Query,
    Store,
)


@dataclass(frozen=True)
class Backend:
    """The storage under test. It must be empty when a check begins."""

    open: Callable[[], Awaitable[Store]]  # each call gives another connection to the same data
    sabotage: Callable[[], Awaitable[None]]  # breaks the storage under the open connections


Check: TypeAlias = Callable[[Store, Backend], Awaitable[None]]

CHECKS: list[Check] = []
SHARING_CHECKS: list[Check] = []

_NOW = 1_800_000_000.0
_HEAD = Head("w", "running", "replay", _NOW, _NOW)
_KEY, _OTHER = "run/r", "run/other"


def verify(check: Check, backend: Backend) -> None:
    """Raises `AssertionError` if the store breaks the promise that the check is named for."""

    async def run() -> None:
        store = await backend.open()
        try:
            await check(store, backend)
        finally:
            with suppress(StoreError):  # the check may have closed or sabotaged it
                await store.close()

    asyncio.run(run())


def _check(check: Check) -> Check:
    CHECKS.append(check)
    return check


def _sharing_check(check: Check) -> Check:
    SHARING_CHECKS.append(check)
    return check


async def _commit(store: Store, expected: int, key: str = _KEY, **parts: Any) -> bool:
    """Commit from version `expected` to the next one, and return whether the commit applied."""
    commit = Commit(key, expected, expected + 1, **{"head": _HEAD, **parts})
    (applied,) = await store.commit([commit])
    return applied


def _data(page: Page) -> list[bytes]:
    return [data for _, data in page.rows]


def _positions(page: Page) -> list[int]:
    return [position for position, _ in page.rows]


async def _snapshot(store: Store) -> list[object]:
    """All that a commit in these checks could change, to compare before and after."""
    pages = [await store.read(_KEY), await store.inbox(_KEY), await store.inbox(_OTHER)]
    return [await store.get([_KEY], _NOW), *pages]


async def _claim(store: Store, worker: str, now: float = _NOW, **options: Any) -> list[str]:
    await store.renew(worker, now)
    return sorted(await store.claim(worker, now, **{"limit": 100, **options}))


async def _holder(store: Store, now: float = _NOW) -> str | None:
    return (await store.get([_KEY], now))[0].holder


@_check
async def what_was_never_written_is_empty(store: Store, _: Backend) -> None:
    assert await _snapshot(store) == [[], *[Page([], more=False)] * 3]
    assert (await store.log_start(_KEY), await store.last_entry(_KEY)) == (None, None)
    assert (await store.commit([]), await store.get([], _NOW)) == ([], [])
    assert await _claim(store, "a") == []


@_check
async def what_is_committed_comes_back_exactly(store: Store, _: Backend) -> None:
    waits, error = (Wait("signal", "é", until=0.1),), Failure("Error", "T", "\0 ☃")
    head = replace(_HEAD, steps=3, waiting_for=waits, error=error, sealed=b"\0\xff")
    head = replace(head, priority=-(2**63), group="\0é", needs="\0'", labels={"\0": "☃"})
    keys = ["entity/A/k", "entity/A/K", "entity/A/k ", "entity/A/k/1", "entity/A/%_*'\"\\é"]
    version, entries = 2**62 + 1, [bytes(range(256)), b""]
    await store.commit([Commit(k, ABSENT, version, head, [*entries, k.encode()]) for k in keys])
    for key in keys:
        (found,) = await store.get([key, "run/none"], _NOW)
        assert (found.key, found.version, found.head) == (key, version, head)
        assert _data(await store.read(key)) == [*entries, key.encode()]
        assert await store.last_entry(key) == key.encode()


@_check
async def a_commit_from_another_version_leaves_no_trace(store: Store, _: Backend) -> None:
    assert not await _commit(store, 1)
    assert await _commit(store, ABSENT, entries=[b"kept"], holder="a")
    await store.post(_KEY, [b"unread"])
    before, ids = await _snapshot(store), _positions(await store.inbox(_KEY))
    parts = {"entries": [b"lost"], "consumed": ids, "sends": [(_OTHER, b"lost")], "holder": "a"}
    for expected in (ABSENT, 2):
        for more in ({}, {"restart": True}, {"head": None}):
            assert not await _commit(store, expected, _KEY, **parts, **more)
            assert await _snapshot(store) == before


@_check
async def commits_apply_in_order_and_each_by_itself(store: Store, _: Backend) -> None:
    moves = [(ABSENT, b"a"), (ABSENT, b"rival"), (1, b"b"), (1, b"rival"), (2, b"c")]
    commits = [Commit(_KEY, at, at + 1, _HEAD, [it], sends=[(_OTHER, it)]) for at, it in moves]
    assert await store.commit(commits) == [True, False, True, False, True]
    assert _data(await store.read(_KEY)) == _data(await store.inbox(_OTHER)) == [b"a", b"b", b"c"]


@_check
async def only_one_of_concurrent_commits_applies(store: Store, _: Backend) -> None:
    await _race([store] * 4)


@_sharing_check
async def only_one_of_commits_on_two_connections_applies(store: Store, backend: Backend) -> None:
    other = await backend.open()
    await _race([store, other] * 2)
    await other.close()


async def _race(rivals: list[Store]) -> None:
    for version in range(10):
        moves = (_commit(it, version, entries=[b"%d" % n]) for n, it in enumerate(rivals))
        won = await asyncio.gather(*moves)
        assert won.count(True) == 1
        for store in rivals:
            assert _data(await store.read(_KEY))[version:] == [b"%d" % won.index(True)]


@_check
async def a_message_is_consumed_once(store: Store, _: Backend) -> None:
    await store.post(_KEY, [b"first", b"second"])
    first, second = _positions(await store.inbox(_KEY))
    assert await _commit(store, ABSENT, consumed=[second])
    await store.post(_KEY, [b"third"])
    before = await _snapshot(store)
    assert not await _commit(store, 1, consumed=[first, second], entries=[b"lost"])
    assert await _snapshot(store) == before
    assert _data(await store.inbox(_KEY)) == [b"first", b"third"]


@_check
async def an_inbox_keeps_its_order_and_never_reuses_a_position(store: Store, _: Backend) -> None:
    seen: list[int] = []
    for version in range(3):
        await store.post(_KEY, [b"b", b"a"])
        assert await _commit(store, version, _OTHER, sends=[(_KEY, b"d"), (_KEY, b"c")])
        page = await store.inbox(_KEY)
        assert _data(page) == [b"b", b"a", b"d", b"c"]
        assert await _commit(store, version, consumed=_positions(page))
        seen += _positions(page)
    assert seen == sorted(set(seen))


@_check
async def a_key_with_no_instance_can_take_and_send_messages(store: Store, _: Backend) -> None:
    await store.post(_KEY, [b"question"])
    assert await _claim(store, "a") == [_KEY]
    ids = _positions(await store.inbox(_KEY))
    assert await _commit(store, ABSENT, head=None, consumed=ids, sends=[(_OTHER, b"answer")])
    assert (await store.get([_KEY], _NOW), (await store.inbox(_KEY)).rows) == ([], [])
    assert _data(await store.inbox(_OTHER)) == [b"answer"]


@_check
async def removal_deletes_the_log_and_keeps_the_inbox(store: Store, _: Backend) -> None:
    await _commit(store, ABSENT, entries=[b"old"], sends=[(_KEY, b"unread")])
    assert await _commit(store, 1, head=None, entries=[b"last"])
    assert await store.get([_KEY], _NOW) == await store.search(Query(kind="run"), _NOW) == []
    assert await store.last_entry(_KEY) is None
    assert await _commit(store, ABSENT, entries=[b"new"])
    assert _data(await store.read(_KEY)) == [b"new"]
    assert _data(await store.inbox(_KEY)) == [b"unread"]


@_check
async def a_restart_drops_earlier_entries_and_positions_grow(store: Store, _: Backend) -> None:
    await _commit(store, ABSENT, entries=[b"a"])
    await _commit(store, 1, entries=[b"b"])
    first, last = _positions(await store.read(_KEY))
    assert await store.log_start(_KEY) == first < last
    assert _data(await store.read(_KEY, first)) == [b"b"]
    assert await _commit(store, 2, entries=[b"snapshot", b"c"], restart=True)
    page = await store.read(_KEY)
    assert _data(page) == [b"snapshot", b"c"]
    assert await store.log_start(_KEY) == page.rows[0][0] > last


@_check
async def pages_are_bounded_in_rows_and_bytes_and_lose_nothing(store: Store, _: Backend) -> None:
    many, large = [b"%d" % n for n in range(10_001)], [bytes([n]) * (9 << 20) for n in range(3)]
    for key, written in ((_KEY, many), (_OTHER, large)):
        await _commit(store, ABSENT, key, entries=written, sends=[(key, it) for it in written])
        pages = [await store.read(key)]
        while pages[-1].more:
            pages.append(await store.read(key, pages[-1].rows[-1][0]))
        assert len(pages) > 1
        assert [data for page in pages for data in _data(page)] == written
        inbox = await store.inbox(key)
        assert inbox.more and inbox.rows and _data(inbox) == written[: len(inbox.rows)]


@_check
async def everything_survives_closing(store: Store, backend: Backend) -> None:
    await _commit(store, ABSENT, entries=[b"a"], sends=[(_OTHER, b"sent")], wake_at=_NOW)
    await store.post(_KEY, [b"posted"])
    before = await _snapshot(store)
    await store.close()
    again = await backend.open()
    assert await _snapshot(again) == before
    await again.close()


@_check
async def a_timer_is_claimed_when_due_and_by_one_worker(store: Store, _: Backend) -> None:
    await _commit(store, ABSENT, wake_at=_NOW + 1)
    await _commit(store, ABSENT, _OTHER, wake_at=_NOW)
    await _commit(store, 1, _OTHER)
    assert await _claim(store, "a") == []
    assert await _claim(store, "a", _NOW + 1) == [_KEY]
    assert await _claim(store, "b", _NOW + 2) == []
    assert await _holder(store, _NOW + 2) == "a"


@_check
async def messages_go_to_the_holder_until_it_lets_go(store: Store, _: Backend) -> None:
    await store.renew("a", _NOW)
    await _commit(store, ABSENT, holder="a")
    assert await _claim(store, "a") == []
    await store.post(_KEY, [b"one", b"two"])
    assert (await _claim(store, "b"), await _claim(store, "a")) == ([], [_KEY])
    await _commit(store, 1)
    assert (await _claim(store, "b"), await _holder(store)) == ([_KEY], "b")


@_check
async def a_worker_s_own_inbox_needs_no_turn(store: Store, _: Backend) -> None:
    await store.renew("a", _NOW)
    await store.post("worker/a", [b"reply"])
    assert await _claim(store, "a") == await _claim(store, "b") == []
    assert _data(await store.inbox("worker/a")) == [b"reply"]


@_check
async def a_claim_keeps_to_its_keys_and_its_limit(store: Store, _: Backend) -> None:
    keys = [f"run/{n}" for n in range(6)]
    for n, key in enumerate(keys):
        await _commit(
            store, ABSENT, key, **({"wake_at": _NOW} if n % 2 else {"sends": [(key, b"")]})
        )
    assert await _claim(store, "a", among=[]) == []
    assert await _claim(store, "a", among=keys[:2]) == keys[:2]
    few = await _claim(store, "b", limit=1)
    assert 1 <= len(few) <= 2
    assert sorted(few + await _claim(store, "c")) == keys[2:]


@_check
async def a_lease_lasts_from_its_last_renewal(store: Store, _: Backend) -> None:
    await store.renew("a", _NOW)
    await _commit(store, ABSENT, holder="a")
    await store.renew("a", _NOW + 10)
    end = _NOW + 10 + LEASE_SECONDS
    assert (await _holder(store, end - 1), await _claim(store, "b", end - 1)) == ("a", [])
    assert (await _holder(store, end), await _claim(store, "b", end)) == (None, [_KEY])


@_check
async def a_worker_that_left_is_dead_and_only_versions_fence(store: Store, _: Backend) -> None:
    await store.renew("a", _NOW)
    await _commit(store, ABSENT, holder="a")
    await store.leave("a")
    assert await _holder(store) is (await store.search(Query(kind="run"), _NOW))[0].holder is None
    assert await _claim(store, "b") == [_KEY]
    assert await _commit(store, 1, holder="c")


@_sharing_check
async def a_worker_lives_as_long_as_its_connection(store: Store, backend: Backend) -> None:
    other = await backend.open()
    await other.renew("a", _NOW)
    await _commit(other, ABSENT, holder="a")
    assert (await _holder(store), await _claim(store, "b")) == ("a", [])
    await other.close()
    assert await _claim(store, "b") == [_KEY]


@_check
async def a_search_filters_on_the_latest_heads(store: Store, _: Backend) -> None:
    heads = {
        "run/a": Head("x", "completed", "none", 1.0, 9.0),
        "run/b": Head("y", "waiting", "replay", 2.0, 5.0, 0, (Wait("timer"), Wait("signal"))),
        "run/c": Head("x", "running", "checkpoint", 3.0, 4.0, 0, (Wait("step"),)),
        "entity/A/d": Head("x", "waiting", "checkpoint", 4.0, 4.0),
    }
    for key, head in heads.items():
        await _commit(store, ABSENT, key, head=replace(head, status="pending", waiting_for=()))
        await _commit(store, 1, key, head=head)
    cases: list[tuple[dict[str, Any], str]] = [
        ({}, "cba"),
        ({"kind": "entity"}, "d"),
        ({"statuses": ["completed", "running", "pending"]}, "ca"),
        ({"name": "x"}, "ca"),
        ({"tier": "replay"}, "b"),
        ({"waiting_for": "signal"}, "b"),
        ({"created_after": 2.0}, "cb"),
        ({"created_before": 2.0}, "a"),
        ({"updated_before": 5.0}, "c"),
        ({"name": "x", "created_before": 3.0, "limit": 1}, "a"),
        ({"limit": 2}, "cb"),
    ]
    for filters, expected in cases:
        found = await store.search(Query(**{"kind": "run", **filters}), _NOW)
        assert "".join(each.key[-1] for each in found) == expected, filters


@_check
async def a_search_pages_through_instances_created_at_once(store: Store, _: Backend) -> None:
    for n in range(5):
        head = replace(_HEAD, status="waiting" if n % 2 else "running")
        await _commit(store, ABSENT, f"run/{n}", head=head)
    for last, expected in (("run/4", ["run/3", "run/2"]), ("run/1", ["run/0"]), ("run/0", [])):
        found = await store.search(Query(kind="run", after=(_NOW, last), limit=2), _NOW)
        assert [each.key for each in found] == expected


async def _due(store: Store, name: str, waited: float = 0, **fields: Any) -> None:
    """Add a new run that has been due for `waited` seconds. `fields` go in its head."""
    head = replace(_HEAD, **{"status": "pending", **fields})
    assert await _commit(store, ABSENT, f"run/{name}", head=head, wake_at=_NOW - waited)


async def _one_by_one(store: Store, now: float = _NOW, **options: Any) -> list[str]:
    """The names of the runs that a worker gets, in order, if it claims one at a time."""
    names: list[str] = []
    while fresh := {key[4:] for key in await _claim(store, "a", now, limit=1, **options)} - {
        *names
    }:
        assert len(fresh) == 1
        names += fresh
    return names


@_check
async def a_limit_bounds_only_what_is_newly_held(store: Store, _: Backend) -> None:
    await store.renew("a", _NOW)
    await _commit(store, ABSENT, holder="a", sends=[(_KEY, b"")])
    for n in range(3):
        await _due(store, f"due{n}")
        await _commit(store, ABSENT, f"run/mailed{n}", sends=[(f"run/mailed{n}", b"")])
        await store.post(f"entity/A/{n}", [b""])
    assert await _claim(store, "a", limit=0) == [_KEY]
    keys = await _claim(store, "a", limit=2)
    found = await store.get(keys, _NOW)
    assert _KEY in keys and [each.holder for each in found] == ["a"] * 3
    assert 1 <= len(keys) - len(found) <= 2
    assert len(await store.get(await _claim(store, "b"), _NOW)) == 4


@_check
async def a_higher_priority_is_claimed_first(store: Store, _: Backend) -> None:
    await _due(store, "low", 9, priority=-1)
    await _due(store, "usual", 8)
    await _due(store, "raised", 7)
    await _commit(store, 1, "run/raised", head=replace(_HEAD, priority=1), wake_at=_NOW)
    await _commit(store, ABSENT, "run/timer", head=replace(_HEAD, priority=2), wake_at=_NOW + 1)
    await _commit(store, ABSENT, "run/mailed", head=replace(_HEAD, priority=3))
    await store.post("run/mailed", [b""])
    await _commit(store, ABSENT, "run/orphan", head=replace(_HEAD, priority=4), holder="dead")
    await _commit(store, ABSENT, "run/early", head=replace(_HEAD, priority=5), wake_at=_NOW + 2)
    await _due(store, "top", priority=2**63 - 1)
    assert await _claim(store, "b", limit=1, among=["run/low", "run/top"]) == ["run/top"]
    order = ["orphan", "mailed", "timer", "raised", "usual", "low"]
    assert await _one_by_one(store, _NOW + 1) == order


@_check
async def groups_take_turns_and_the_longest_waiting_goes_first(store: Store, _: Backend) -> None:
    for n in (3, 0, 5, 1, 4, 2):
        await _due(store, f"x{n}", 100 - n, group="x")
        await _due(store, f"y{n}", 50 - n, group="y")
        head = replace(_HEAD, status="pending", name="z")  # with no group, the name counts
        await _commit(store, ABSENT, f"run/z{n}", head=head, wake_at=_NOW - 10 + n)
    assert await _claim(store, "a", limit=6) == [f"run/{g}{n}" for g in "xyz" for n in (0, 1)]
    names = await _one_by_one(store)
    rounds = [sorted(names[start : start + 3]) for start in range(0, len(names), 3)]
    assert rounds == [[f"{group}{n}" for group in "xyz"] for n in range(2, 6)]


@_check
async def claims_with_other_offers_do_not_cost_a_group_its_turn(store: Store, _: Backend) -> None:
    for n in range(3):
        await _due(store, f"a{n}", group="a", needs="start")
        for group in "bcd":
            await _due(store, f"{group}{n}", group=group, needs="thread")
    taken = []
    for _round in range(3):
        await _claim(store, "a", limit=1, offers=["start"])
        taken += await _claim(store, "a", limit=1, offers=["thread"])
    assert sorted(key[:-1] for key in taken) == ["run/b", "run/c", "run/d"]


@_check
async def work_under_way_passes_the_backlog_and_mail_does_not(store: Store, _: Backend) -> None:
    for n in range(3):
        await _due(store, f"new{n}", 100 - n)
    await _due(store, "resumed", steps=1)
    waiting = replace(_HEAD, status="waiting", steps=1)
    await _commit(store, ABSENT, "run/slept", head=waiting, wake_at=_NOW + 1)
    await _commit(store, ABSENT, "run/answered", head=waiting, wake_at=_NOW + 1000)
    for name in ("new2", "new0", "answered"):
        await store.post(f"run/{name}", [b""])
    names = await _one_by_one(store, _NOW + 1)
    assert sorted(names[:3]) == ["answered", "resumed", "slept"]
    assert names[3:] == ["new0", "new1", "new2"]


@_check
async def a_worker_claims_only_what_it_offers(store: Store, _: Backend) -> None:
    await _due(store, "any", 1)
    await _due(store, "gpu", 2, needs="gpu")
    await _due(store, "pdf", 3, needs="pdf")
    await _due(store, "rare", needs="rare", priority=1)
    await _commit(store, ABSENT, "run/mailed", head=replace(_HEAD, needs="rare"))
    await store.post("run/mailed", [b""])
    await _commit(store, ABSENT, "run/orphan", head=replace(_HEAD, needs="rare"), holder="dead")
    assert await _claim(store, "a", among=["run/gpu", "run/mailed"], offers=[]) == []
    assert await _one_by_one(store, offers=["gpu", "pdf", "other"]) == ["pdf", "gpu", "any"]
    await _commit(store, 1, "run/mailed")  # it no longer needs anything, and its message is unread
    assert await _claim(store, "b", offers=[]) == ["run/mailed"]
    assert await _claim(store, "c") == ["run/orphan", "run/rare"]


@_check
async def an_unread_message_needs_a_turn_whatever_is_committed(store: Store, _: Backend) -> None:
    await store.post(_KEY, [b"one", b"two"])
    first, second = _positions(await store.inbox(_KEY))
    await _commit(store, ABSENT, consumed=[first])
    assert await _claim(store, "a") == await _claim(store, "a") == [_KEY]
    await _commit(store, 1)
    assert await _claim(store, "b") == [_KEY]
    await _commit(store, 2, head=None)
    assert await _claim(store, "a") == [_KEY]
    await _commit(store, ABSENT, consumed=[second])
    assert await _claim(store, "a") == []


@_check
async def a_lease_is_prolonged_from_another_thread(store: Store, _: Backend) -> None:
    for worker in ("kept", "lapsed", "left"):
        await store.renew(worker, _NOW)
    await store.leave("left")
    for worker in ("kept", "left"):
        await asyncio.to_thread(asyncio.run, store.prolong(worker, _NOW + 10))
    assert await store.live_workers(_NOW + LEASE_SECONDS) == ["kept"]


@_check
async def live_workers_are_listed(store: Store, _: Backend) -> None:
    assert await store.live_workers(_NOW) == []
    for worker, now in (("a", _NOW), ("b", _NOW + 10), ("c", _NOW + 10)):
        await store.renew(worker, now)
    await store.leave("c")
    assert sorted(await store.live_workers(_NOW + 10)) == ["a", "b"]
    assert await store.live_workers(_NOW + LEASE_SECONDS) == ["b"]


@_sharing_check
async def live_workers_of_other_connections_are_listed(store: Store, backend: Backend) -> None:
    other = await backend.open()
    await other.renew("a", _NOW)
    assert await store.live_workers(_NOW) == ["a"]
    await other.close()
    assert await store.live_workers(_NOW) == []


@_check
async def a_search_finds_the_latest_labels(store: Store, _: Backend) -> None:
    odd = {"\0 %'é": "".join(map(chr, range(0x4E00, 0x5E00))), "empty": ""}
    heads = {
        "run/a": Head("x", "completed", "none", 1.0, 9.0, labels={"t": "1", "r": "eu"}),
        "run/b": Head("y", "waiting", "replay", 2.0, 9.0, labels={"t": "1", "r": "us"}),
        "run/c": Head("x", "running", "replay", 2.0, 9.0, labels={"t": "1", "r": "eu", **odd}),
        "run/d": Head("x", "running", "replay", 4.0, 9.0, labels={"t": "11", "a=b": "c"}),
        "run/e": Head("x", "running", "replay", 5.0, 9.0),
        "run/f": None,
        "entity/A/g": Head("x", "waiting", "checkpoint", 7.0, 9.0, labels={"t": "1"}),
    }
    for key, head in heads.items():
        before = replace(head or _HEAD, status="running", labels={"t": "1", "old": "1"})
        await _commit(store, ABSENT, key, head=before, holder="a")
        await _commit(store, 1, key, head=head, entries=[b""], holder="a", held=True)
    cases: list[tuple[dict[str, Any], str]] = [
        ({"labels": {"t": "1"}}, "cba"),
        ({"labels": {"t": "1"}, "kind": "entity"}, "g"),
        ({"labels": {"t": "1", "r": "eu"}}, "ca"),
        ({"labels": {"t": "11", "r": "eu"}}, ""),
        ({"labels": {"t": "1"}, "statuses": ["completed", "waiting"]}, "ba"),
        ({"labels": {"t": "1"}, "statuses": ["running"]}, "c"),
        ({"labels": {"t": "1"}, "name": "y", "limit": 1}, "b"),
        ({"labels": {"t": "1"}, "created_before": 2.0}, "a"),
        ({"labels": {"t": "1"}, "after": (2.0, "run/c"), "limit": 1}, "b"),
        ({"labels": odd}, "c"),
        ({"labels": {"old": "1"}}, ""),
        ({"labels": {"a": "b=c"}}, ""),
        ({"labels": {"T": "1"}}, ""),
    ]
    for filters, expected in cases:
        found = await store.search(Query(**{"kind": "run", **filters}), _NOW)
        assert "".join(each.key[-1] for each in found) == expected, filters


async def _stream(items: Iterable[Dumped], then: Exception | None = None) -> AsyncIterator[Dumped]:
    for item in items:
        yield item
    if then is not None:
        raise then


def _by_key(items: list[Dumped]) -> list[Dumped]:
    """Sort a dump, to compare it with another. The order within a log or an inbox is kept."""
    for before, item in zip([None, *items], items, strict=False):
        if isinstance(item, DumpedEntry):
            assert isinstance(before, DumpedInstance | DumpedEntry) and before.key == item.key
    return sorted(items, key=lambda item: (item.key, isinstance(item, DumpedMessage)))


async def _dump(store: Store) -> list[Dumped]:
    async with aclosing(store.dump()) as items:
        return _by_key([item async for item in items])


@_check
async def a_dump_has_everything_but_the_workers(store: Store, _: Backend) -> None:
    assert await _dump(store) == []
    many = [b"%d" % n for n in range(2500)]
    await store.renew("a", _NOW)
    await _commit(store, ABSENT, entries=[b"dropped"])
    await _commit(store, ABSENT, _OTHER, wake_at=_NOW + 5, sends=[("worker/a", b"reply")])
    await _commit(store, 1, entries=many, restart=True, holder="a")
    await store.post(_KEY, [b"b", b""])
    await store.post("entity/A/é", many)
    assert await _dump(store) == [
        *(DumpedMessage("entity/A/é", data) for data in many),
        DumpedInstance(_OTHER, 1, _HEAD, _NOW + 5),
        DumpedInstance(_KEY, 2, _HEAD, held=True),
        *(DumpedEntry(_KEY, data) for data in many),
        *(DumpedMessage(_KEY, data) for data in (b"b", b"")),
    ]


@_check
async def a_dump_is_of_one_moment_and_holds_up_no_writer(store: Store, _: Backend) -> None:
    keys = [f"run/{n}" for n in range(20)]
    await store.commit([Commit(k, ABSENT, 1, _HEAD, [b"old"], sends=[(k, b"old")]) for k in keys])
    before = await _dump(store)
    async with aclosing(store.dump()) as items:
        seen = [await anext(items)]
        for n, key in enumerate(keys):
            ids = _positions(await store.inbox(key))
            parts = {"entries": [b"new"], "consumed": ids, "sends": [(_OTHER, b"new")]}
            head = _HEAD if n % 3 else None
            assert await _commit(store, 1, key, head=head, restart=n % 3 == 1, **parts)
        assert await _commit(store, ABSENT)
        seen += [item async for item in items]
    assert _by_key(seen) == before
    async with aclosing(store.dump()) as items:  # a dump that is given up does no harm
        await anext(items)
    assert await _commit(store, 1)


@_check
async def what_is_loaded_lasts_and_goes_on(store: Store, backend: Backend) -> None:
    labelled = replace(_HEAD, labels={"t": "1"}, priority=1, needs="gpu")
    many = [b"%d" % n for n in range(2500)]
    items: list[Dumped] = [
        DumpedMessage(_OTHER, b"before its instance"),
        DumpedInstance(_KEY, 2**62, labelled, _NOW + 1),
        *(DumpedEntry(_KEY, data) for data in many),
        DumpedInstance(_OTHER, 7, _HEAD),
        DumpedInstance("run/idle", 1, _HEAD),
        DumpedEntry("run/idle", b""),
        *(DumpedMessage("entity/A/k", data) for data in (b"b", b"a")),
    ]
    await store.load(_stream([*items, DumpedInstance("run/held", 1, _HEAD, held=True)]))
    await store.close()
    store = await backend.open()
    try:
        assert [item for item in await _dump(store) if item.key != "run/held"] == _by_key(items)
        (found,) = await store.search(Query(kind="run", labels={"t": "1"}), _NOW)
        assert (found.key, found.version, found.head) == (_KEY, 2**62, labelled)
        assert await _claim(store, "a") == ["entity/A/k", "run/held", _OTHER]
        assert _KEY not in await _claim(store, "b", _NOW + 1, offers=[])
        assert _KEY in await _claim(store, "b", _NOW + 1, offers=["gpu"])
        assert await _commit(store, 1, "run/idle", entries=[b"c"], sends=[("entity/A/k", b"c")])
        assert _data(await store.read("run/idle")) == [b"", b"c"]
        assert _data(await store.inbox("entity/A/k")) == [b"b", b"a", b"c"]
    finally:
        await store.close()


@_check
async def a_load_that_fails_leaves_the_store_empty(store: Store, _: Backend) -> None:
    items: list[Dumped] = [DumpedMessage(_OTHER, b"")]
    for key in (f"run/{n}" for n in range(2500)):
        items += DumpedInstance(key, 1, _HEAD, _NOW), DumpedEntry(key, b"")
    with suppress(EOFError):
        await store.load(_stream(items, then=EOFError()))
        raise AssertionError("the load hid the failure of its input")
    assert await _dump(store) == []
    assert await _claim(store, "a") == []
    await store.load(_stream(items[:3]))
    assert await _dump(store) == _by_key(items[:3])


@_check
async def a_store_that_is_not_empty_refuses_a_load(store: Store, _: Backend) -> None:
    async def assert_refused() -> None:
        before = await _dump(store)
        with suppress(Refused):
            await store.load(_stream([DumpedInstance(_OTHER, 1, _HEAD)]))
            raise AssertionError("the load was not refused")
        assert await _dump(store) == before

    await store.post(_KEY, [b"only a message"])
    await assert_refused()
    await _commit(store, ABSENT, consumed=_positions(await store.inbox(_KEY)))
    await assert_refused()


@_check
async def a_failure_is_a_store_error(store: Store, backend: Backend) -> None:
    await backend.sabotage()
    calls: dict[str, tuple[object, ...]] = {
        "commit": ([Commit(_KEY, ABSENT, 1, _HEAD)],),
        "post": (_KEY, [b""]),
        "get": ([_KEY], _NOW),
        **dict.fromkeys(["read", "log_start", "last_entry", "inbox"], (_KEY,)),
        "claim": ("a", _NOW, 1),
        "renew": ("a", _NOW),
        "search": (Query(kind="run"), _NOW),
    }
    for method, arguments in calls.items():
        with suppress(StoreError):
            await getattr(store, method)(*arguments)
            raise AssertionError(f"{method} hid the failure")
