"""Each example, through the very commands that its README gives."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.command_line import Outcome, Project, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def ripresa(request, tmp_path):
    """In a copy of the example that the test is named after."""
    project = Project(tmp_path)
    example = EXAMPLES / request.node.name.split("_")[1]
    leftovers = shutil.ignore_patterns(".ripresa", "*.down")
    shutil.copytree(example, tmp_path, dirs_exist_ok=True, ignore=leftovers)
    yield project
    project.close()


def readme(ripresa):
    """Give each command in turn, and hold it to the exit code that the README states."""
    text = (ripresa.folder / "README.md").read_text()
    for command, code in re.findall(r"^ripresa (.*?)(?:  # exits with (\d))?$", text, re.M):
        if command == "worker":
            yield ripresa.worker()
        else:
            outcome = ripresa(*shlex.split(command))
            assert outcome.code == int(code or 0), outcome.err
            yield outcome


def test_every_example_has_a_test():
    here = {name.split("_")[1] for name in globals() if name.startswith("test_")}
    elsewhere = {"integration", "ticket"}  # in tests/repos
    assert {each.parent.name for each in EXAMPLES.glob("*/README.md")} <= here | elsewhere


def test_saga_undoes_its_bookings_last_first(ripresa):
    booked, declined, shown = readme(ripresa)
    assert list(booked.json) == ["flight", "hotel", "car"] and "cancelled" not in booked.err
    references = re.findall(r"booked .*: (\S+)", declined.err)
    assert len(references) == 3
    assert re.findall(r"cancelled (\S+)", declined.err) == references[::-1]
    assert "Declined" in shown.out and "ripresa retry" not in shown.out


def test_approval_pays_only_if_it_comes_in_time(ripresa):
    waiting, listed, _, paid, late = readme(ripresa)
    assert "paid" not in waiting.err and "ada claims 480.00" in listed.out
    assert paid.json == {"paid": True} and "paid ada 480.00" in paid.err
    assert late.json == {"paid": False, "why": "not answered in time"}


def test_fanout_keeps_to_what_the_service_allows(ripresa):
    done, shown = readme(ripresa)
    assert done.json == {"made": 11, "failed": {"lisbon/notes.txt": "BadImage"}}
    assert "11 of 12 made" in shown.out


def test_chat_remembers_across_processes(ripresa):
    _, _, second, last, transcript = readme(ripresa)
    assert second.json == "How does 'the strike' bear on 'my late parcel'?"
    assert last.json == "Goodbye." and len(transcript.json) == 4


def test_monitor_pages_once_and_its_journal_stays_short(ripresa):
    ripresa.write("shop.down", "")
    commands = readme(ripresa)
    _, _, worker = next(commands), next(commands), next(commands)
    eventually(lambda: ripresa("show", "shop", "--json").json["generation"] > 0)
    shown, _ = commands
    assert '"down"' in shown.out and shown.out.count("health.check") <= 1
    assert ripresa("resume", "shop", "--json").json["status"] == "cancelled"
    worker.terminate()
    assert Outcome(worker).err.count("ALERT: shop is down") == 1


def test_transfers_conserve_the_total(ripresa):
    _, moved, overdrawn, state = readme(ripresa)
    assert moved.json == {"ada": 7500, "bo": 2500}
    assert "InsufficientFunds" in overdrawn.err and state.json["cents"] == 2500

    transfers = [
        {"from": "ada", "to": "bo", "cents": 700},
        {"from": "bo", "to": "ada", "cents": 90},
    ]
    at_once = [
        ripresa.spawn("run", "transfer.py", "--params", json.dumps(t)) for t in transfers * 2
    ]
    assert [Outcome(each).code for each in at_once] == [0] * 4
    balances = [ripresa("entity", "Account", key).json["cents"] for key in ("ada", "bo")]
    assert balances == [6280, 3720]


def test_widgets_are_dispatched_once_paid_for(ripresa):
    _, payment_id, _, paid, _, order, stock = readme(ripresa)
    assert (payment_id.json, paid.json) == ("ada", "paid")
    assert order.json == {"status": "dispatched", "percent": 100}
    assert stock.json == {"left": 99}


WIDGET_TESTS = """
import pytest
from app import app, checkout
from fastapi.testclient import TestClient
from ripresa.testing import Kit
from web import api

@pytest.mark.parametrize(("asks", "minutes"), [(False, 5), (True, 15)])
def test_a_buyer_who_walks_away_keeps_no_widget(asks, minutes):
    with Kit(app) as kit:
        if asks:
            kit.request("payment_id", None)
        outcome = kit.run(checkout)
    assert (outcome.result, outcome.elapsed) == ("cancelled", minutes * 60)
    assert outcome.entities["Stock/widget"] == {"left": 100}

def test_the_last_widget_goes_to_one_buyer_at_a_time():
    with TestClient(api) as shop:
        assert [shop.post("/orders/ada").json() for _ in range(2)] == ["ada", "ada"]
        assert shop.post("/orders/bo").status_code == 409
        for _ in range(2):
            assert shop.post("/payments/ada", json={"accepted": False}).json() == "cancelled"
        assert shop.post("/orders/cy").json() == "cy"
        assert shop.post("/orders/di").status_code == 409
        assert shop.post("/payments/cy", json={"accepted": True}).json() == "paid"
        assert shop.get("/orders/bo").json()["status"] == "cancelled"
"""


def test_widgets_that_are_not_paid_for_go_back_into_stock(ripresa):
    assert ripresa("entity", "Stock", "widget", "recount", '{"left": 1}').code == 0
    outcome = ripresa(ripresa.write("test_shop.py", WIDGET_TESTS), module="pytest")
    assert outcome.code == 0, outcome.out
