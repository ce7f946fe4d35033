"""The console's first page: finding a run, and mending the runs that failed for one cause."""

import pytest
from playwright.sync_api import expect
from support.serving import serving, shop

from ripresa.runtime import finding

DONE = "def run(ctx):\n    pass\n"
PAYS = 'def run(ctx):\n    ctx.call("pay")\n'
MARKUP = "<b>bold</b>"


@pytest.fixture
def app():
    return shop()


@pytest.fixture
def served(app, tmp_path):
    with serving(tmp_path, app) as served:
        yield served


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def listed(page):
    return expect(page.locator(".runs td:first-child > a"))


def test_one_box_finds_an_id_a_part_of_one_a_label_or_a_value(console):
    console.start(DONE, {"order": "SO-2088"}, id="checkout-1").wait()
    console.start(DONE, {"query": "page=2"}, id="checkout-12", labels={"note": MARKUP}).wait()
    console.start(DONE, id="refund-1", labels={"tenant": "acme"}).wait()
    page = console.open()
    for text, ids in {
        "checkout-1": ["checkout-1", "checkout-12"],
        "fund": ["refund-1"],
        "so-2088": ["checkout-1"],
        "tenant=acme": ["refund-1"],
        "page=2": ["checkout-12"],
        "": ["refund-1", "checkout-12", "checkout-1"],
    }.items():
        find(page, text)
        listed(page).to_have_text(ids)
    page.get_by_role("link", name=f"note={MARKUP}").click()
    listed(page).to_have_text(["checkout-12"])


def test_a_search_says_how_far_it_got_and_goes_on(console, monkeypatch):
    monkeypatch.setattr(finding, "SCANNED_RUNS", 16)
    console.start(DONE, {"order": "SO-2088"}, id="oldest").wait()
    for number in range(20):
        console.start(DONE, id=f"r{number}").wait()
    page = console.open()
    find(page, "oldest")
    listed(page).to_have_text(["oldest"])
    find(page, "SO-2088")
    console.shows("No run here matches")
    console.shows("Searched 16 runs, back to 20", ".reach")
    page.get_by_role("link", name="Search older runs").click()
    listed(page).to_have_text(["oldest"])
    console.shows("Searched 5 runs, back to the oldest", ".reach")


def test_the_runs_of_one_cause_are_retried_together(app, console):
    is_away = True

    @app.capability
    async def pay() -> None:
        if is_away:
            raise ConnectionError(MARKUP)

    paying = [console.start(PAYS, id=f"pay-{number}") for number in range(52)]
    hopeless = console.start('def run(ctx):\n    raise ConnectionError("no")\n', id="hopeless")
    other = console.start('def run(ctx):\n    raise KeyError("sku")\n', id="other")
    assert {each.wait().status for each in (*paying, hopeless, other)} == {"failed"}
    page = console.open()
    console.shows("54 failed", ".tiles")

    expect(page.locator('.causes td[data-title="Runs"]')).to_have_text(["53 runs", "1 run"])
    page.get_by_role("button", name="Retry all").first.click()
    console.shows("49 of the newest 50 could go on", "dialog")
    assert {each.info().status for each in paying} == {"failed"}
    is_away = False
    console.press("Retry all")
    report = page.get_by_role("dialog", name="Retried 52 runs")
    expect(report).to_contain_text("run hopeless cannot be retried")
    assert {each.wait().status for each in paying} == {"completed"}
    console.press("Close")
    console.shows("2 failed", ".tiles")
    page.locator(".causes tr", has_text="KeyError").get_by_role("link", name="1 run").click()
    listed(page).to_have_text(["other"])


def test_the_waiting_runs_that_a_search_finds_are_cancelled_together(console):
    waits = 'def run(ctx):\n    ctx.wait_signal("go")\n'
    tenants = {"a": "acme", "b": "acme", "other": "globex"}
    runs = [console.start(waits, id=id, labels={"tenant": name}) for id, name in tenants.items()]
    for run in runs:
        run.drive()
    page = console.open("runs?status=waiting&search=tenant%3Dacme")
    console.press("Cancel all")
    console.shows("status “waiting” and search “tenant=acme”", "dialog")
    console.shows("2 of 2 runs could be cancelled", "dialog")
    assert {each.info().status for each in runs} == {"waiting"}
    console.press("Cancel all")
    expect(page.get_by_role("dialog", name="Cancelled 2 runs")).to_be_visible()
    assert [each.wait().status for each in runs[:2]] == ["cancelled", "cancelled"]
    assert runs[2].info().status == "waiting"
