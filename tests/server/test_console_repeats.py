"""In the console, a stray press, a repeat or an old answer does not pass for a new one."""

import re

import pytest
from playwright.sync_api import expect
from support.runs import until
from support.serving import serving, shop

ASKS = 'def run(ctx):\n    ctx.wait_approval(reason="may I?")\n'
ASKS_TWICE = f'{ASKS}    ctx.wait_approval(reason="and this?")\n'
WAITS = 'def run(ctx):\n    ctx.wait_signal("stop")\n    ctx.wait_signal("go")\n'

# These press from within the page, in the very frame in which a button appears or moves.
PRESS_WHEN_NEW = """(label) => {
  window.pressed = new Promise((resolve) => {
    const look = () => {
      const found = [...document.querySelectorAll("button")].find((b) => b.textContent === label);
      found ? resolve(found.click()) : requestAnimationFrame(look);
    };
    look();
  });
}"""
PRESS_WHEN_MOVED = """(button) => {
  const top = button.getBoundingClientRect().top;
  window.pressed = new Promise((resolve) => {
    const look = () =>
      button.getBoundingClientRect().top === top
        ? requestAnimationFrame(look)
        : resolve(button.click());
    look();
  });
}"""


@pytest.fixture
def app():
    return shop()


@pytest.fixture
def served(app, tmp_path):
    with serving(tmp_path, app) as served:
        yield served


@pytest.fixture
def posts(console):
    """The last word of the path of each request that could act."""
    found = []
    console.page.on(
        "request", lambda each: each.method == "POST" and found.append(each.url.split("/")[-1])
    )
    return found


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def middle_of(locator):
    expect(locator).to_be_enabled()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def waiting(console, text, id):
    run = console.start(text, id=id)
    run.drive()
    return run


def lose_next_answer(page, pattern, instead=None):
    """The server acts on the request, and the page gets no answer, or the one given."""

    def lose(route):
        assert route.fetch().ok
        route.fulfill(**instead) if instead else route.abort()

    page.route(pattern, lose, times=1)


def hold_next(page, pattern):
    """Keeps one request from the server. Gives a function that waits for it, and gives it."""
    held = []
    page.route(pattern, lambda route: route.continue_() if held else held.append(route))
    # Route handlers run only while Playwright is being called.
    return lambda: until(lambda: page.wait_for_timeout(20) or held)[0]


def signals(run):
    return [each.payload for each in run.report().history.unread_signals]


@pytest.mark.parametrize("address", ["approvals", "runs/r"])
def test_a_second_click_in_the_same_place_decides_nothing(console, posts, address):
    run, other = waiting(console, ASKS_TWICE, "r"), waiting(console, ASKS, "other")
    page = console.open(address)
    place = middle_of(button(page.locator(".approval").first, "Approve"))
    page.mouse.click(*place)
    console.shows("Approved by token:operator")
    expect(button(page.locator(".approval", has_text="and this?"), "Approve")).to_be_enabled()
    page.mouse.click(*place)
    expect(page.locator(".approval").first).to_contain_text("may I?")
    assert posts == ["approve"]
    assert [each.info().status for each in (run, other)] == ["waiting", "waiting"]


def test_cards_that_end_elsewhere_stay_in_place_with_their_outcomes(console):
    loops = f"{ASKS}    ctx.continue_as_new({{}})\n"
    texts = {"no": ASKS, "gone": ASKS, "loop": loops, "last": ASKS}
    runs = {id: waiting(console, text, id) for id, text in texts.items()}
    page = console.open("approvals")
    cards = page.locator(".approval")
    expect(button(page, "Approve")).to_have_count(4)
    place = middle_of(button(cards.nth(3), "Approve"))
    # Otherwise the page could see the approval of `loop` before its next generation replaces it.
    poll = hold_next(page, re.compile("order=oldest"))()
    runs["no"].reject(by="grace", note="too much")
    runs["gone"].cancel()
    runs["loop"].approve()
    until(lambda: runs["loop"].info().generation)
    poll.continue_()
    expect(cards.nth(0)).to_contain_text("Rejected by grace: too much")
    expect(cards.nth(1)).to_contain_text("stopped waiting")
    expect(cards.nth(2)).to_contain_text("no longer open")
    expect(cards).to_have_count(5)
    assert middle_of(button(cards.nth(3), "Approve")) == place
    console.press("Clear decided")
    expect(cards.locator("header a")).to_have_text(["last", "loop"])


def test_a_new_or_moved_button_takes_no_press_at_once(console, posts):
    page = console.open("approvals")
    page.evaluate(PRESS_WHEN_NEW, "Approve")
    first = waiting(console, ASKS, "first")
    page.evaluate("pressed")
    second = waiting(console, ASKS, "second")
    approve = button(page.locator(".approval", has_text="second"), "Approve")
    expect(approve).to_be_enabled()
    approve.evaluate(PRESS_WHEN_MOVED)
    first.reject(note="a long note " * 100)
    page.evaluate("pressed")
    expect(approve).to_be_enabled()
    assert posts == []
    approve.click()
    assert second.wait().status == "completed"


