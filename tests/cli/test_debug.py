"""`ripresa debug` and `run --debug`, with pdb's commands on the standard input."""

import base64
import os
import re
import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest
from formats import dumps
from formats.step_keys import CASES

FLOW = """\
def helper(ctx, n):
    \"\"\"Double it, and add one.\"\"\"
    doubled = ctx.call("double", {"n": n})
    return doubled + 1

def run(ctx):
    first = helper(ctx, 1)
    second = ctx.call("double", {"n": first})
    zero = 0
    return second / zero
"""
ASYNC_FLOW = (
    FLOW.replace("def ", "async def ")
    .replace("= ctx.", "= await ctx.")
    .replace("= helper", "= await helper")
)
both_styles = pytest.mark.parametrize("flow", [FLOW, ASYNC_FLOW], ids=["blocking", "async"])

pytestmark = pytest.mark.usefixtures("with_app")


def stored(ripresa, text=FLOW, *options, **more):
    return ripresa("run", ripresa.write("flow.py", text), "--id", "r", *options, **more)


def debug(ripresa, commands, *options, **more):
    return ripresa("debug", "r", *options, input=commands.replace("; ", "\n") + "\n", **more)


def script(ripresa, name, **options):
    return ripresa(module=name, env={"PYTHONPATH": str(ripresa.folder)}, **options)


def stops(session):
    return re.findall(r"> (\S+?\(\d+\)[\w<>]+)\(\)", session.err)


def after_breakpoint(line, file="flow.py", function="run"):
    """Before Python 3.13, pdb stops on the line that follows `breakpoint()`."""
    return f"{file}({line + (sys.version_info < (3, 13))}){function}"


def contents(ripresa):
    with closing(sqlite3.connect(ripresa.folder / ".ripresa/ripresa.db")) as database:
        return list(database.iterdump())


@both_styles
def test_it_stops_at_the_failure_and_changes_nothing(ripresa, flow):
    stored(ripresa, flow)
    before = contents(ripresa)
    session = debug(ripresa, "p first, second, zero; where; continue")
    assert session.code == 0
    assert "the run raised ZeroDivisionError" in session.err
    assert stops(session) == ["flow.py(10)run"] * 2
    assert "(3, 6, 0)" in session.err
    assert "ripresa/" not in session.err
    assert "noise" not in session.err + session.out
    assert contents(ripresa) == before


@both_styles
def test_steps_stay_in_the_authors_lines(ripresa, flow):
    stored(ripresa, flow)
    session = debug(ripresa, "step; step; step; step; step; next; p second; quit", "-b", "run")
    assert stops(session) == [
        *("flow.py(7)run", "flow.py(1)helper", "flow.py(3)helper"),
        *("flow.py(4)helper", "flow.py(4)helper", "flow.py(8)run", "flow.py(9)run"),
    ]
    assert session.err.endswith("(Pdb) 6\n(Pdb) ")
    assert session.code == 0


def test_breakpoints_by_line_by_function_and_at_the_prompt(ripresa):
    stored(ripresa)
    session = debug(ripresa, "break flow.py:9; c; c; c; c", "-b", "helper", "--break", "flow.py:8")
    assert stops(session) == [
        "flow.py(3)helper",
        "flow.py(8)run",
        "flow.py(9)run",
        "flow.py(10)run",
    ]


@pytest.mark.parametrize(
    ("place", "reason"),
    [
        ("flow.py:5", "no code at flow.py:5"),
        ("other.py:3", "no file other.py; it has flow.py"),
        ("helpr", "did you mean `helper`?"),
    ],
)
def test_a_place_that_cannot_stop_is_refused(ripresa, place, reason):
    stored(ripresa)
    session = debug(ripresa, "", "--break", place)
    assert session.code == 2
    assert reason in session.err


