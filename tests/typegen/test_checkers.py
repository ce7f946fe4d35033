"""mypy, pyright and tsc report each line of the samples that is marked wrong, and nothing else."""

import json
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from support.command_line import Project
from support.tsc import tsc

from ripresa.typegen.typescript import declarations

SAMPLES = Path(__file__).parent / "samples"
WRONG = {
    f"{file.name}:{number}": line
    for file in SAMPLES.glob("*.py")
    for number, line in enumerate(file.read_text("utf-8").splitlines(), 1)
    if "  # wrong " in line
}


@pytest.fixture
def folder(tmp_path):
    """The samples, with the stub that the command writes for their app."""
    ripresa = Project(tmp_path / "project")
    folder = shutil.copytree(
        SAMPLES, tmp_path / "samples", ignore=shutil.ignore_patterns("typescript")
    )
    stub = ripresa("types", "--python", "--app", str(folder / "shop.py")).out
    (folder / "app_types.py").write_text(stub, "utf-8")
    return folder


def output_of(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def test_mypy(folder):
    report = output_of(folder, sys.executable, "-m", "mypy", "--strict", ".")
    found = re.findall(r"^(\S+:\d+): error: (.*)", report, re.M)
    assert [each for each in found if each[0] not in WRONG] == []
    assert {place for place, _ in found} == set(WRONG)


def test_pyright(folder):
    if (node := shutil.which("node")) is None:
        pytest.skip("pyright needs Node, and `node` is not on the PATH")
    # The package's own launcher may download Node, or ask for the latest version.
    pyright = files("pyright") / "dist/index.js"
    report = output_of(folder, node, pyright, "--outputjson", "--pythonpath", sys.executable, ".")
    found = [
        (f"{Path(each['file']).name}:{each['range']['start']['line'] + 1}", each["message"])
        for each in json.loads(report)["generalDiagnostics"]
    ]
    assert [each for each in found if each[0] not in WRONG] == []
    expected = {place for place, line in WRONG.items() if "only mypy" not in line}
    assert {place for place, _ in found} == expected


def test_tsc(tmp_path):
    ripresa = Project(tmp_path / "project")
    folder = shutil.copytree(SAMPLES / "typescript", tmp_path / "samples")
    (folder / "ripresa.d.ts").write_text(ripresa("types", "--app", str(folder / "app.py")).out)
    (folder / "untyped.d.ts").write_text(declarations())
    report = tsc(folder, "--strict", "--noEmit", "--target", "es2023", "program.ts")
    lines = enumerate((folder / "program.ts").read_text("utf-8").splitlines(), 1)
    wrong = {f"program.ts({number}" for number, line in lines if "// wrong " in line}
    assert set(re.findall(r"^(\S+\(\d+),\d+\): error", report, re.M)) == wrong, report
