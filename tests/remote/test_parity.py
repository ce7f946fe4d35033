"""The same commands, on a store and through a server, say the same."""

import re
from pathlib import Path

import pytest
from support.command_line import Outcome, Project

BIG = 2**80 + 1


def timeless(value, ignored):
    if isinstance(value, list):
        return [timeless(each, ignored) for each in value]
    if isinstance(value, str):
        return re.sub(r"^(\d+)-[0-9a-f]{8}$", r"\1", value)  # an approval's id ends at random
    if not isinstance(value, dict):
        return value
    return {
        key: each is None if key in ignored or key.endswith("_at") else timeless(each, ignored)
        for key, each in value.items()
    }


class Both:
    def __init__(self, here, there, served):
        self._here, self._there, self._served = here, there, served

    def write(self, name, text):
        self._here.write(name, text)
        self._there.write(name, text)

    def program(self, *body):
        self._here.program(*body)
        self._there.program(*body)

    def __call__(self, *arguments, code=0, ignore=(), only=None):
        env = {"RIPRESA_SERVER": self._served.url, "RIPRESA_TOKEN": self._served.token}
        processes = [
            self._here.spawn(
                "--json", *arguments, env={"PYTHONPATH": str(Path(__file__).parents[1])}
            ),
            self._there.spawn("--json", *arguments, env=env),
        ]
        here, there = map(Outcome, processes)
        assert (here.code, there.code) == (code, code), (here.out, here.err, there.out, there.err)
        said = [{key: o.json[key] for key in only} if only else o.json for o in (here, there)]
        assert timeless(said[1], ("at", *ignore)) == timeless(said[0], ("at", *ignore))
        return there.json


@pytest.fixture
def both(tmp_path, ripresa, served):
    here = Project(tmp_path / "local")
    here.write("app.py", "from support.serving import shop\napp = shop()\n")
    here.write("ripresa.toml", 'app = "app.py"')
    yield Both(here, ripresa, served)
    here.close()
    assert not (ripresa.folder / ".ripresa").exists()


# A server moves a run on as soon as it has the input, so its status is anyone's guess.
RECEIPT = ("id", "workflow", "tier")


def test_a_program_with_a_sibling_is_checked_run_and_shown(both):
    both.write("words.py", "GREETING = 'olá'\r\n")
    both.write(
        "flow.py",
        """
        from .words import GREETING
        def run(ctx):
            ctx.log(GREETING)
            return [GREETING, ctx.call("echo", {"value": ctx.params["n"]})]
        """,
    )
    assert both("check", "flow.py")["topology"]
    ran = both("run", "flow.py", "--id", "a", "--params", f'{{"n": {BIG}}}')
    assert ran["result"] == ["olá", BIG]
    assert both("show", "a")["steps"][0]["result"] == BIG
    both("run", "flow.py", "--id", "a", code=2)
    both("run", "flow.py", "--id", "b", "--transient", "--params", '{"n": 1}')
    assert [run["id"] for run in both("list", "--since", "1960-01-01", "--limit", "1")] == ["b"]
    assert [run["id"] for run in both("list", "--status", "completed", "--after", "b")] == ["a"]
    assert both("prune", "--older-than", "0s")["runs"] == 2
    assert both("show", "a", code=2)["error"]["type"] == "NotFound"


def test_an_invalid_program_gets_the_same_diagnostics(both):
    both.program('return ctx.call("ecko")')
    both("check", "flow.py", code=2)
    assert both("run", "flow.py", code=2)["diagnostics"][0]["code"] == "unknown-capability"


def test_a_run_takes_input(both):
    both.program(
        'first = ctx.wait_signal("go")',
        'ctx.reply(ctx.wait_request("what"), first)',
        'return ctx.wait_approval(reason="sure?")["note"]',
    )
    assert both("run", "flow.py", "--id", "a", code=3)["waiting_for"][0]["name"] == "go"
    both("signal", "a", "go", "7", only=RECEIPT)
    assert both("ask", "a", "what", "--id", "q")["reply"] == 7
    both("approve", "a", "--note", "fine", only=(*RECEIPT, "approval"))
    assert both("resume", "a")["result"] == "fine"
    assert both("signal", "a", "go", code=2)["error"]["type"] == "AlreadyFinished"


def test_runs_are_rejected_and_cancelled(both):
    both.program('ctx.wait_signal("go")', "ctx.wait_approval()")
    both("start", "flow.py", "--id", "a", "--signal", "go", only=RECEIPT)
    both("resume", "a", code=3)
    both("reject", "a", "--by", "ada", only=(*RECEIPT, "approval"))
    assert both("resume", "a", code=1, only=("status",))["error"]["type"] == "Rejected"
    both("run", "flow.py", "--id", "b", code=3)
    assert both("cancel", "b")["status"] == "cancelled"


def test_a_failed_run_is_repaired(both):
    both.program('return 1 / ctx.call("echo", {"value": 0})')
    both("run", "flow.py", "--id", "a", code=1)
    both.program('return 1 / ctx.call("echo", {"value": 1})')
    assert not both("replay", "flow.py", "a", code=1)[0]["matches"]
    both.program('return 1 + ctx.call("echo", {"value": 0})')
    both("publish", "flow.py")
    both("upgrade", "flow", "a")
    assert both("retry", "a")["result"] == 1


def test_a_commit_with_no_review(both):
    both.program("return 1")
    both("run", "flow.py", "--id", "a")
    assert "no review" in both("findings", "shop", "abc1234", code=2)["error"]["message"]


def test_workflows_and_schedules(both):
    both.program("return 1")
    both("publish", "flow.py", "--name", "nightly")
    assert len(both("workflows", ignore=("policies",))) == 1
    assert len(both("workflows", "nightly", ignore=("policies",))) == 1
    both("workflows", "daily", code=2)
    assert both("run", "nightly@1", "--id", "a")["result"] == 1
    both("schedule", "set", "s", "nightly", "0 0 29 2 *", "--timezone", "Europe/Rome")
    assert len(both("schedule", "list")) == 1
    assert both("schedule", "pause", "s")["paused"]
    years = ("2000-01-01T00:00Z", "--until", "2005-01-01T00:00Z")
    assert not both("schedule", "resume", "s")["paused"]
    assert both("schedule", "trigger", "s", only=("workflow",))["id"].startswith("s@")
    assert both("schedule", "backfill", "s", *years, only=("backfill",))["backfill"] == 2
    both("schedule", "remove", "s")
    both("schedule", "remove", "s", code=2)


@pytest.mark.parametrize("key", ["..", "é/../?#%2F"])
def test_entities(both, key):
    assert both("entity", "Counter", key, "add", '{"amount": 2}') == 2
    assert both("entity", "Counter", key, "add", '{"amount": -1}', code=1)["error"]
    assert both("entity", "Counter", key) == {"value": 2}
    assert [each["key"] for each in both("entity")] == [key]
    for _ in range(2):
        assert both("entity", "Counter", key, "add", '{"amount": 3}', "--id", "once") == 5
    both("entity", "Counter", key, "add", '{"amount": 1}', "--signal", only=("name", "key"))
