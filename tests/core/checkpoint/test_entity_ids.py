"""An entity operation that is sent again under its id applies once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ripresa import OperationFailed, Refused


def test_a_repeat_gets_the_first_result_also_after_a_restart(world):
    for _ in range(2):
        with world.open() as rt:
            account = rt.entity("Account", "a")
            account.signal("add", {"cents": 1}, id="signal")
            assert account.call("add", {"cents": 500}, id="call") == 501
            assert account.call("add", {"cents": 1}, id="signal") == 1
            assert account.state() == {"balance": 501}


def test_an_id_belongs_to_one_key_and_one_operation(world):
    with world.open() as rt:
        assert [rt.entity("Account", key).call("add", {"cents": 5}, id="x") for key in "ab"] == [
            5,
            5,
        ]
        rt.entity("Account", "a").call("set", {"cents": 9}, id="x")
        assert rt.entity("Account", "a").state() == {"balance": 9}


def test_other_arguments_under_a_known_id_are_refused(world):
    with world.open() as rt:
        account = rt.entity("Account", "a")
        account.signal("add", {"cents": 5, "failure_rate": 0}, id="x")
        account.signal("add", {"failure_rate": 0, "cents": 5}, id="x")
        with pytest.raises(Refused, match="with other arguments"):
            account.signal("add", {"cents": 6}, id="x")
        assert account.call("get") == 5


def test_a_repeat_of_a_failure_gets_the_same_error(world):
    with world.open() as rt:
        account = rt.entity("Account", "a")
        for _ in range(2):
            with pytest.raises(OperationFailed, match="not enough"):
                account.call("add", {"cents": -5}, id="x")
            account.call("add", {"cents": 5})
        assert account.state() == {"balance": 10}


def test_a_repeat_waits_for_the_operation_that_is_under_way(world):
    with world.open() as rt, ThreadPoolExecutor() as pool:
        notes, args = rt.entity("Notes", "n"), {"text": "once", "gate": "go"}
        first = pool.submit(notes.call, "note", args, id="x")
        world.wait_for("once")
        second = pool.submit(notes.call, "note", args, id="x")
        notes.signal("note", args, id="x")
        world.release("go")
        assert (first.result(), second.result()) == (1, 1)
    assert world.names() == ["once"]


def test_what_is_remembered_is_bounded(world, monkeypatch):
    receipts = "ripresa.core.checkpoint.receipts"
    monkeypatch.setattr(f"{receipts}._KEPT_IDS", 2)
    monkeypatch.setattr(f"{receipts}._KEPT_OUTCOME_BYTES", 1)
    with world.open() as rt:
        account = rt.entity("Account", "a")
        assert [account.call("add", {"cents": 1}, id=id) for id in "abc"] == [1, 2, 3]
        with pytest.raises(Refused, match="has run under this id"):
            account.call("add", {"cents": 1}, id="a")
        monkeypatch.setattr(f"{receipts}._KEPT_SECONDS", -1)
        assert [account.call("add", {"cents": 1}, id=id) for id in "dda"] == [4, 4, 5]