@pytest.mark.parametrize(("define", "wait"), [("def", ""), ("async def", "await ")])
def test_a_parked_run_stops_where_it_waits(ripresa, define, wait):
    program = f"""\
        {define} hear(ctx, name):
            return {wait}ctx.wait_signal(name)

        {define} run(ctx):
            first = {wait}hear(ctx, "a")
            {wait}hear(ctx, "b")
    """
    stored(ripresa, program)
    assert ripresa("signal", "r", "a", "41").code in (0, 3)
    session = debug(ripresa, "p name; up; p first + 1")
    assert "where the run waits for ctx.wait_signal at flow.py:2" in session.err
    assert stops(session) == ["flow.py(2)hear", "flow.py(6)run"]
    assert "'b'" in session.err
    assert "42" in session.err


def test_it_lists_the_stored_source_once_the_file_has_changed(ripresa):
    stored(ripresa)
    ripresa.write("flow.py", "def run(ctx):\n    return 'rewritten'\n")
    session = debug(ripresa, "list; longlist")
    assert "differs from what is in flow.py now" in session.err
    assert session.err.count("zero = 0") == 2
    assert "rewritten" not in session.err


def test_an_expression_has_no_effects_and_its_text_stays_text(ripresa):
    stored(ripresa, "def run(ctx):\n    raise ValueError('\\x1b[2J')\n")
    # The last expression goes round the program's builtins, so only the kernel stops it.
    session = debug(
        ripresa,
        "p ctx.call('double', {'n': 1}); print('\\x1b]0;title'); help pdb;"
        " p ctx.now.__func__.__globals__['sys'].modules['io'].open('made', 'w')",
    )
    assert "the operations of ctx cannot be used from a debugger" in session.err
    assert "PermissionError" in session.err
    assert not (ripresa.folder / "made").exists()
    assert "\\x1b[2J" in session.err
    assert "\\x1b]0;title" in session.err
    assert "\x1b" not in session.err


def test_time_at_the_prompt_is_not_limited(ripresa):
    stored(ripresa)
    ripresa.write("ripresa.toml", "[limits]\nguest_cpu_seconds = 0.2")
    process = ripresa.spawn("debug", "r")
    assert "the run raised" in process.stderr.readline()
    time.sleep(1)
    process.stdin.write("p second\n")
    process.stdin.close()
    assert "(Pdb) 6\n" in process.stderr.read()


def test_ctrl_c_ends_a_session(ripresa):
    stored(ripresa)
    process = ripresa.spawn("debug", "r")
    assert "the run raised" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130


def test_an_encrypted_store(ripresa):
    env = {"RIPRESA_KEYS": base64.b64encode(os.urandom(32)).decode()}
    assert stored(ripresa, env=env).code == 1
    assert "(Pdb) 6\n" in debug(ripresa, "p second", env=env).err


@pytest.mark.parametrize("fixture", dumps.named("keys"))
def test_a_run_that_an_earlier_release_stored(ripresa, hook, fixture):
    dumps.load_sqlite(ripresa.folder / "old.db", dumps.read(fixture))
    case = next("-".join(case) for case in CASES if "py" in "".join(case))
    session = ripresa("debug", f"{case}-parked", "--store", "old.db", env=hook)
    assert "in the sandbox, in place of PYTHONBREAKPOINT" in session.err
    assert "where the run waits for ctx.wait_signal" in session.err


def test_a_typescript_run_has_no_debugger(ripresa):
    ripresa("run", ripresa.write("flow.mts", "function run(ctx: {}) { return 1 }"), "--id", "r")
    assert "is in TypeScript, whose engine has no debugger" in debug(ripresa, "").err


def test_runs_that_have_no_debugger_say_what_to_use(ripresa):
    ripresa("run", ripresa.write("flow.js", "function run(ctx) { return 1 }"), "--id", "r")
    session = debug(ripresa, "")
    assert session.code == 2
    assert "JavaScript" in session.err
    assert "ripresa show" in session.err
    ripresa("run", "greeter", "--params", '{"name": "x"}', "--id", "m")
    assert "is a machine's" in ripresa("debug", "m").err
    assert "there is no run other" in ripresa("debug", "other").err


