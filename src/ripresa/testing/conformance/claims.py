"""The checks of claims, leases, priorities and offers."""

import asyncio
from typing import Any

from msgspec.structs import replace

from ripresa.store.contract import (
    ABSENT,
    LEASE_SECONDS,
    Query,
    Store,
)
from ripresa.testing.conformance.base import (
    HEAD,
    KEY,
    NOW,
    OTHER,
    Backend,
    check,
    claimed_by,
    commit_to,
    data_of,
    holder_of,
    positions_of,
    sharing_check,
)


@check
async def a_timer_is_claimed_when_due_and_by_one_worker(store: Store, _: Backend) -> None:
    await commit_to(store, ABSENT, wake_at=NOW + 1)
    await commit_to(store, ABSENT, OTHER, wake_at=NOW)
    await commit_to(store, 1, OTHER)
    assert await claimed_by(store, "a") == []
    assert await claimed_by(store, "a", NOW + 1) == [KEY]
    assert await claimed_by(store, "b", NOW + 2) == []
    assert await holder_of(store, NOW + 2) == "a"


@check
async def messages_go_to_the_holder_until_it_lets_go(store: Store, _: Backend) -> None:
    await store.renew("a", NOW)
    await commit_to(store, ABSENT, holder="a")
    assert await claimed_by(store, "a") == []
    await store.post(KEY, [b"one", b"two"])
    assert (await claimed_by(store, "b"), await claimed_by(store, "a")) == ([], [KEY])
    await commit_to(store, 1)
    assert (await claimed_by(store, "b"), await holder_of(store)) == ([KEY], "b")


@check
async def a_worker_s_own_inbox_needs_no_turn(store: Store, _: Backend) -> None:
    await store.renew("a", NOW)
    await store.post("worker/a", [b"reply"])
    assert await claimed_by(store, "a") == await claimed_by(store, "b") == []
    assert data_of(await store.inbox("worker/a")) == [b"reply"]


@check
async def a_claim_keeps_to_its_keys_and_its_limit(store: Store, _: Backend) -> None:
    keys = [f"run/{n}" for n in range(6)]
    for n, key in enumerate(keys):
        await commit_to(
            store, ABSENT, key, **({"wake_at": NOW} if n % 2 else {"sends": [(key, b"")]})
        )
    assert await claimed_by(store, "a", among=[]) == []
    assert await claimed_by(store, "a", among=keys[:2]) == keys[:2]
    few = await claimed_by(store, "b", limit=1)
    assert 1 <= len(few) <= 2
    assert sorted(few + await claimed_by(store, "c")) == keys[2:]


@check
async def a_lease_lasts_from_its_last_renewal(store: Store, _: Backend) -> None:
    await store.renew("a", NOW)
    await commit_to(store, ABSENT, holder="a")
    await store.renew("a", NOW + 10)
    end = NOW + 10 + LEASE_SECONDS
    assert (await holder_of(store, end - 1), await claimed_by(store, "b", end - 1)) == ("a", [])
    assert (await holder_of(store, end), await claimed_by(store, "b", end)) == (None, [KEY])


@check
async def a_worker_that_left_is_dead_and_only_versions_fence(store: Store, _: Backend) -> None:
    await store.renew("a", NOW)
    await commit_to(store, ABSENT, holder="a")
    await store.leave("a")
    assert await holder_of(store) is (await store.search(Query(kind="run"), NOW))[0].holder is None
    assert await claimed_by(store, "b") == [KEY]
    assert await commit_to(store, 1, holder="c")


@sharing_check
async def a_worker_lives_as_long_as_its_connection(store: Store, backend: Backend) -> None:
    other = await backend.open()
    await other.renew("a", NOW)
    await commit_to(other, ABSENT, holder="a")
    assert (await holder_of(store), await claimed_by(store, "b")) == ("a", [])
    await other.close()
    assert await claimed_by(store, "b") == [KEY]


