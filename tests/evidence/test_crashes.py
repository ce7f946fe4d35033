"""A quick slice of the crash gate, and proof that it can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def gate(tmp_path, *options):
    # In a process of its own, since it forks.
    return subprocess.run(
        [sys.executable, "-m", "evidence.crashes", "--seed", "1", *options],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )


def test_kills_change_no_outcome(tmp_path):
    done = gate(tmp_path, "--kills", "16")
    assert (done.returncode, done.stdout[:6]) == (0, "clean:"), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flaw", "scenario", "complaint"),
    [("hasty", "calls", "with no committed intent"), ("torn", "children", "Stuck")],
)
def test_a_flaw_that_only_a_kill_shows_is_caught(tmp_path, flaw, scenario, complaint):
    done = gate(tmp_path, "--kills", "200", "--flaw", flaw, "--scenario", scenario, "--patience=5")
    assert done.returncode == 1
    assert complaint in done.stdout
    assert "killed never" not in done.stdout