WITH_BREAKPOINT = """\
def run(ctx):
    first = ctx.call("double", {"n": 1})
    breakpoint()
    return [first, ctx.call("double", {"n": first})]
"""


def test_breakpoint_stops_only_under_a_debugger(ripresa):
    plain = stored(ripresa, WITH_BREAKPOINT, input="p 'unread'\n")
    assert plain.json == [2, 4]
    assert "Pdb" not in plain.err
    assert ripresa("check", "flow.py").code == 0
    assert stops(debug(ripresa, "continue")) == [after_breakpoint(3)]
    assert stops(debug(ripresa, "continue", env={"PYTHONBREAKPOINT": "0"})) == []


def test_a_debug_run_takes_no_step_from_the_prompt(ripresa):
    commands = "p first * 21\np ctx.call('explode')\nprint('aside')\n"
    live = stored(ripresa, WITH_BREAKPOINT, "--debug", input=commands)
    assert live.json == [2, 4]
    assert "(Pdb) 42\n" in live.err
    assert "(Pdb) aside\n" in live.err
    shown = ripresa("show", "r").out
    assert "explode" not in shown
    assert "aside" not in shown


def test_a_debug_run_does_not_stop_again_as_it_replays(ripresa):
    program = """\
        def run(ctx):
            breakpoint()
            got = ctx.wait_signal("go")
            breakpoint()
            return got
    """
    assert stops(stored(ripresa, program, "--debug", input="c\n")) == [after_breakpoint(2)]
    ripresa.write("ripresa.toml", "")
    ripresa.write(
        "send.py",
        """\
        from ripresa import Runtime

        with Runtime(debug=True) as runtime:
            runtime.get("r").signal("go", 5)
            print(runtime.get("r").result())
        """,
    )
    resumed = script(ripresa, "send", input="c\nc\n")
    assert stops(resumed) == [after_breakpoint(4)]
    assert resumed.out == "5\n"


HOOK = """\
import sys

def stop():
    with open("hooked", "w") as file:
        file.write(str(sys._getframe(1).f_locals["first"]))
"""


@pytest.fixture
def hook(ripresa):
    ripresa.write("tools/hook.py", HOOK)
    return {"PYTHONBREAKPOINT": "hook.stop", "PYTHONPATH": str(ripresa.folder / "tools")}


def test_another_debugger_gets_the_projects_own_code(ripresa, hook):
    stored(ripresa, WITH_BREAKPOINT)
    assert debug(ripresa, "", env=hook).code == 0
    assert (ripresa.folder / "hooked").read_text() == "2"


def test_another_debugger_can_use_files_beside_an_allowed_package(ripresa, hook):
    ripresa.write("ripresa.toml", 'app = "app.py"\n[programs]\npackages = ["dateutil"]')
    stored(ripresa, "import dateutil\n" + WITH_BREAKPOINT)
    assert debug(ripresa, "", env=hook).code == 0
    assert (ripresa.folder / "hooked").read_text() == "2"


def test_code_that_the_project_lacks_stays_in_the_sandbox(ripresa, hook):
    stored(ripresa, WITH_BREAKPOINT)
    (ripresa.folder / "flow.py").unlink()
    session = debug(ripresa, "continue", env=hook)
    assert "in the sandbox, in place of PYTHONBREAKPOINT" in session.err
    assert stops(session) == [after_breakpoint(3)]
    assert not (ripresa.folder / "hooked").exists()
    debug(ripresa, "", "--source", ripresa.write("old/flow.py", WITH_BREAKPOINT), env=hook)
    assert (ripresa.folder / "old/hooked").exists()


