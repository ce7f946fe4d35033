"""The console's actions on schedules, forks and queries."""

import pytest
from playwright.sync_api import expect
from support.runs import until
from support.serving import serving, shop

from ripresa import Policy


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path, shop()) as served:
        yield served


def test_a_schedule_is_paused_resumed_caught_up_and_run_now(console):
    runtime = console.runtime
    runtime.publish(console.file("def run(ctx):\n    pass\n"), "report")
    runtime.schedule("leap", "report", "0 0 29 2 *", overlap="allow")
    page = console.open("schedules")
    for verb, paused in (("Pause", True), ("Resume", False)):
        console.press(verb)
        console.press(verb)
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(page.locator("td .badge")).to_have_count(int(paused))
        assert runtime.schedules()[0].paused == paused

    console.press("Catch up")
    page.get_by_label("From").fill("2015-06-01T00:00")
    page.get_by_label("Until").fill("2021-06-01T00:00")
    console.press("Catch up")
    until(lambda: len(runtime.list()) == 2)
    assert {each.id[:13] for each in runtime.list()} == {"leap@20160229", "leap@20200229"}
    console.shows(runtime.schedules()[0].last_run)
    expect(page.get_by_role("dialog")).to_have_count(0)

    console.press("Run now")
    elsewhere = runtime.trigger_schedule("leap")
    console.press("Run now")
    console.shows(f"started the run {elsewhere.id} since", "dialog")
    console.press("Close")
    console.shows(elsewhere.id)
    console.press("Run now")
    console.press("Run now")
    console.has_status("completed")
    assert len(runtime.list()) == 4

    bound = console.served.mint("read", "admin", policy=Policy(require_approval=["refund"]))
    console.open("schedules", bound)
    expect(page.locator("td button")).to_have_text(["Pause"])


def test_a_run_is_forked_from_a_step_onto_the_latest_version(console):
    text = (
        'def run(ctx):\n    return [ctx.call("echo", {"value": each}) for each in ("a", "old")]\n'
    )
    console.runtime.publish(console.file(text), "pair")
    original = console.runtime.start("pair", id="r")
    before = original.wait()
    console.runtime.publish(console.file(text.replace("old", "new")), "pair")
    page = console.open("runs/r")
    page.locator(".steps summary").nth(1).click()
    console.press("Fork from here")
    page.get_by_label("Program").select_option("pair@2")
    page.get_by_label("Run id").fill("again")
    console.press("Fork")
    console.shows('"new"', ".result")
    console.shows("r, step 1")
    expect(page.locator(".steps .name")).to_have_text(["echo copied", "echo"])
    assert console.runtime.get("again").result() == ["a", "new"]
    assert original.info() == before

    console.open("runs/r", console.served.mint("read", "run"))
    page.locator(".steps summary").nth(1).click()
    console.shows("Arguments", ".steps")
    expect(page.get_by_role("button", name="Fork from here")).to_have_count(0)


def test_a_query_shows_its_answer_or_its_error(console):
    text = """\
def run(ctx):
    stock = {"bolts": 1.0}
    ctx.query("left", lambda item: stock[item])
"""
    console.start(text).wait()
    page = console.open("runs/r")
    console.press("Query")
    page.get_by_label("Arguments").fill('{"item": "bolts"}')
    console.press("Ask")
    expect(page.locator(".answer pre")).to_have_text("1.0")
    page.get_by_label("Arguments").fill('{"item": "nuts"}')
    console.press("Ask")
    console.shows("KeyError", "dialog")
    expect(page.locator(".answer pre")).to_have_count(0)
