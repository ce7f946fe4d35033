import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.command_line import Project

from ripresa import program
from ripresa.protocol.hostapi import HOST_API_VERSION
from ripresa.typegen import GENERATED

ROOT = Path(__file__).parents[2]

GOOD = """
import asyncio
from ripresa.program import Approval, AsyncContext, Context, Retry, StepError

RETRY: Retry = {"attempts": 2, "on": ["OSError"]}

def run(ctx: Context) -> str:
    try:
        ctx.call("a", {"id": ctx.params["id"]}, retry=RETRY, timeout="3s")
        ctx.call("a", {}, {"timeout": 3})
    except StepError as error:
        ctx.log(error.type)
    ctx.sleep({"until": ctx.now() + 1})
    named = ctx.parallel({"a": lambda: 1, "b": lambda: "x"}, limit=2)
    ctx.map(["a"], lambda name: name.upper() + named["b"])
    with ctx.lock([["Account", 1]]):
        ctx.reply(ctx.wait_request("q"), 1)
    approval: Approval = ctx.wait_approval(reason="why")
    return approval["by"]

async def run_async(ctx: AsyncContext) -> bool:
    await asyncio.gather(ctx.sleep(1), asyncio.create_task(ctx.call("a")))
    async with ctx.lock([("Account", ctx.uuid())]):
        return (await ctx.check(repo="shop", branch="b"))["passed"]
"""
BAD = """\
from ripresa.program import AsyncContext, Context
async def run(ctx: Context, later: AsyncContext) -> None:
    ctx.call("a", timout=1)
    ctx.call("a", {}, {"timout": 1})
    ctx.call("a", retry={"atempts": 1})
    ctx.slep(1)
    ctx.wait_approval()["aproved"]
    later.sleep(1)
"""


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    is_current = (ROOT / path).read_text() == GENERATED[path]()
    assert is_current, f"{path} is stale: run `python -m ripresa.typegen` at the repository's root"


def test_mypy_passes_a_good_program_and_finds_each_mistake(tmp_path):
    (tmp_path / "good.py").write_text(GOOD)
    (tmp_path / "bad.py").write_text(BAD)
    command = [sys.executable, "-m", "mypy", "--strict", "good.py", "bad.py"]
    # The stub alone: the rest of the package would take most of the time.
    (tmp_path / "ripresa").mkdir()
    (tmp_path / "ripresa/__init__.pyi").touch()
    (tmp_path / "ripresa/program.pyi").write_text(GENERATED["src/ripresa/program.pyi"]())
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    places = set(re.findall(r"^(\S+:\d+): error", report, re.M))
    assert places == {f"bad.py:{line}" for line in range(3, 9)}, report


def test_a_program_can_import_every_type_in_the_stub(tmp_path):
    stub = ast.parse(GENERATED["src/ripresa/program.pyi"]())
    names = [n.name for n in stub.body if isinstance(n, ast.ClassDef) and n.name[0] != "_"]
    assert {*names, "TimeoutError"} == set(program.__all__)
    ripresa = Project(tmp_path)
    text = f"from ripresa.program import {', '.join(names)}\n"
    flow = ripresa.write("flow.py", text + "def run(ctx: Context): return Retry(attempts=2)")
    assert ripresa("run", flow, "--json").json["result"] == {"attempts": 2}


def test_the_command_prints_the_declarations_and_the_schema(tmp_path):
    ripresa = Project(tmp_path)
    assert ripresa("types").out == GENERATED["schemas/ripresa.d.ts"]()
    schema = ripresa("types", "--schema").json
    assert schema["version"] == HOST_API_VERSION
    assert set(re.findall(r'"#/\$defs/(.*?)"', json.dumps(schema))) <= set(schema["$defs"])
    assert schema["$defs"]["Approval"]["required"] == ["approved", "by", "note"]