def test_submitted_code_stays_in_the_sandbox_even_if_a_file_equals_it(ripresa, hook):
    ripresa.write("flow.py", WITH_BREAKPOINT.replace('ctx.call("double", ', "len("))
    ripresa.write(
        "submit.py",
        """\
        import asyncio
        from pathlib import Path

        from ripresa import Runtime
        from ripresa.client.starting import StartRun
        from ripresa.runtime.starting import prepare
        from ripresa.runtime.asking import ask
        from msgspec.structs import replace

        async def main():
            async with Runtime() as runtime:
                _, start = await prepare(runtime._local, StartRun(Path("flow.py"), {}, "r"))
                await ask(runtime.worker, "run/r", replace(start, owner="token"))
                await (await runtime.get("r")).result()

        asyncio.run(main())
        """,
    )
    assert script(ripresa, "submit").code == 0
    session = debug(ripresa, "continue", "--source", "flow.py", env=hook)
    assert "its code may be submitted" in session.err
    assert stops(session) == [after_breakpoint(3)]
    assert not (ripresa.folder / "hooked").exists()


WORKFLOW = """\
from pydantic import BaseModel
from ripresa import App

app = App()

class Order(BaseModel):
    count: int

@app.capability
def price(order: Order) -> int:
    return 5 * order.count  # Only the host has this line.

@app.workflow
def checkout(ctx):
    order = Order(**ctx.params)
    total = ctx.call(price, order)
    breakpoint()
    raise ValueError(total)
"""


def test_a_workflow_with_models(ripresa, hook):
    ripresa.write("ripresa.toml", 'app = "shop.flows:app"')
    ripresa.write("shop/__init__.py", "")
    ripresa.write("shop/flows.py", WORKFLOW)
    assert ripresa("run", "checkout", "--params", '{"count": 2}', "--id", "r").code == 1
    session = debug(ripresa, "p order; list 9,12; c; p total; c; q", "-b", "flows.py:16")
    assert stops(session) == [
        "shop/flows.py(16)checkout",
        after_breakpoint(17, "shop/flows.py", "checkout"),
        "shop/flows.py(18)checkout",
    ]
    assert "Order(count=2)" in session.err
    assert "Only the host has this line" in session.err
    assert "(Pdb) 10\n" in session.err

    ripresa.write("tools/hook.py", HOOK.replace('"first"', '"order"'))
    debug(ripresa, "", env=hook)
    assert (ripresa.folder / "hooked").read_text() == "count=2"

    ripresa.write("shop/flows.py", WORKFLOW.replace("(total)", "('changed')"))
    changed = debug(ripresa, "list", env=hook)
    assert "differs from what is in the app now" in changed.err
    assert "raise ValueError(total)" in changed.err


def test_a_result_that_does_not_fit_stops_at_its_call(ripresa):
    app = """\
        from pydantic import BaseModel
        from ripresa import App

        app = App()

        class Order(BaseModel):
            def model_post_init(self, context):
                assert __name__ == "app", "only the host can read it"

        @app.capability
        def fetch() -> Order:
            return Order()

        @app.workflow
        def checkout(ctx):
            ctx.call(fetch)
    """
    ripresa.write("app.py", app)
    assert ripresa("run", "checkout", "--id", "r").code == 4
    session = debug(ripresa, "continue")
    assert "the run halts at app.py:16" in session.err
    assert stops(session) == ["app.py(16)checkout"]
    assert session.code == 1


def test_the_kit_stops_once_under_pytests_capture(ripresa):
    ripresa.write("flow.py", WITH_BREAKPOINT)
    ripresa.write(
        "test_flow.py",
        """\
        from pathlib import Path

        def test_flow(ripresa_kit, capfd):
            ripresa_kit.fake("double", 7)
            outcome = ripresa_kit.crash_test(Path("flow.py")).outcome
            assert (outcome.result, outcome.elapsed) == ([7, 7], 0)
            print("captured again")
            assert capfd.readouterr() == ("captured again\\n", "")
        """,
    )
    process = ripresa.spawn("-q", "-p", "no:cacheprovider", module="pytest")
    assert any(after_breakpoint(3) in line for line in process.stderr)
    time.sleep(1.5)  # The kit's clock moves on if a second passes with no progress.
    process.stdin.write("p first\nc\nc\nc\n")
    process.stdin.close()
    assert process.stderr.read().endswith("\n(Pdb) 7\n(Pdb) ")
    assert "1 passed" in process.stdout.read()
