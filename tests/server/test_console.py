"""The console in a real Chromium, against a real server."""

import json
import re
from typing import Any

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel
from support.models import ModelServer, says
from support.repos import GitRepo
from support.serving import EVERYTHING, ok, serving

from ripresa import App, Policy, Runtime

LONG = 2**70 + 1
HOSTILE = '<img src="/planted" onerror="document.title=1"><script>document.title=1</script>&amp;'

REFUNDS = """\
def run(ctx):
    for order in ctx.params["orders"]:
        ctx.call("echo", {"value": order})
    go = ctx.wait_signal("go")
    ctx.log(ctx.params["reason"])
    decision = ctx.wait_approval(reason=ctx.params["reason"])
    return [go, decision["note"], decision["by"]]
"""
ASKS = 'def run(ctx):\n    ctx.wait_approval(reason="may I?")\n'


@pytest.fixture
def app():
    app = App()

    @app.capability
    async def echo(value: Any) -> Any:
        return value

    @app.entity("Account")
    class Account:
        balance: int = 0

        def add(self, amount: int) -> None:
            self.balance += amount

    return app


@pytest.fixture
def served(app, tmp_path):
    with serving(tmp_path, app, expose=EVERYTHING) as served:
        yield served


def test_a_run_is_started_watched_approved_and_finished(console):
    console.runtime.publish(console.file(REFUNDS), "refunds")
    page = console.open()
    console.press("Start a run")
    page.get_by_role("dialog").get_by_label("Workflow").fill("refunds")
    page.get_by_label("Params").fill('{"orders": [1, 2, 3], "reason": "three refunds"}')
    console.press("Start")

    call, wait, approval = (page.locator(".node.step").nth(n) for n in range(3))
    expect(call).to_contain_text("3 completed")
    expect(wait).to_have_attribute("data-status", "waiting")
    expect(approval).to_have_attribute("data-status", "unreached")

    console.press("Send a signal")
    page.get_by_label("Payload").fill('"now"')
    console.press("Send")
    expect(approval).to_have_attribute("data-status", "waiting")
    console.shows("three refunds", ".approval")
    page.get_by_label("Note").fill("fine")
    console.press("Approve")

    console.has_status("completed")
    expect(approval).to_have_attribute("data-status", "completed")
    (info,) = console.runtime.list()
    go, note, by = result = console.runtime.get(info.id).result()
    assert (go, note) == ("now", "fine")
    assert "operator" in by
    assert json.loads(page.locator(".result").inner_text()) == result


def test_text_stays_text_and_long_integers_stay_exact(console):
    params = {"orders": [LONG, HOSTILE], "reason": f"{HOSTILE}\u202e"}
    run = console.start(f"{REFUNDS}# {HOSTILE}\n", params)
    page = console.open("runs/r")
    console.shows(str(LONG), ".steps")
    console.shows(HOSTILE, ".source")
    console.press("Send a signal")
    page.get_by_label("Payload").fill(f"[-{LONG}, 1.0]")
    console.press("Send")
    console.shows(f"{HOSTILE}\\u202e", ".reason")
    page.get_by_role("tab", name="Logs").click()
    console.shows(HOSTILE, ".logs")
    for address in ("runs", "approvals"):
        console.go(address)
        console.shows(HOSTILE)
        assert page.locator("main img, main script").count() == 0
    page.get_by_label("Note").fill(HOSTILE)
    console.press("Approve")
    assert repr(run.result()[:2]) == repr([[-LONG, 1.0], HOSTILE])
    console.go("runs/r")
    console.shows(f"-{LONG}", ".result")


