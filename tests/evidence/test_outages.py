"""A quick slice of the outage gate, and proof that it can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.backends import require

from evidence.outages.scenarios import SCENARIOS


def gate(scenario, *options, **variables):
    short = ["--clients=12", "--spell=0.5", "--lease=4"]
    return subprocess.run(
        [sys.executable, "-m", "evidence.outages", scenario, *short, *options],
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_nothing_acknowledged_is_lost_and_no_recorded_step_repeats(scenario):
    require(scenario.partition("-")[0])
    done = gate(scenario)
    assert (done.returncode, done.stdout[:6]) == (0, "clean:"), done.stdout + done.stderr


def test_a_store_that_forgets_its_last_commits_is_caught(tmp_path):
    done = gate("rolled-back", "--patience=3", "--spell=1", TMPDIR=str(tmp_path))
    assert done.returncode == 1
    for input in ("start", "signal", "operation", "result"):
        assert f"an acknowledged {input} was lost" in done.stdout, done.stdout + done.stderr
    assert "a recorded step ran again" in done.stdout
    assert "one attempt ran twice" in done.stdout
