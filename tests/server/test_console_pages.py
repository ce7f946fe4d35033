"""What the console tells the person on call, and how it rides out an outage."""

import asyncio
import re
from typing import Literal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, Field
from support.runs import until
from support.serving import serving, shop

from ripresa.protocol.errors import Unreachable
from ripresa.server import app as server_app

EXACT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
ASKS = 'def run(ctx):\n    ctx.wait_approval(reason="may I?")\n'
PAYS = 'def run(ctx):\n    ctx.log("paying")\n    ctx.call("pay")\n'


class Parcel(BaseModel):
    order: str = Field(description="As on the invoice.")
    cents: int
    speed: Literal["slow", "fast"] = "slow"
    gift: bool = False
    kilos: float | None = None
    tags: list[str] = []


def ship(ctx, parcel: Parcel) -> Parcel:
    return parcel


@pytest.fixture
def app():
    app, outcomes = shop(), [OSError("the bank is away"), None]
    app.workflow(ship)

    @app.capability
    async def pay() -> None:
        if error := outcomes.pop(0):
            raise error

    return app


@pytest.fixture
def served(app, tmp_path):
    with serving(tmp_path, app) as served:
        yield served


def test_a_failure_marks_its_lines_until_a_retry_mends_it(console):
    console.runtime.publish(console.file(PAYS), "pays")
    console.runtime.start("pays", id="r").wait()
    console.runtime.publish(console.file(ASKS), "pays")
    page = console.open("runs/r")
    console.shows("pays@1 (the latest is 2)")
    expect(page.locator("main .facts").first).to_contain_text(EXACT)
    expect(page.locator(".traceback .raised")).to_have_text([re.compile("in pay$"), "raise error"])
    console.shows('ctx.call("pay")', ".source .raised")
    page.locator(".failure").get_by_role("button", name="job.py:3").click()
    console.shows('ctx.call("pay")', ".source .marked")
    console.press("Retry")
    console.press("Retry")
    console.has_status("completed")
    expect(page.locator(".node.step")).to_have_attribute("data-status", "completed")
    console.shows("1 retried", ".node.step")
    expect(page.locator(".raised")).to_have_count(0)


def test_a_retry_that_would_be_refused_gives_way_to_the_reason(console):
    run = console.start('def run(ctx):\n    raise ValueError("no")\n')
    before = run.wait()
    page = console.open("runs/r")
    console.shows("it would fail in the same way", ".notice")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert run.info() == before


def test_a_card_has_the_params_an_earlier_rejection_and_the_time_of_its_decision(console):
    text = """\
def run(ctx):
    try:
        ctx.wait_approval(reason="all of it?")
    except Exception:
        pass
    ctx.wait_approval(reason="half of it?")
"""
    run = console.start(text, {"order": "SO-2088", "rate": 1.0})
    run.drive()
    run.reject(by="grace", note="too much")
    run.drive()
    page = console.open("approvals")
    console.shows('"order": "SO-2088", "rate": 1.0', ".approval")
    console.shows(re.compile("all of it.*Rejected by grace: too much"), ".approval .notice")
    console.press("Approve")
    console.shows(EXACT, ".outcome")
    console.go("runs/r")
    expect(page.locator(".steps summary").first).to_contain_text(EXACT)


def test_the_oldest_approval_is_first_and_none_is_out_of_reach(console):
    many = """\
import asyncio
async def run(ctx):
    await asyncio.gather(*[ctx.wait_approval(reason=f"item {n}.") for n in range(26)])
"""
    run = console.start(many, id="oldest")
    run.drive()
    console.start(ASKS, id="newest").drive()
    page = console.open("approvals")
    cards = page.locator(".approval header a")
    expect(cards).to_have_text(["oldest"] * 25)
    console.press("Show more")
    expect(cards).to_have_text(["oldest"] * 26 + ["newest"])
    expect(page.get_by_role("button", name="Approve")).to_have_count(27)
    page.locator(".approval", has_text="item 25.").get_by_role("button", name="Approve").click()
    console.shows("Approved", ".decided")
    assert run.report().history.steps[25].decision.approved


def test_a_signal_that_nothing_reads_does_not_pass_for_a_success(console):
    run = console.start('def run(ctx):\n    ctx.wait_signal("paid")\n    ctx.wait_signal("sent")\n')
    page = console.open("runs/r")
    console.press("Send a signal")
    page.get_by_label("Name").fill("piad")
    console.press("Send")
    console.shows("waits only for: paid, sent", "dialog")
    page.get_by_label("Name").fill("sent")
    console.press("Send")
    console.shows("has not read 1 signal: sent")
    run.cancel()
    console.shows("ended with 1 signal unread")


