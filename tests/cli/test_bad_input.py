import pytest

FILES = {
    "ok.py": "def run(ctx):\n    return 1\n",
    "syntax.py": "def run(ctx):\n    return (1 +* 2)\n",
    "syntax.js": "function run(ctx) {\n  return (1 +* 2);\n}\n",
    "empty.py": "x = 1\n",
    "calls.py": "def run(ctx):\n    return ctx.call('double', ctx.params)\n",
    "bad.json": '{\r\n  "a": 1,\r\n  "b": ?\r\n}',
    "raises.py": "import json\njson.loads('')\n",
    "exits.py": "raise SystemExit(0)\n",
}

CASES = {
    "run syntax.py": "syntax.py:2:",
    "check syntax.js": "syntax.js:2:",
    "run empty.py": "empty.py:1:",
    "run missing.py": "missing.py",
    "run calls.py": "give one with `--app app.py`",
    "run ok.py --params {oops}": "line 1, column 2",
    "run ok.py --params @bad.json": "bad.json is not JSON: line 3, column 8",
    "run ok.py --params @missing.json": "cannot read 'missing.json'",
    "run ok.py --params [NaN]": "params[0] cannot be carried",
    "run ok.py --label tenant": "--label takes NAME=VALUE",
    "start ok.py --label a=1 --label a=2": "--label gives 'a' twice",
    "run ok.py --id a/b": "not a valid run id",
    "run ok.py --app raises.py": "raises.py:2: JSONDecodeError",
    "run ok.py --app syntax.py": "syntax.py:2: SyntaxError",
    "run ok.py --app exits.py": "exits.py:1: SystemExit",
    "run ok.py --app empty.py": "empty.py has no App",
    "run ok.py --app app.py:other": "use app.py:app",
    "run ok.py --app missing.py": "there is no app file",
    "run ok.py --app no.such:app": "No module named 'no'",
    "list --store bad.json": "bad.json is not a Ripresa store",
    "show a/b": "not a valid run id",
    "run nothing@2": "no workflow 'nothing@2' is published",
    "start syntax.py": "syntax.py:2:",
    "start ok.py --payload 1": "need --signal",
    "publish syntax.js": "syntax.js:2:",
    "list --since yesterday": "--since takes an age such as 2h",
    "prune --older-than 30": "--older-than takes a duration",
    "signal r go {oops}": "payload is not JSON",
    "entity Counter a add": "give one with `--app app.py`",
    "entity Conter a add --app app.py": "the app has Counter",
    "run": "Missing argument",
    "rnu ok.py": "Did you mean 'run'?",
}


@pytest.fixture(autouse=True)
def files(ripresa):
    for name, text in FILES.items():
        ripresa.write(name, text)


@pytest.mark.parametrize("command", CASES)
def test_it_is_refused_with_its_cause(ripresa, command):
    refused = ripresa(*command.split())
    assert refused.code == 2
    assert CASES[command] in refused.err
    assert "Traceback" not in refused.err and len(refused.err.splitlines()) < 10
    assert not (ripresa.folder / ".ripresa").exists()


@pytest.mark.parametrize("command", ["run syntax.py", "run --nope", "show r", "list --app"])
def test_refusals_are_json_too(ripresa, command):
    refused = ripresa("--json", *command.split())
    assert (refused.code, refused.err) == (2, "")
    assert refused.json["error"]["message"]


def test_wrong_arguments_fail_the_run_at_their_line(ripresa):
    failed = ripresa("run", "calls.py", "--params", '{"n": "x"}', "--app", "app.py")
    assert failed.code == 1 and "calls.py:2: InvalidArguments: double: args.n" in failed.err
    assert "there is no run other" in ripresa("show", "other").err


def test_a_file_without_its_ending_is_pointed_out(ripresa):
    ripresa.program("return 1")
    refused = ripresa("run", "flow")
    assert refused.code == 2 and "for the file, write flow.py" in refused.err


def test_a_missing_extra_advises_its_requirements_and_not_our_name(ripresa):
    ripresa.write("hidden/uvloop.py", "raise ImportError('no uvloop')")
    refused = ripresa("serve", env={"PYTHONPATH": "hidden"})
    assert refused.code == 2 and "needs the extra server" in refused.err
    assert (
        "pip install '" in refused.err
        and "uvicorn" in refused.err
        and "ripresa[" not in refused.err
    )


def test_check_finds_an_operation_that_the_entity_lacks(ripresa):
    checked = ripresa(
        "check", ripresa.program('ctx.call_entity("Counter", "a", "ad")'), "--app", "app.py"
    )
    assert checked.code == 2 and "did you mean `add`?" in checked.out + checked.err
