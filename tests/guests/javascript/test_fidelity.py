"""A program gives the same result, calls and logs in the guest as it does under Node.

Each line of a corpus file is a snippet, with ⏎ for a line break. It is a function's body, except in
`modules`, where it is a whole program and §NAME starts another file. What runs in both styles is
written in the async one. The snippets about syntax also run in a file that imports what they use.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.javascript_guest import Run, in_style

from ripresa.protocol.hostapi import Request, Return

HERE = Path(__file__).parent
BOTH = ("blocking", "async")
STYLES = {
    "blocking": ("blocking",),
    "async": ("async",),
    "both": BOTH,
    "callbacks": ("blocking",),
    "functions": BOTH,
    "promises": ("async",),
    "library": BOTH,
    "modules": BOTH,
}
PROGRAM = """export async function run(ctx) {
  const get = (v) => ctx.call("echo", { v }), fail = () => ctx.call("fail");
  return JSON.stringify(await snippet());
  async function snippet() { SNIPPET
  }
}"""

WITH_IMPORTS = """import { bind, get, fail } from "./steps.js";
export async function run(ctx) {
  bind(ctx);
  return JSON.stringify(await snippet());
  async function snippet() { SNIPPET
  }
} §steps.js export let get, fail;
export function bind(ctx) {
  get = (v) => ctx.call("echo", { v }), fail = () => ctx.call("fail");
}"""


def layouts(corpus, text):
    if corpus == "modules":
        return {"": text}
    texts = {"": PROGRAM.replace("SNIPPET", text)}
    if corpus in ("both", "functions"):
        texts["-imports"] = WITH_IMPORTS.replace("SNIPPET", text)
    return texts


def programs():
    for corpus, styles in STYLES.items():
        lines = (HERE / "corpus" / f"{corpus}.txt").read_text("utf-8").splitlines()
        for number, line in enumerate(lines, 1):
            for layout, text in layouts(corpus, line.replace("⏎", "\n")).items():
                for style in styles:
                    files = f"main.js {in_style(style, text)}".split("§")
                    name = f"{corpus}-{number}-{style}{layout}"
                    yield name, dict(file.split(" ", 1) for file in files)


PROGRAMS = dict(programs())


@pytest.fixture(scope="module")
def under_node(tmp_path_factory):
    if (node := shutil.which("node")) is None:
        pytest.skip("the reference needs Node, and `node` is not on the PATH")
    root = tmp_path_factory.mktemp("corpus")
    (root / "package.json").write_text('{"type": "module"}')
    for name, files in PROGRAMS.items():
        for path, text in files.items():
            (root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / name / path).write_text(text, "utf-8")
    command = [node, HERE / "reference.mjs", *(f"{name}/main.js" for name in PROGRAMS)]
    return json.loads(subprocess.check_output(command, cwd=root, env={"TZ": "UTC"}, timeout=120))


@pytest.mark.parametrize("name", PROGRAMS)
def test_same_as_under_node(name, under_node):
    run = Run(PROGRAMS[name]["main.js"], files=PROGRAMS[name]).finish()
    inputs = [json.loads(request.input) for request in run.of(Request) if request.op == "call"]
    assert {
        "outcome": {"result": run.result} if run.of(Return) else {"error": run.error.type},
        "calls": [[given["name"], given.get("args", {}).get("v")] for given in inputs],
        "logs": run.logs,
    } == under_node[f"{name}/main.js"], run.commands[-1]
