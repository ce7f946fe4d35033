"""A command's home folder lasts through the tasks of a session."""

import io
import re
import shutil
import tarfile
from base64 import b64decode

import pytest
from support.runs import failure

from ripresa import Limits

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

KEY = "sk-not-a-real-key"
TASKS = """
def attempt(task):
    try:
        return ctx.agent({"role": "r", "session": "s", **task})["output"]
    except Exception as error:
        return error.type
"""
IN_ORDER = f"{TASKS}\nreturn [attempt(task) for task in ctx.params]"


def outputs(world, *tasks, **settings):
    """Each task's prompt is a shell script."""
    tasks = [{"prompt": task} if isinstance(task, str) else task for task in tasks]
    with world.open(**settings) as rt:
        return rt.run(world.program("python", IN_ORDER), tasks)


def stored(rt, path):
    (home,) = rt.entities("ripresa.home")
    packed = b64decode(rt.entity("ripresa.home", home.key).state()["archive"])
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return archive.extractfile(path).read()


def test_it_is_as_the_last_task_of_that_role_and_session_left_it(world):
    world.role("r", command=["sh"])
    world.role("other", command=["sh"])
    first = "cd; mkdir .cache go empty; echo é >é; chmod 700 é; touch -d @99 é; ln -s /etc l; false"
    assert outputs(
        world,
        first,
        "cd; ls -A; stat -c '%a %Y' é; cat é; rm é",
        "ls -A ~",
        {"prompt": "ls -A ~", "role": "other"},
        {"prompt": "ls -A ~", "session": "other"},
        {"prompt": "ls -A ~", "session": None},
    ) == ["CommandFailed", "empty\né\n700 99\né\n", "empty\n", "", "", ""]


def test_tasks_take_turns(world):
    world.role("r", command=["sh", "-c", "echo >>~/log; wc -l <~/log"])
    program = world.program("python", f"{TASKS}\nreturn ctx.map(ctx.params, attempt)")
    with world.open() as rt:
        assert sorted(rt.run(program, [{"prompt": "p"}] * 3)) == ["1\n", "2\n", "3\n"]


def test_it_is_stored_without_keys_and_deleted_with_its_run(world, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    world.app.secret("of the app")
    world.role("r", command=["sh"], env=["MY_KEY"])
    first = 'cd; echo "$MY_KEY" of the  app >auth; touch "$MY_KEY"'
    first += '; printf "\\0$MY_KEY" >db; echo "[secret:MY_KEY]" >said'
    second = 'cd; ls; grep -c "$MY_KEY" auth; cat said'
    assert outputs(world, first, second) == ["", "auth\ndb\nsaid\n1\n[secret:MY_KEY]\n"]
    with world.open() as rt:
        assert re.fullmatch(rb"\[secret:MY_KEY:\w+] \*+\n", stored(rt, "auth"))
        assert stored(rt, "db") == b"\0" + b"*" * len(KEY)
        rt.prune(older_than=0)
        assert rt.entities("ripresa.home") == []


@pytest.mark.parametrize("big", ["head -c 30000 /dev/urandom >big", "truncate -s 200M big"])
def test_past_its_limit_the_task_fails_unless_keep_home_leaves_that_out(world, big):
    world.role("r", command=["sh"])
    world.role("choosy", command=["sh"], keep_home=["notes/*.md"])
    fill = f"cd; mkdir notes; :>notes/a.md; {big}"
    choosy = [{"role": "choosy", "prompt": each} for each in (fill, "cd; find . -type f")]
    limits = Limits(value_bytes=100_000)
    said = outputs(world, ":>~/old", fill, "ls ~", *choosy, limits=limits)
    assert said == ["", "TooLarge", "old\n", "", "./notes/a.md\n"]


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("truncate -s 200M big", "TooLarge"),
        ("for i in $(seq 20); do mkdir $(printf %0250d 0); cd -P 0*; done", "RepoError"),
    ],
)
def test_a_home_that_cannot_be_kept_costs_no_edits(world, script, kind):
    world.repo()
    world.role("r", command=["bash"])
    task = {"prompt": f":>work; cd; {script}", "repo": "shop", "branch": "b"}
    assert outputs(world, task) == [kind]
    assert world.changes() == ["A\twork"]


def test_a_retry_finds_what_the_failed_task_left(world):
    world.role("r", command=["sh", "-c", "cd; [ -e tried ] || { :>tried; exit 1; }; ls"])
    program = world.program("python", 'return ctx.agent(role="r", prompt="p", session="s")')
    with world.open() as rt:
        assert failure(rt, program, id="run").type == "CommandFailed"
        rt.get("run").retry()
        assert rt.get("run").result()["output"] == "tried\n"


def test_kills_at_every_stage_neither_lose_nor_repeat_what_is_kept(world):
    world.repo()
    world.role("r", command=["sh"], keep_edits=True)
    where = {"repo": "shop", "branch": "b"}
    first = {"prompt": "echo one | tee -a ~/log >>log; false", **where}
    body = f"{TASKS}\nreturn attempt({first})"
    kills = world.kill_at_every_stage(world.program("python", body))
    assert {"command", "ripresa.home", "keep", "fail"} <= {n.rpartition("#")[2] for _, n in kills}
    with world.client() as rt:
        assert rt.get("run").result() == "CommandFailed"
        assert stored(rt, "log") == b"one\n"
    assert (len(world.commits()), world.file("log")) == (1, b"one\n")
