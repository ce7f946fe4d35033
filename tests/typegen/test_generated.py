import ast
import json
import re
from pathlib import Path

import pytest
from support.command_line import Project

from ripresa import program
from ripresa.protocol.hostapi import HOST_API_VERSION
from ripresa.typegen import GENERATED

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    is_current = (ROOT / path).read_text() == GENERATED[path]()
    assert is_current, f"{path} is stale: run `python -m ripresa.typegen` at the repository's root"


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
