"""Damage is reported, and is never taken for data. What it has not touched goes on."""

import shutil

import pytest
from support.command_line import Project
from support.runs import World

from ripresa import Runtime, StoreError
from ripresa.protocol.messages import Signal, encode_message

STEPS = """
    cents = ctx.call("work", {"name": "quote", "value": "1234"})
    ctx.set_status("quoted")
    return ctx.call("work", {"name": "pay " + cents + ctx.wait_signal("go"), "value": "paid"})
"""


@pytest.fixture(scope="module")
def _parked(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("parked"))
    with world.open() as rt:
        for id, body in [("hurt", STEPS), ("sound", 'return ctx.wait_signal("go")')]:
            assert rt.start(world.program("python", body), id=id).drive().status == "waiting"
    return world.store


@pytest.fixture(autouse=True)
def parked(_parked, world, monkeypatch):
    monkeypatch.setattr("ripresa.worker.actor._FAILURES_BEFORE_TELLING", 2)
    shutil.copy(_parked, world.store)
    for id in ("hurt", "sound"):
        letter = encode_message(Signal("go", '" euros"'))
        world.sql("INSERT INTO inbox (key, message) VALUES (?, ?)", f"run/{id}", letter)


def flip(world, table, column, text):
    """One bit, in the last row that holds the text. What is left is still well formed."""
    where = f"instr({column}, ?) AND key != 'run/sound'"
    row, data = world.sql(f"SELECT rowid, {column} FROM {table} WHERE {where}", text)[-1]
    changed = data.replace(text, text[:-1] + bytes([text[-1] ^ 1]), 1)
    world.sql(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed, row)


def assert_only_one_run_is_lost(world, why):
    with world.open() as rt:
        with pytest.raises(StoreError, match=why):
            rt.get("hurt").result()
        assert rt.get("sound").result() == " euros"
    assert world.names() == []


def assert_the_command_line_says(world, why, *command):
    said = Project(world.folder)(*command, "--store", world.store)
    assert (said.code, said.out) == (2, "")
    assert why in said.err and "Traceback" not in said.err, said.err


def test_undamaged_it_pays(world):
    with world.open() as rt:
        assert rt.get("hurt").result() == "paid"
    assert world.names() == ["pay 1234 euros"]


@pytest.mark.parametrize(
    ("table", "column", "text", "why"),
    [
        ("log", "entry", b'\xa6"1234', "the log of run/hurt is damaged"),
        ("log", "entry", b'"pay', "the log of source/.* is damaged"),
        ("inbox", "message", b"euros", "the inbox of run/hurt is damaged"),
        ("instances", "head", b"quoted", "the head of run/hurt is damaged"),
    ],
)
def test_a_flipped_bit_in_a_value(world, table, column, text, why):
    flip(world, table, column, text)
    assert_only_one_run_is_lost(world, why)


@pytest.mark.parametrize("which", ["min(position)", "max(position)", "position"])
def test_a_log_that_has_lost_entries(world, which):
    world.sql(f"DELETE FROM log WHERE position IN (SELECT {which} FROM log WHERE key = 'run/hurt')")
    assert_only_one_run_is_lost(world, "the log of run/hurt is damaged")


def test_a_flipped_bit_in_the_index_of_the_log(world):
    ((page,),) = world.sql("SELECT rootpage FROM sqlite_master WHERE name = 'log_by_key'")
    data, start = world.store.read_bytes(), (page - 1) * 4096
    world.store.write_bytes(data[:start] + data[start:].replace(b"run/hurt", b"run?hurt", 1))
    with world.open() as rt, pytest.raises(StoreError, match="the log of run/hurt is damaged"):
        rt.get("hurt").result()
    assert world.names() == []


def test_the_command_line_names_the_damaged_run(world):
    flip(world, "log", "entry", b'\xa6"1234')
    assert_the_command_line_says(world, "the log of run/hurt is damaged", "show", "hurt")


def test_a_run_goes_on_once_its_damage_is_undone(world):
    flip(world, "log", "entry", b'\xa6"1234')
    assert_only_one_run_is_lost(world, "damaged")
    flip(world, "log", "entry", b'\xa6"1235')
    test_undamaged_it_pays(world)


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-100],
        lambda data: data[:4096] + bytes(len(data) - 4096),
    ],
    ids=["half", "tail", "pages"],
)
def test_a_damaged_file(world, harm):
    world.store.write_bytes(harm(world.store.read_bytes()))
    with (
        pytest.raises(StoreError, match=r"state\.db.*damaged"),
        Runtime(world.app, world.store) as rt,
    ):
        rt.get("hurt").result()
    assert_the_command_line_says(world, "damaged", "list")
    assert world.names() == []