def test_the_keyboard_stays_on_its_card(console, posts):
    first, second = waiting(console, ASKS, "first"), waiting(console, ASKS_TWICE, "second")
    page = console.open("approvals")
    approve = button(page, "Approve").nth(1)
    expect(approve).to_be_enabled()
    approve.focus()
    waiting(console, ASKS, "third")
    console.shows("third")
    page.keyboard.press("Enter")
    expect(page.locator(".outcome")).to_be_focused()
    expect(button(page.locator(".approval", has_text="and this?"), "Approve")).to_be_enabled()
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    assert posts == ["approve"]
    assert first.info().status == "waiting"
    assert second.info().waiting_for[0].detail == "and this?"


def test_a_held_key_does_not_confirm_the_dialog_that_it_opened(console, posts):
    run = waiting(console, WAITS, "r")
    page = console.open("runs/r")
    expect(button(page, "Cancel run")).to_be_enabled()
    button(page, "Cancel run").focus()
    page.keyboard.down("Enter")
    expect(button(page.get_by_role("dialog"), "Cancel run")).to_be_enabled()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert posts == []
    page.keyboard.press("Enter")
    assert run.wait().status == "cancelled"


def test_a_decision_whose_answer_is_lost_still_shows(console):
    waiting(console, ASKS_TWICE, "r")
    page = console.open("runs/r")
    lose_next_answer(page, "**/approve")
    console.press("Approve")
    console.shows("Approved by token:operator", ".decided")


@pytest.mark.parametrize(
    "instead",
    [
        None,
        {"status": 504, "body": "Gateway Timeout"},
        {"status": 200, "content_type": "text/html", "body": "Sign in"},
        {"status": 200, "content_type": "application/json", "body": '{"id": "'},
    ],
)
def test_start_after_a_lost_answer_starts_one_run(console, instead):
    console.runtime.publish(console.file(WAITS), "nap")
    page = console.open("workflows/nap")
    lose_next_answer(page, "**/v1/runs", instead)
    console.press("Start a run")
    console.press("Start")
    console.shows("may have taken effect", "dialog")
    console.press("Start")
    console.has_status("waiting")
    assert len(console.runtime.list()) == 1


def test_a_signal_keeps_its_id_until_it_succeeds_or_changes(console):
    run = waiting(console, WAITS, "r")
    page = console.open("runs/r")

    def send(payload, is_lost=False):
        if not page.get_by_role("dialog").count():
            console.press("Send a signal")
        if is_lost:
            lose_next_answer(page, "**/signal")
        page.get_by_label("Name").fill("go")
        page.get_by_label("Payload").fill(payload)
        console.press("Send")
        if is_lost:
            console.shows("safe to send it again", "dialog")
        else:
            expect(page.get_by_role("dialog")).to_have_count(0)

    send("1.0", is_lost=True)
    page.reload()
    console.press("Send a signal")
    expect(page.get_by_label("Payload")).to_have_value("1.0")
    console.shows("sent before", "dialog")
    send("1.0")
    assert repr(signals(run)) == "[1.0]"
    send("1.0")
    send("2", is_lost=True)
    send("3", is_lost=True)
    assert repr(signals(run)) == "[1.0, 1.0, 2, 3]"
    page.keyboard.press("Escape")
    console.press("Sign out")
    assert page.evaluate("sessionStorage.length") == 0


def test_retry_after_a_lost_answer_does_not_retry_the_next_failure(app, console):
    tries = []

    @app.capability
    async def pay() -> None:
        tries.append(1)
        raise ValueError("the bank is away")

    run = waiting(console, 'def run(ctx):\n    ctx.call("pay")\n', "r")
    page = console.open("runs/r")
    lose_next_answer(page, "**/retry")
    console.press("Retry")
    console.press("Retry")
    console.shows("may have taken effect", "dialog")
    until(lambda: len(tries) == 2 and run.info().status == "failed")
    console.press("Retry")
    console.shows("has changed since", "dialog")
    assert len(tries) == 2


def test_a_hung_page_says_that_it_is_out_of_date_and_recovers(console):
    run = waiting(console, WAITS, "r")
    page = console.open("runs/r")
    console.shows("wait_signal", ".steps")
    hold_next(page, "**/summary")()
    run.cancel()
    console.shows("This page is out of date", ".banner")
    console.has_status("cancelled")
    expect(page.locator(".banner")).to_be_hidden()


def test_a_late_answer_leaves_another_page_alone(console):
    console.runtime.publish(console.file(WAITS), "nap")
    waiting(console, WAITS, "r")
    page = console.open("workflows/nap")
    start, summary = hold_next(page, "**/v1/runs"), hold_next(page, "**/summary")
    console.press("Start a run")
    console.press("Start")
    late = [start()]
    console.go("runs/r")
    late.append(summary())
    console.go("lanes")
    console.shows("no repo")
    for route in late:
        route.fulfill(response=route.fetch())
    with page.expect_response("**/lanes"):
        pass
    assert (page.title(), page.url[-7:]) == ("Lanes · Ripresa", "#/lanes")

    # The person never saw that start succeed, so doing it again finds the same run.
    console.go("workflows/nap")
    console.press("Start a run")
    console.press("Start")
    console.has_status("waiting")
    assert len(console.runtime.list(workflow="nap")) == 1


def test_a_late_sign_in_does_not_replace_a_newer_one(console):
    page, served = console.page, console.served
    held = hold_next(page, "**/session")
    page.goto(f"{served.url}/#token={served.token}")
    route = held()
    page.goto(f"{served.url}/#token={served.mint('read', name='guest')}")
    console.shows("guest", ".top")
    route.fulfill(response=route.fetch())
    with page.expect_response("**/v1/approvals?*"):
        pass
    console.shows("guest", ".top")
