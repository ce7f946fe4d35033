"""The example in which ten runs race for one base."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from support.repos import git

EXAMPLE = Path(__file__).parents[2] / "examples/integration"


def test_nine_of_ten_runs_land_and_the_base_never_holds_a_failing_commit(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("world"))
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "demo.py"], cwd=folder, env=environment)
    assert Counter(line.split(maxsplit=1)[1] for line in said.decode().splitlines()) == {
        "landed": 8,
        "landed after a conflict in CHANGES.md": 1,
        "passes alone, but fails once merged": 1,
    }
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", folder / "world/shop.git", clone)
    assert sorted((clone / "CHANGES.md").read_text().splitlines()) == ["# Changes", "- A", "- B"]
    commits = git(clone, "rev-list", "--first-parent", "main").split()
    assert len(commits) == 10
    for commit in commits:
        git(clone, "switch", "-q", "--detach", commit)
        subprocess.run([sys.executable, "-Bm", "unittest", "-q"], cwd=clone, check=True)
