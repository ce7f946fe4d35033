"""The checks of searches among heads."""

from typing import Any

from msgspec.structs import replace

from ripresa.protocol.instances import Head, Wait
from ripresa.store.contract import (
    ABSENT,
    Query,
    Store,
)
from ripresa.testing.conformance.base import (
    HEAD,
    NOW,
    Backend,
    check,
    commit_to,
)


@check
async def a_search_filters_on_the_latest_heads(store: Store, _: Backend) -> None:
    heads = {
        "run/a": Head("x", "completed", "none", 1.0, 9.0),
        "run/b": Head("y", "waiting", "replay", 2.0, 5.0, 0, (Wait("timer"), Wait("signal"))),
        "run/c": Head("x", "running", "checkpoint", 3.0, 4.0, 0, (Wait("step"),)),
        "entity/A/d": Head("x", "waiting", "checkpoint", 4.0, 4.0),
    }
    for key, head in heads.items():
        await commit_to(store, ABSENT, key, head=replace(head, status="pending", waiting_for=()))
        await commit_to(store, 1, key, head=head)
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
        found = await store.search(Query(**{"kind": "run", **filters}), NOW)
        assert "".join(each.key[-1] for each in found) == expected, filters


@check
async def a_search_pages_through_instances_created_at_once(store: Store, _: Backend) -> None:
    for n in range(5):
        head = replace(HEAD, status="waiting" if n % 2 else "running")
        await commit_to(store, ABSENT, f"run/{n}", head=head)
    for last, expected in (("run/4", ["run/3", "run/2"]), ("run/1", ["run/0"]), ("run/0", [])):
        found = await store.search(Query(kind="run", after=(NOW, last), limit=2), NOW)
        assert [each.key for each in found] == expected


@check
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
        before = replace(head or HEAD, status="running", labels={"t": "1", "old": "1"})
        await commit_to(store, ABSENT, key, head=before, holder="a")
        await commit_to(store, 1, key, head=head, entries=[b""], holder="a", held=True)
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
        found = await store.search(Query(**{"kind": "run", **filters}), NOW)
        assert "".join(each.key[-1] for each in found) == expected, filters
