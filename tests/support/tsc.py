"""Runs the TypeScript compiler that `services/install` provides."""

import shutil
import subprocess
from pathlib import Path

import pytest

TSC = Path(__file__).parents[2] / ".services/npm/node_modules/typescript/bin/tsc"


def node(folder, *arguments):
    return subprocess.run(["node", *arguments], cwd=folder, capture_output=True, encoding="utf-8")


def tsc(folder, *arguments):
    """Gives what it prints, which is nothing if it finds no error."""
    if not TSC.exists() or shutil.which("node") is None:
        pytest.skip("tsc needs Node and the services: run services/install")
    done = node(folder, TSC, "--pretty", "false", *arguments)
    assert not done.stderr and bool(done.stdout) == bool(done.returncode), done
    return done.stdout