def test_a_delayed_run_says_that_it_has_not_begun(console):
    console.start(ASKS, delay="2h")
    console.open("runs/r")
    console.shows("a timer (its start is delayed), due in 2 h")


def test_a_start_form_comes_from_the_schema(console):
    page = console.open("workflows/ship")
    console.press("Start a run")
    console.shows("As on the invoice.", "dialog")
    page.get_by_label("order").fill("007")
    page.get_by_label("cents").fill(str(2**70))
    page.get_by_label("speed").select_option("fast")
    page.get_by_label("tags").fill('["a"]')
    console.press("Edit as JSON")
    json = page.get_by_label("Params, as JSON")
    typed = json.input_value()
    json.fill(typed.replace("{", '{"colour": 1,'))
    console.press("Use the form")
    console.shows("cannot show this JSON", "dialog")
    json.fill(typed.replace("{", '{"gift": true,'))
    console.press("Use the form")
    expect(page.get_by_label("gift")).to_have_value("true")
    page.get_by_label("kilos").fill("2.0")
    console.press("Start")
    console.shows('"kilos": 2.0', ".result")
    (info,) = console.runtime.list()
    given = {"order": "007", "cents": 2**70, "speed": "fast", "gift": True, "kilos": 2.0}
    assert console.runtime.get(info.id).report().history.params == given | {"tags": ["a"]}


def test_an_entity_shows_its_lock_and_last_error_and_a_mistyped_key_shows_no_state(console):
    counter = console.runtime.entity("Counter", "a")
    counter.signal("add", {"amount": -1})
    until(lambda: (info := counter.info()) and info.error)
    holds = 'def run(ctx):\n    with ctx.lock([["Counter", "a"]]):\n        ctx.wait_signal("go")\n'
    console.start(holds, id="holder")
    page = console.open("entities/Counter/a")
    console.shows("locked by holder")
    console.shows("only up", ".failure")
    console.go("entities/Counter/b")
    console.shows("No entity with this key")
    expect(page.locator("main pre")).to_have_count(0)


def test_the_workers_are_listed_with_what_they_offer(console):
    (worker,) = console.runtime.workers()
    console.open("workers")
    for text in (f"pid {worker.pid}", worker.app_version, "refund", "Counter"):
        console.shows(text, ".card")


def test_a_new_tab_is_signed_in_and_signing_out_reaches_it(console):
    console.start(ASKS)
    page = console.open()
    other = page.context.new_page()
    other.goto(f"{console.served.url}/#/runs/r")
    expect(other.locator(".reason")).to_have_text("may I?")
    assert other.evaluate("localStorage.length") == 0
    console.press("Sign out")
    expect(other.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("hangs", [False, True])
def test_an_outage_of_the_store_is_named_and_outlived(console, monkeypatch, hangs):
    run = console.start(ASKS)
    page = console.open("runs/r")
    console.shows("may I?", ".steps")
    store, is_out = console.runtime._target.worker.store, True

    def out(method):
        async def call(*arguments):
            while is_out and hangs:
                await asyncio.sleep(0.02)
            if is_out:
                raise Unreachable("cannot reach the store")
            return await method(*arguments)

        return call

    monkeypatch.setattr(server_app, "_READY_SECONDS", 0.1)
    for name in ("get", "search"):
        monkeypatch.setattr(store, name, out(getattr(store, name)))
    try:
        console.shows(re.compile("cannot reach its store.*out of date"), ".banner")
        if not hangs:
            page.reload()
            console.shows("cannot reach its store", ".banner")
    finally:
        is_out = False
    run.approve()
    console.has_status("completed")
    expect(page.locator(".banner")).to_be_hidden()


def test_going_back_restores_the_scroll_position_and_the_focus(console):
    for number in range(30):
        console.start("def run(ctx):\n    pass\n", id=f"r{number}").wait()
    page = console.open("runs?status=completed")
    link = page.get_by_role("link", name="r0", exact=True)
    link.focus()
    top = page.evaluate("scrollY")
    link.press("Enter")
    console.has_status("completed")
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top > 0


def test_a_step_that_changes_keeps_the_place_in_its_text(console):
    text = 'def run(ctx):\n    ctx.wait_approval(reason="word " * 2000)\n'
    run = console.start(text)
    page = console.open("runs/r")
    console.shows("word", ".reason")
    page.locator(".steps summary").click()
    pane = page.locator(".detail .text").first
    pane.focus()
    pane.evaluate("it => { it.scrollTop = 100 }")
    run.approve()
    console.shows("Approved by", ".detail")
    expect(pane).to_be_focused()
    assert pane.evaluate("it => it.scrollTop") == 100
