"""With no room, nothing happens unrecorded and the error says why. With room again, all goes on."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def fill(folder, how, language, prefix=()):
    command = [*prefix, sys.executable, "-m", "support.full_disk", folder, how, language]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_full_file_system(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    # In a mount namespace of its own, which ends with the process.
    mounted = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("mounting is not allowed here")
    fill(tmp_path, "tmpfs", "python", mounted)


def test_a_limit_on_the_size_of_files(tmp_path):
    fill(tmp_path, "file_size_limit", "javascript")
