"""Agents and integration lanes on workers that share only Postgres and the repo's server."""

import shutil

import pytest
from support.command_line import Project
from support.models import AgentWorld, ModelServer, calls, says
from support.repos import GitRepo
from support.runs import until

from ripresa import Policy, Runtime
from ripresa.worker.attempt import Attempt

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

CHANGE = """
def run(ctx):
    def hand_over(stage):
        if ctx.params.get("relay"):
            ctx.wait_signal(stage)

    where = {"repo": "shop", "branch": ctx.run_id}
    edit = ctx.agent({**where, "role": "writer", "prompt": ctx.run_id})
    hand_over("check")
    check = ctx.check(where)
    hand_over("review")
    review = ctx.review(where)
    hand_over("integrate")
    assert check["passed"] and edit["sha"] == check["sha"] == review["sha"]
    return ctx.integrate(where)["sha"]
"""


class Machine(Project):
    """It has a home, a cache, a working folder and an address for the repo, all of its own."""

    def __init__(self, folder, store, shop):
        super().__init__(folder / "project")
        self.home = folder / "home"
        self.home.mkdir()
        address = f"from-{folder.name}://shop.git"
        (self.home / ".gitconfig").write_text(f'[url "{shop.path}"]\ninsteadOf = {address}\n')
        self.write("change.py", CHANGE)
        self.write(
            "ripresa.toml",
            f"""
            store = "{store}"
            [repos.shop]
            path = "{address}"
            checks = ["test -e README.md"]
            [roles.writer]
            command = ["sh", "-c", "name=$(cat); echo $name >$name.txt"]
            [policy]
            require_review = true
            """,
        )

    def spawn(self, *arguments):
        own = {"HOME": self.home, "XDG_CACHE_HOME": self.home / "cache", "TMPDIR": self.home}
        return super().spawn(*arguments, env=own)

    @property
    def has_mirror(self):
        return any(self.home.glob("cache/ripresa/mirrors/*"))


@pytest.fixture
def shop(tmp_path):
    return GitRepo(tmp_path).create()


@pytest.fixture
def store(postgres):
    return postgres.new_store()


@pytest.fixture
def machines(tmp_path, store, shop):
    both = [Machine(tmp_path / name, store, shop) for name in "ab"]
    yield both
    for machine in both:
        machine.close()


def test_each_stage_of_a_change_may_be_on_another_machine(machines, store, shop):
    a, b = machines
    assert a("run", "change.py", "--id", "x", "--params", '{"relay": true}').code == 3
    assert (a.has_mirror, b.has_mirror) == (True, False)
    with Runtime(store=store, serve=False) as rt:
        for machine, stage in [(b, "check"), (a, "review"), (b, "integrate")]:
            shop.commit("main", {stage: ""})
            rt.get("x").signal(stage)
            assert machine("resume", "x").code == (0 if stage == "integrate" else 3)
        assert rt.get("x").result() == shop.tip()
    assert (shop.merges(), shop.show("x.txt")) == (["Merge x into main"], "x")


def test_racing_changes_land_once_each_though_the_lanes_holder_is_killed(
    machines, store, shop, tmp_path
):
    # The first push to the base waits here, and all others queue behind it, until its worker dies.
    pusher, go = tmp_path / "pusher", tmp_path / "go"
    shop.hook(
        "update",
        f"if test $1 = refs/heads/main && mkdir {pusher}; then echo $HOME >{pusher}/home;"
        f" until test -e {go}; do sleep 0.02; done; fi",
    )
    names = [f"r{number}" for number in range(6)]
    workers = {str(machine.home): machine.worker() for machine in machines}
    assert machines[0]("publish", "change.py").code == 0
    try:
        with Runtime(store=store, serve=False) as rt:
            for machine, name in zip(machines * 3, names, strict=True):
                machine.spawn("start", "change", "--id", name)
            home = until(lambda: (pusher / "home").exists() and (pusher / "home").read_text())
            until(lambda: len(rt.list(waiting_for="queue")) == len(names) - 1)
            workers[home.strip()].kill()
            go.touch()
            landed = [rt.get(name).result() for name in names]
    finally:
        go.touch()
    assert sorted(shop.merges()) == [f"Merge {name} into main" for name in names]
    assert set(landed) == set(shop.git("rev-list", "--merges", "main").split())
    assert shop.git("rev-list", "--count", "main") == str(1 + 2 * len(names))
    assert all(machine.has_mirror for machine in machines)


def test_no_phase_needs_what_an_earlier_one_left_on_disk(postgres, tmp_path, monkeypatch):
    """A model resolves a conflict, in a merge that only the mirror of its first phase has seen."""
    start = Attempt.start

    def start_on_an_empty_disk(attempt, handler):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        start(attempt, handler)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(Attempt, "start", start_on_an_empty_disk)
    model = ModelServer()
    world = AgentWorld(tmp_path, model.url).on(postgres)
    world.repo(checks=["grep both NOTES.md"])
    world.role("r")
    where = 'repo="shop", branch="b"'
    model.script = [
        calls(("read_file", {"path": "NOTES.md"})),
        calls(("write_file", {"path": "NOTES.md", "content": "both\n"})),
        says("resolved"),
    ]
    body = f"""
        ctx.agent({where}, role="r", prompt="p", session="s")
        passed, approved = ctx.check({where})["passed"], ctx.review({where})["approved"]
        return [passed, approved, ctx.integrate({where})]
    """
    try:
        with world.open(policy=Policy(require_review=True)) as rt:
            rt.run(world.program("python", f'ctx.agent({where}, file="NOTES.md", content="ours")'))
            world.shop.commit("main", {"NOTES.md": "theirs\n"})
            assert rt.run(world.program("python", body)) == [True, True, {"sha": world.shop.tip()}]
    finally:
        model.close()
    assert "<<<<<<<" in model.requests[1].results[0]
    assert world.file("NOTES.md", "main") == b"both\n"
