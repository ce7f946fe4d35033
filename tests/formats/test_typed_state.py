"""The state that an earlier version stored comes back with its values and its types."""

import asyncio

import pytest
from formats import dumps
from formats.typed_state import VALUES, build_app
from support.runs import until

from ripresa import Runtime


@pytest.fixture(params=dumps.named("state"))
def upgraded(request, tmp_path):
    store, seen = dumps.load_sqlite(tmp_path / "state.db", dumps.read(request.param)), {}
    with Runtime(build_app(lambda: asyncio.sleep(0), seen), store, grace=0) as rt:
        yield rt, seen


def assert_whole(state):
    assert state == VALUES
    assert list(map(type, state.values())) == list(map(type, VALUES.values()))
    assert state["zoned"].utcoffset() == VALUES["zoned"].utcoffset()


def test_an_entity_has_its_state(upgraded):
    rt, seen = upgraded
    for label in ("as it was stored", "after this version has had it"):
        rt.entity("Shelf", "idle").call("look", {"label": label})
        assert_whole(seen[label])


def test_an_entity_finishes_the_operations_that_it_had_taken(upgraded):
    _, seen = upgraded
    assert until(lambda: seen.get("queued")) == {name: VALUES[name] for name in ("order", "stock")}
    assert_whole(seen["busy entity"])


@pytest.mark.parametrize("id", ["cut", "paused"])
def test_a_machine_goes_on_with_its_state(upgraded, id):
    rt, seen = upgraded
    assert rt.get(id).result() == f"{id} machine"
    assert_whole(seen[f"{id} machine"])


def test_readers_see_the_names_of_fields_and_not_their_aliases(upgraded):
    rt, _ = upgraded
    lines = rt.entity("Shelf", "idle").state()["order"]["lines"]
    assert lines == {"7": {"unit_cents": 500, "colour": "green"}}


def test_a_field_that_only_its_alias_can_set_keeps_its_value(upgraded):
    rt, _ = upgraded
    purse = rt.entity("Purse", "mine")
    assert purse.state() == {"wallet": {"balance_cents": 500}}
    assert [purse.call("top_up", {"cents": 500}) for _ in range(2)] == [1000, 1500]
