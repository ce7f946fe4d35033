"""The checks of dumping a store, and of loading it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, suppress

from msgspec.structs import replace

from ripresa.protocol.errors import Refused
from ripresa.store.contract import (
    ABSENT,
    Commit,
    Dumped,
    DumpedEntry,
    DumpedInstance,
    DumpedMessage,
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
    positions_of,
)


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


@check
async def a_dump_has_everything_but_the_workers(store: Store, _: Backend) -> None:
    assert await _dump(store) == []
    many = [b"%d" % n for n in range(2500)]
    await store.renew("a", NOW)
    await commit_to(store, ABSENT, entries=[b"dropped"])
    await commit_to(store, ABSENT, OTHER, wake_at=NOW + 5, sends=[("worker/a", b"reply")])
    await commit_to(store, 1, entries=many, restart=True, holder="a")
    await store.post(KEY, [b"b", b""])
    await store.post("entity/A/é", many)
    assert await _dump(store) == [
        *(DumpedMessage("entity/A/é", data) for data in many),
        DumpedInstance(OTHER, 1, HEAD, NOW + 5),
        DumpedInstance(KEY, 2, HEAD, held=True),
        *(DumpedEntry(KEY, data) for data in many),
        *(DumpedMessage(KEY, data) for data in (b"b", b"")),
    ]


@check
async def a_dump_is_of_one_moment_and_holds_up_no_writer(store: Store, _: Backend) -> None:
    keys = [f"run/{n}" for n in range(20)]
    await store.commit([Commit(k, ABSENT, 1, HEAD, [b"old"], sends=[(k, b"old")]) for k in keys])
    before = await _dump(store)
    async with aclosing(store.dump()) as items:
        seen = [await anext(items)]
        for n, key in enumerate(keys):
            ids = positions_of(await store.inbox(key))
            parts = {"entries": [b"new"], "consumed": ids, "sends": [(OTHER, b"new")]}
            head = HEAD if n % 3 else None
            assert await commit_to(store, 1, key, head=head, restart=n % 3 == 1, **parts)
        assert await commit_to(store, ABSENT)
        seen += [item async for item in items]
    assert _by_key(seen) == before
    async with aclosing(store.dump()) as items:  # a dump that is given up does no harm
        await anext(items)
    assert await commit_to(store, 1)


@check
async def what_is_loaded_lasts_and_goes_on(store: Store, backend: Backend) -> None:
    labelled = replace(HEAD, labels={"t": "1"}, priority=1, needs="gpu")
    many = [b"%d" % n for n in range(2500)]
    items: list[Dumped] = [
        DumpedMessage(OTHER, b"before its instance"),
        DumpedInstance(KEY, 2**62, labelled, NOW + 1),
        *(DumpedEntry(KEY, data) for data in many),
        DumpedInstance(OTHER, 7, HEAD),
        DumpedInstance("run/idle", 1, HEAD),
        DumpedEntry("run/idle", b""),
        *(DumpedMessage("entity/A/k", data) for data in (b"b", b"a")),
    ]
    await store.load(_stream([*items, DumpedInstance("run/held", 1, HEAD, held=True)]))
    await store.close()
    store = await backend.open()
    try:
        assert [item for item in await _dump(store) if item.key != "run/held"] == _by_key(items)
        (found,) = await store.search(Query(kind="run", labels={"t": "1"}), NOW)
        assert (found.key, found.version, found.head) == (KEY, 2**62, labelled)
        assert await claimed_by(store, "a") == ["entity/A/k", "run/held", OTHER]
        assert KEY not in await claimed_by(store, "b", NOW + 1, offers=[])
        assert KEY in await claimed_by(store, "b", NOW + 1, offers=["gpu"])
        assert await commit_to(store, 1, "run/idle", entries=[b"c"], sends=[("entity/A/k", b"c")])
        assert data_of(await store.read("run/idle")) == [b"", b"c"]
        assert data_of(await store.inbox("entity/A/k")) == [b"b", b"a", b"c"]
    finally:
        await store.close()


@check
async def a_load_that_fails_leaves_the_store_empty(store: Store, _: Backend) -> None:
    items: list[Dumped] = [DumpedMessage(OTHER, b"")]
    for key in (f"run/{n}" for n in range(2500)):
        items += DumpedInstance(key, 1, HEAD, NOW), DumpedEntry(key, b"")
    with suppress(EOFError):
        await store.load(_stream(items, then=EOFError()))
        raise AssertionError("the load hid the failure of its input")
    assert await _dump(store) == []
    assert await claimed_by(store, "a") == []
    await store.load(_stream(items[:3]))
    assert await _dump(store) == _by_key(items[:3])


@check
async def a_store_that_is_not_empty_refuses_a_load(store: Store, _: Backend) -> None:
    async def assert_refused() -> None:
        before = await _dump(store)
        with suppress(Refused):
            await store.load(_stream([DumpedInstance(OTHER, 1, HEAD)]))
            raise AssertionError("the load was not refused")
        assert await _dump(store) == before

    await store.post(KEY, [b"only a message"])
    await assert_refused()
    await commit_to(store, ABSENT, consumed=positions_of(await store.inbox(KEY)))
    await assert_refused()
