"""A work tree ends as its owner's git would leave it, or is refused untouched."""

import os
import shutil
import signal
import subprocess

import pytest
from support.repos import POINTER, edit, write

from ripresa.repos import commands
from ripresa.repos.errors import RepoError, WorkTreeBusy
from ripresa.repos.mirror import EXECUTABLE, File
from ripresa.repos.sandbox import Sandbox

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


class Owner:
    """Unlike the other tests' git, this one reads a global config."""

    def __init__(self, world):
        self.world, self.tree = world, world.shop.clone

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.tree, text=True).strip()

    def commit(self, files):
        write(self.tree, files)
        self.git("add", "-A")
        self.git("commit", "-qm", "Work")

    def branch(self, files):
        self.git("switch", "-qc", "work")
        self.commit(files)
        self.git("switch", "-q", "main")

    def land(self):
        for path in self.tree.glob("*"):
            os.utime(path, (0, 0))  # so that git has to read it
        assert self.world.repository.advance_base(*self.world.repository.tips("work"))
        assert self.git("rev-parse", "HEAD") == self.git("rev-parse", "work")

    def is_refused(self, why):
        before = self.git("rev-parse", "HEAD"), self.files()
        with pytest.raises(WorkTreeBusy, match=why):
            self.land()
        assert (self.git("rev-parse", "HEAD"), self.files()) == before

    def files(self):
        return {path.name: path.read_bytes() for path in self.tree.glob("*") if path.is_file()}


@pytest.fixture
def owner(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    write(world.folder, {".gitconfig": "[user]\nname = Tester\nemail = tester@example.com\n"})
    world.configure(path=str(world.shop.clone))
    return Owner(world)


def use_lfs(owner, *options):
    owner.git("lfs", "install", "--skip-repo", *options)
    owner.commit({".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one", "b.bin": "two"})


@needs_lfs
@pytest.mark.parametrize("options", [(), ("--local",)])
def test_lfs_files_keep_their_content(owner, rt, integrate, options):
    use_lfs(owner, *options)
    owner.branch({"a.bin": "changed", "c.bin": "new"})
    os.utime(owner.tree / "b.bin", (0, 0))
    assert rt.run(integrate, {"branch": "work"}) == {"sha": owner.git("rev-parse", "HEAD")}
    files = {"README.md": b"shop\n", "a.bin": b"changed", "b.bin": b"two", "c.bin": b"new"}
    assert owner.files() == {**files, ".gitattributes": b"*.bin filter=lfs -text\n"}
    assert owner.git("status", "--porcelain") == ""
    assert owner.git("show", "main:c.bin").startswith("version ")


@needs_lfs
def test_an_lfs_file_with_uncommitted_changes_is_noticed(owner):
    use_lfs(owner)
    owner.branch({"README.md": "new"})
    write(owner.tree, {"b.bin": "own"})
    owner.is_refused("uncommitted")


@needs_lfs
def test_a_missing_lfs_object_is_not_fetched(owner):
    use_lfs(owner)
    change = {"README.md": "new", "x/.gitattributes": "*.dat filter=lfs\n", "x/z.dat": POINTER}
    edit(owner.world.repository, "work", change)
    owner.is_refused("LFS object is not there")


@needs_lfs
def test_an_owner_who_keeps_pointers_gets_pointers(owner):
    use_lfs(owner, "--skip-smudge")
    edit(owner.world.repository, "work", {"z.bin": POINTER})
    owner.land()
    assert (owner.tree / "z.bin").read_text() == POINTER


@pytest.mark.parametrize("scope", ["--global", "--local"])
@pytest.mark.parametrize("name", ["case", "lfs"])
@pytest.mark.parametrize("touches", [None, "a.txt", "new.txt"])
def test_no_other_filter_runs(owner, scope, name, touches):
    owner.git("config", scope, f"filter.{name}.clean", "sh filter.sh A-Z a-z")
    owner.git("config", scope, f"filter.{name}.smudge", "sh filter.sh a-z A-Z")
    owner.git("config", scope, f"filter.{name}.required", "true")
    script = f'touch {owner.world.folder}/ran; tr "$1" "$2"\n'
    owner.commit({".gitattributes": f"*.txt filter={name}\n", "filter.sh": script, "a.txt": "A"})
    edit(owner.world.repository, "work", {"filter.sh": f"{script}\n", touches or "other": "b"})
    (owner.world.folder / "ran").unlink()
    if touches:
        owner.is_refused(f"does not run its filter '{name}'")
    else:
        owner.land()
    assert not (owner.world.folder / "ran").exists() and owner.files()["a.txt"] == b"A"


def test_a_change_cannot_supply_git_itself(owner, monkeypatch):
    script = File(f"#!/bin/sh\ntouch {owner.world.folder}/ran\n".encode(), EXECUTABLE)
    repository = owner.world.repository
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    for files in ({"git": script}, {"more": ""}):
        new = edit(repository, "work", files).sha
        assert repository.advance_base(repository.base(), new)
    assert not (owner.world.folder / "ran").exists()


@pytest.mark.parametrize("place", [".config/git/attributes", "named"])
def test_the_owners_global_attributes_apply(owner, place):
    write(owner.world.folder, {place: "*.bat text eol=crlf\n"})
    if place == "named":
        owner.git("config", "--global", "core.attributesFile", "~/named")
    owner.commit({"old.bat": "old\r\n"})
    edit(owner.world.repository, "work", {"new.bat": "new\n"})
    owner.land()
    assert owner.files()["new.bat"] == b"new\r\n" and owner.git("status", "--porcelain") == ""


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout_stays_sparse(owner, index):
    owner.git("config", "filter.unused.clean", "cat")
    owner.commit({"in/a": "1", "out/a": "1"})
    owner.git("sparse-checkout", "set", index, "in")
    edit(owner.world.repository, "work", {"in/a": "2", "out/a": "2", "out/b": "2"})
    owner.land()
    assert (owner.tree / "in/a").read_text() == "2" and not (owner.tree / "out").exists()
    assert owner.git("status", "--porcelain") == ""


def test_a_submodule_is_left_alone(owner):
    owner.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", owner.world.shop.path)
    owner.commit({})
    owner.git("config", "submodule.recurse", "true")
    write(owner.tree, {"shop/README.md": "own"})
    edit(owner.world.repository, "work", {"README.md": "new"})
    owner.land()
    assert (owner.tree / "shop/README.md").read_text() == "own"


def test_nothing_runs_where_exit_codes_would_be_lost(world):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(RepoError, match="SIGCHLD"):
            commands.run(["false"], world.folder, Sandbox(), timeout=5)
        with pytest.raises(RepoError, match="SIGCHLD"):
            world.repository.base()
    finally:
        signal.signal(signal.SIGCHLD, before)