async def _due(store: Store, name: str, waited: float = 0, **fields: Any) -> None:
    """Add a new run that has been due for `waited` seconds. `fields` go in its head."""
    head = replace(HEAD, **{"status": "pending", **fields})
    assert await commit_to(store, ABSENT, f"run/{name}", head=head, wake_at=NOW - waited)


async def _one_by_one(store: Store, now: float = NOW, **options: Any) -> list[str]:
    """The names of the runs that a worker gets, in order, if it claims one at a time."""
    names: list[str] = []
    while fresh := {key[4:] for key in await claimed_by(store, "a", now, limit=1, **options)} - {
        *names
    }:
        assert len(fresh) == 1
        names += fresh
    return names


@check
async def a_limit_bounds_only_what_is_newly_held(store: Store, _: Backend) -> None:
    await store.renew("a", NOW)
    await commit_to(store, ABSENT, holder="a", sends=[(KEY, b"")])
    for n in range(3):
        await _due(store, f"due{n}")
        await commit_to(store, ABSENT, f"run/mailed{n}", sends=[(f"run/mailed{n}", b"")])
        await store.post(f"entity/A/{n}", [b""])
    assert await claimed_by(store, "a", limit=0) == [KEY]
    keys = await claimed_by(store, "a", limit=2)
    found = await store.get(keys, NOW)
    assert KEY in keys and [each.holder for each in found] == ["a"] * 3
    assert 1 <= len(keys) - len(found) <= 2
    assert len(await store.get(await claimed_by(store, "b"), NOW)) == 4


@check
async def a_higher_priority_is_claimed_first(store: Store, _: Backend) -> None:
    await _due(store, "low", 9, priority=-1)
    await _due(store, "usual", 8)
    await _due(store, "raised", 7)
    await commit_to(store, 1, "run/raised", head=replace(HEAD, priority=1), wake_at=NOW)
    await commit_to(store, ABSENT, "run/timer", head=replace(HEAD, priority=2), wake_at=NOW + 1)
    await commit_to(store, ABSENT, "run/mailed", head=replace(HEAD, priority=3))
    await store.post("run/mailed", [b""])
    await commit_to(store, ABSENT, "run/orphan", head=replace(HEAD, priority=4), holder="dead")
    await commit_to(store, ABSENT, "run/early", head=replace(HEAD, priority=5), wake_at=NOW + 2)
    await _due(store, "top", priority=2**63 - 1)
    assert await claimed_by(store, "b", limit=1, among=["run/low", "run/top"]) == ["run/top"]
    order = ["orphan", "mailed", "timer", "raised", "usual", "low"]
    assert await _one_by_one(store, NOW + 1) == order


@check
async def groups_take_turns_and_the_longest_waiting_goes_first(store: Store, _: Backend) -> None:
    for n in (3, 0, 5, 1, 4, 2):
        await _due(store, f"x{n}", 100 - n, group="x")
        await _due(store, f"y{n}", 50 - n, group="y")
        head = replace(HEAD, status="pending", name="z")  # with no group, the name counts
        await commit_to(store, ABSENT, f"run/z{n}", head=head, wake_at=NOW - 10 + n)
    assert await claimed_by(store, "a", limit=6) == [f"run/{g}{n}" for g in "xyz" for n in (0, 1)]
    names = await _one_by_one(store)
    rounds = [sorted(names[start : start + 3]) for start in range(0, len(names), 3)]
    assert rounds == [[f"{group}{n}" for group in "xyz"] for n in range(2, 6)]


@check
async def claims_with_other_offers_do_not_cost_a_group_its_turn(store: Store, _: Backend) -> None:
    for n in range(3):
        await _due(store, f"a{n}", group="a", needs="start")
        for group in "bcd":
            await _due(store, f"{group}{n}", group=group, needs="thread")
    taken = []
    for _round in range(3):
        await claimed_by(store, "a", limit=1, offers=["start"])
        taken += await claimed_by(store, "a", limit=1, offers=["thread"])
    assert sorted(key[:-1] for key in taken) == ["run/b", "run/c", "run/d"]