def test_signing_in_and_out(console):
    page, served = console.page, console.served
    page.goto(served.url)
    for token, problem in (("wrong", "token"), (served.mint("run"), "read scope")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(problem)
    page.get_by_label("Token").fill(served.mint("read", name="guest"))
    page.keyboard.press("Enter")
    console.shows("guest", ".top")
    page.reload()
    console.shows("guest", ".top")
    served.revoke("guest")
    expect(page.get_by_label("Token")).to_be_visible()

    console.open()
    assert served.token not in page.url
    console.press("Sign out")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_only_what_the_token_allows_is_offered(console):
    console.start(f'{ASKS}    ctx.wait_signal("go")\n')
    page = console.open("runs/r", console.served.mint("read"))
    console.shows("needs a token with the approve scope")
    offered = page.get_by_role("button", name=re.compile("^(Approve|Reject|Cancel|Send)"))
    expect(offered).to_have_count(0)
    console.open("runs/r", console.served.mint("read", "run", "signal", "approve"))
    expect(offered).to_have_text(["Reject", "Approve"])
    console.open("runs/r")
    expect(offered).to_have_count(4)


def test_a_gated_call_shows_its_arguments_and_is_rejected_by_keyboard(console):
    text = 'def run(ctx):\n    ctx.call("echo", {"value": "x" * 5000 + "the end"})\n'
    run = console.start(text, policy=Policy(require_approval=["echo"]))
    page = console.open("approvals")
    console.shows("the end")
    page.get_by_label("Note").focus()
    page.keyboard.type("too much")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    console.shows("Nothing waits for a decision")
    assert run.wait().error.type == "Rejected"


def test_a_new_approval_goes_last_and_leaves_a_note_alone(console):
    console.start(ASKS, id="first")
    page = console.open("approvals")
    page.get_by_label("Note").fill("half a tho")
    console.start(ASKS, id="second")
    expect(page.locator(".approval header a")).to_have_text(["first", "second"])
    page.keyboard.type("ught")
    expect(page.get_by_label("Note").first).to_have_value("half a thought")


def test_retry_and_cancel(app, console):
    outcomes = [ValueError("the bank is away"), None]

    @app.capability
    async def pay() -> None:
        if error := outcomes.pop(0):
            raise error

    console.start('def run(ctx):\n    ctx.call("pay")\n    ctx.sleep("1d")\n')
    console.open("runs/r")
    console.has_status("failed")
    console.shows("the bank is away", ".failure")
    console.press("Retry")
    console.press("Retry")
    console.shows("a timer, due in 24 h")
    console.press("Cancel run")
    console.press("Cancel run")
    console.has_status("cancelled")


def test_a_failed_run_is_on_the_first_page_however_old(console):
    console.start('def run(ctx):\n    raise ValueError("long ago")\n', id="old").wait()
    for number in range(55):
        console.start("def run(ctx):\n    pass\n", id=f"new-{number}").wait()
    page = console.open()
    console.shows("long ago", ".causes")
    page.get_by_label("Status").select_option("completed")
    expect(page.locator("tbody tr").first).to_contain_text("new-54")
    page.get_by_role("link", name="Older runs").click()
    expect(page.locator("tbody tr")).to_have_count(5)


def test_a_run_whose_capability_is_missing_is_stuck(console, tmp_path):
    other = App()

    @other.capability
    async def elsewhere() -> None:
        pass

    with Runtime(other, tmp_path / "ripresa.db", serve=False) as runtime:
        runtime.start(console.file('def run(ctx):\n    ctx.call("elsewhere")\n'))
    console.open()
    console.shows("1 stuck", ".tiles")
    console.shows("No worker for elsewhere", ".causes")


def test_a_node_leads_to_its_line_and_its_steps(console):
    text = """\
def run(ctx):
    ctx.call("echo", {"value": "first"})
    ctx.call("echo", {"value": "second"}, key="mine")
    steps = map(lambda n: ctx.call("echo", {"value": n}), [1, 2])
    return list(steps)
"""
    console.start(text).wait()
    page = console.open("runs/r")
    console.shows("Opaque", ".opaque")
    expect(page.locator(".opaque .node.step")).to_contain_text("2 completed")
    page.get_by_title("job.py:3").press("Enter")
    console.shows('key="mine"', ".source .marked")
    expect(page.locator(".steps summary")).to_have_count(1)
    page.locator(".steps summary").press("Enter")
    for text in ('"second"', "1 attempt", "replay"):
        console.shows(text, ".detail")


def tally(ctx):
    return ctx.call("echo", {"value": "mine"})


def test_a_workflow_of_the_app_shows_its_own_lines_and_folds_the_rest(app, console):
    app.workflow(tally)
    console.runtime.run("tally", id="r")
    page = console.open("runs/r")
    page.get_by_title(f"test_console.py:{tally.__code__.co_firstlineno + 1}").press("Enter")
    console.shows('"mine"', ".source .marked")
    assert page.locator(".source").evaluate("it => it.scrollHeight") < 200


class Order(BaseModel):
    cents: int


def charge(order: Order) -> None:
    raise OSError("the bank is away") from KeyError("shelf 41")


def checkout(ctx, order: Order) -> None:
    ctx.call(charge, order)


def test_a_typed_workflow_is_started_and_only_an_operator_sees_its_traceback(app, console):
    app.capability(charge)
    app.workflow(checkout)
    # A first run publishes it. Otherwise its form could replace the JSON in the middle of the test.
    console.runtime.start("checkout", {"cents": 1}).wait()
    page = console.open()
    console.press("Start a run")
    workflow = page.get_by_role("dialog").get_by_label("Workflow")
    workflow.fill("checkout")
    workflow.blur()
    console.press("Edit as JSON")
    page.get_by_label("Params").fill('{"cents": "9"}')
    console.press("Start")
    console.shows("params.cents should be a valid integer", "dialog")
    page.get_by_label("Params").fill('{"cents": 9}')
    console.press("Start")
    console.has_status("failed")
    console.shows("KeyError: 'shelf 41'", ".failure")

    submitter = console.served.mint("run", "read")
    start = {"program": "checkout", "params": {"cents": 9}, "id": "own", "wait": 20}
    ok(console.served.client(submitter).post("/v1/runs", json=start))
    console.press("Sign out")
    console.open("runs/own", submitter)
    console.shows("the bank is away", ".failure")
    assert "shelf 41" not in page.content()


def test_the_timeline_of_a_long_run_is_a_window(console):
    text = """\
import asyncio
async def run(ctx):
    for start in range(0, 100_000, 500):
        await asyncio.gather(*[ctx.call("echo", {"value": start + n}) for n in range(500)])
"""
    console.start(text).result()
    page = console.open("runs/r")
    console.shows("100,000 completed", ".topology")
    console.shows("99,951–100,000 of 100,000", ".pager")  # noqa: RUF001
    page.get_by_label("Go to step").fill("54321")
    page.keyboard.press("Enter")
    expect(page.locator(".steps summary").first).to_contain_text('{"value":54321}')
    assert page.locator("*").count() < 2000


def test_model_output_and_children(app, console):
    model = ModelServer()
    model.script = [says("It is ", HOSTILE)]
    app.role("writer", model="openai-chat:scripted", base_url=f"{model.url}/v1")
    try:
        console.start('def run(ctx):\n    ctx.agent(role="writer", prompt="Say.")\n').result()
    finally:
        model.close()
    page = console.open("runs/r")
    page.get_by_role("tab", name="Model output").click()
    console.shows(f"It is {HOSTILE}", ".said")
    page.keyboard.press("ArrowRight")
    page.get_by_role("tabpanel").get_by_role("link").click()
    console.shows("agent (built in)", "h1")
    console.go("runs")
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.get_by_label("Include built-in runs").check()
    console.shows("agent (built in)", ".runs")


def test_a_commit_is_reviewed_approved_and_seen_in_its_lane(app, console, tmp_path):
    shop = GitRepo(tmp_path).create()
    app.repo("shop", shop.path, checks=[])
    text = """\
def run(ctx):
    where = {"repo": "shop", "branch": "b"}
    ctx.agent(file="migrations/1.sql", content="DROP TABLE orders;\\n<<<<<<<\\n", **where)
    ctx.review(**where)
    return ctx.integrate(**where)
"""
    run = console.start(text, policy=Policy(approve_paths=["migrations/**"]))
    console.open("approvals")
    console.shows("+DROP TABLE orders;", ".diff")
    console.shows("migrations/1.sql:2 it has a conflict marker", ".review")
    console.shows(f"Approving lands {shop.tip('b'):.12}")
    console.press("Approve")
    landed = run.result()["sha"]
    console.go("lanes")
    console.shows(f"landed as {landed:.12}")


def test_workflows_entities_and_schedules_at_phone_width(console):
    runtime = console.runtime
    runtime.publish(console.file(REFUNDS), "refunds")
    runtime.publish(console.file(ASKS), "refunds")
    runtime.schedule("yearly", "refunds", "0 0 1 1 *")
    runtime.entity("Account", "a/b c?").call("add", {"amount": LONG})
    console.start(ASKS, id="r" * 200)
    console.page.set_viewport_size({"width": 360, "height": 740})
    page = console.open()
    for address, text in {
        "runs": "may I?",
        f"runs/{'r' * 200}": "1 waiting",
        "approvals": "may I?",
        "schedules": "0 0 1 1 *",
        "workers": "echo",
        "lanes": "no repo",
        "nowhere": "no page",
        "workflows/refunds": "− echo",  # noqa: RUF001
        "entities": "a/b c?",
    }.items():
        console.go(address)
        console.shows(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    page.get_by_role("link", name="a/b c?").click()
    console.shows(str(LONG))
    console.go("workflows/refunds")
    page.get_by_text("Topology and source").last.click()
    console.shows("wait_signal", ".topology")


def test_the_browser_refuses_markup_and_inline_script(console):
    page = console.open()
    policy = console.served.client("").get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    assert page.evaluate(attempt) == "TypeError"
