"""The bounds on memory, disk and processes. Every program here takes little, and stops itself."""

import fcntl
import os
import shutil
from dataclasses import replace

import pytest

from ripresa import App
from ripresa.agents.settings import Role
from ripresa.protocol.errors import Refused
from ripresa.repos import commands, usage
from ripresa.repos.bounds import Bounds
from ripresa.repos.sandbox import Mount, Sandbox
from ripresa.repos.settings import Repo

MIB = 1 << 20
SMALL = Bounds(max_memory=64 * MIB, max_disk=8 * MIB, max_processes=10)
MEMORY, DISK = "max_memory (64.0 MiB)", "max_disk (8.0 MiB)"
PROCESSES = "max_processes (10 processes and threads)"


def python(code):
    return f"python -Sc 'import os, threading, time\n{code}\ntime.sleep(200)'"


def run(line, folder, bounds=SMALL, **settings):
    sandbox = Sandbox(bounds=bounds, **settings)
    return commands.run(["sh", "-c", line], folder, sandbox, timeout=120)


@pytest.mark.parametrize(
    ("line", "bound"),
    [
        (python('x = b"x" * 90_000_000'), MEMORY),
        (python('os.fork(); x = b"x" * 45_000_000'), MEMORY),
        ("for i in $(seq 14); do sleep 200 & done; wait", PROCESSES),
        (python("for _ in range(14): threading.Timer(200, int).start()"), PROCESSES),
        ("head -c 12M /dev/urandom >big; sleep 200", DISK),
        ("for i in 1 2 3; do head -c 4M /dev/urandom >$i; done", DISK),
        ("exec 3>big; rm big; head -c 12M /dev/urandom >&3; sleep 200", DISK),
        ("head -c 12M /dev/zero >/tmp/big", DISK),
        ("head -c 12M /dev/zero >/dev/shm/big", DISK),
    ],
)
def test_a_command_that_passes_a_bound_is_stopped_and_told_which(line, bound, tmp_path):
    outcome = run(line, tmp_path)
    assert outcome.exit_code == 137
    assert outcome.output.splitlines()[-1] == f"[sandbox: passed {bound}]"


def test_files_in_memory_count_as_memory(tmp_path):
    bounds = replace(SMALL, max_disk=1000 * MIB)
    assert MEMORY in run("head -c 80M /dev/zero >/tmp/big", tmp_path, bounds).output


def test_another_writable_folder_counts_and_nothing_else_is_writable(tmp_path):
    work, home, shown = (tmp_path / name for name in ("work", "home", "shown"))
    for folder in (work, home, shown / "hidden"):
        folder.mkdir(parents=True)
    mounts = [Mount(home, "/home", writable=True)]
    assert DISK in run("head -c 12M /dev/urandom >/home/big", work, mounts=mounts).output
    line = f"! touch /dev/x && ! touch /run/x && ! touch {shown}/hidden/x"
    assert run(line, work, readable=[str(shown)], hidden=[shown / "hidden"]).exit_code == 0


def test_memory_that_is_shared_or_only_reserved_is_not_counted_over(tmp_path):
    code = """
import mmap, os, time
reserved, shared = mmap.mmap(-1, 1 << 30), b"x" * 20_000_000
for _ in range(3):
    if not os.fork():
        break
time.sleep(0.5)
"""
    assert run(f"python -Sc '{code}'", tmp_path).exit_code == 0


@pytest.mark.parametrize(
    "line", ["node -e 'new WebAssembly.Memory({initial: 1})'", "java -version"]
)
def test_ordinary_tools_work_within_the_defaults(line, tmp_path):
    if not (found := shutil.which(line.split()[0])) or not found.startswith("/usr/"):
        pytest.skip("this runtime is not installed with the system")
    assert run(line, tmp_path, Bounds.of()).exit_code == 0


def test_a_command_starts_as_it_would_from_a_shell(tmp_path):
    assert run("yes | head -1; ls /proc/self/fd", tmp_path).output.split() == ["y", *"0123"]
    outcome = commands.run(["absent"], tmp_path, Sandbox(), timeout=120)
    assert outcome.exit_code == 127 and "cannot run absent" in outcome.output


@pytest.mark.parametrize("env", [[], ["LD_LIBRARY_PATH"]])
def test_a_library_path_does_not_make_the_host_load_from_the_checkout(env, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", "/usr/lib") + ":")
    (tmp_path / "libcap.so.2").write_text("Bubblewrap needs this library, and this is not it.")
    outcome = run("echo ${LD_LIBRARY_PATH:+set}", tmp_path, env=env)
    assert outcome.output == ("set\n" if env else "\n")


def test_no_process_is_left_once_a_command_has_ended(tmp_path):
    # It has no pipe to wait for, and is slow to die. Its lock goes only after its memory.
    code = """
import fcntl, mmap
lock = open("lock", "w"); fcntl.flock(lock, fcntl.LOCK_EX)
x = mmap.mmap(-1, 100_000_000, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
open("ready", "w")"""
    line = f"{python(code)} >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.01; done"
    assert run(line, tmp_path, Bounds.of()).exit_code == 0
    with open(tmp_path / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_command_that_cannot_be_watched_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(usage.Usage, "memory_or_processes", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        commands.run(["sleep", "1000"], tmp_path, Sandbox(), timeout=1000)


def test_a_check_that_passes_a_bound_has_failed(world, rt):
    world.configure(checks=["head -c 3M /dev/urandom >big"], max_disk="2MiB")
    [check] = rt.run(world.program("python", 'return ctx.check(repo="shop", branch="main")'))[
        "checks"
    ]
    assert (check["passed"], check["timed_out"]) == (False, False)
    assert check["output"] == "[sandbox: passed max_disk (2.0 MiB)]\n"


def test_a_roles_bounds_replace_the_repos():
    repo = Repo(path="shop", max_memory="1GB", max_processes=5)
    role = Role(command=["true"], max_memory=2 * MIB)
    assert Bounds.of(repo, role) == Bounds(2 * MIB, 10 << 30, 5)


@pytest.mark.parametrize(
    "setting", [{"max_memory": "lots"}, {"max_memory": 512}, {"max_disk": -1}, {"max_processes": 0}]
)
def test_a_bad_bound_is_refused_as_the_app_loads(setting):
    with pytest.raises(Refused, match=rf"repos\.shop.*{next(iter(setting))}"):
        App().repo("shop", "shop.git", **setting)