@check
async def work_under_way_passes_the_backlog_and_mail_does_not(store: Store, _: Backend) -> None:
    for n in range(3):
        await _due(store, f"new{n}", 100 - n)
    await _due(store, "resumed", steps=1)
    waiting = replace(HEAD, status="waiting", steps=1)
    await commit_to(store, ABSENT, "run/slept", head=waiting, wake_at=NOW + 1)
    await commit_to(store, ABSENT, "run/answered", head=waiting, wake_at=NOW + 1000)
    for name in ("new2", "new0", "answered"):
        await store.post(f"run/{name}", [b""])
    names = await _one_by_one(store, NOW + 1)
    assert sorted(names[:3]) == ["answered", "resumed", "slept"]
    assert names[3:] == ["new0", "new1", "new2"]


@check
async def a_worker_claims_only_what_it_offers(store: Store, _: Backend) -> None:
    await _due(store, "any", 1)
    await _due(store, "gpu", 2, needs="gpu")
    await _due(store, "pdf", 3, needs="pdf")
    await _due(store, "rare", needs="rare", priority=1)
    await commit_to(store, ABSENT, "run/mailed", head=replace(HEAD, needs="rare"))
    await store.post("run/mailed", [b""])
    await commit_to(store, ABSENT, "run/orphan", head=replace(HEAD, needs="rare"), holder="dead")
    assert await claimed_by(store, "a", among=["run/gpu", "run/mailed"], offers=[]) == []
    assert await _one_by_one(store, offers=["gpu", "pdf", "other"]) == ["pdf", "gpu", "any"]
    await commit_to(
        store, 1, "run/mailed"
    )  # it no longer needs anything, and its message is unread
    assert await claimed_by(store, "b", offers=[]) == ["run/mailed"]
    assert await claimed_by(store, "c") == ["run/orphan", "run/rare"]


@check
async def an_unread_message_needs_a_turn_whatever_is_committed(store: Store, _: Backend) -> None:
    await store.post(KEY, [b"one", b"two"])
    first, second = positions_of(await store.inbox(KEY))
    await commit_to(store, ABSENT, consumed=[first])
    assert await claimed_by(store, "a") == await claimed_by(store, "a") == [KEY]
    await commit_to(store, 1)
    assert await claimed_by(store, "b") == [KEY]
    await commit_to(store, 2, head=None)
    assert await claimed_by(store, "a") == [KEY]
    await commit_to(store, ABSENT, consumed=[second])
    assert await claimed_by(store, "a") == []


@check
async def a_lease_is_prolonged_from_another_thread(store: Store, _: Backend) -> None:
    for worker in ("kept", "lapsed", "left"):
        await store.renew(worker, NOW)
    await store.leave("left")
    for worker in ("kept", "left"):
        await asyncio.to_thread(asyncio.run, store.prolong(worker, NOW + 10))
    assert await store.live_workers(NOW + LEASE_SECONDS) == ["kept"]


@check
async def live_workers_are_listed(store: Store, _: Backend) -> None:
    assert await store.live_workers(NOW) == []
    for worker, now in (("a", NOW), ("b", NOW + 10), ("c", NOW + 10)):
        await store.renew(worker, now)
    await store.leave("c")
    assert sorted(await store.live_workers(NOW + 10)) == ["a", "b"]
    assert await store.live_workers(NOW + LEASE_SECONDS) == ["b"]


@sharing_check
async def live_workers_of_other_connections_are_listed(store: Store, backend: Backend) -> None:
    other = await backend.open()
    await other.renew("a", NOW)
    assert await store.live_workers(NOW) == ["a"]
    await other.close()
    assert await store.live_workers(NOW) == []
