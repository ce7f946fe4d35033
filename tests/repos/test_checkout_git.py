"""The git that a check or a command finds in its checkout."""

import pytest
from support.repos import GitRepo, git

from ripresa.repos import commands
from ripresa.repos.checkouts import checkout, harvest
from ripresa.repos.errors import PathRefused
from ripresa.repos.mirror import REGULAR, File
from ripresa.repos.sandbox import Sandbox


def shell(folder, script, sandbox=True):
    outcome = commands.run(["sh", "-ec", script], folder, Sandbox(sandbox), timeout=120)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output.splitlines()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("sandbox", [True, False])
def test_everyday_git_works(world, shop, sandbox):
    first = shop.tip()
    shop.git("tag", "-am", "The first", "v1.0", first)
    shop.commit("main", {"crlf": b"a\r\n"})
    shop.commit("main", {".gitattributes": "* text=auto eol=lf\n"})
    commit = shop.commit("b", {"new": "new\n"})
    shop.git("tag", "later", shop.commit("main", {"later": ""}))
    script = """
        touch crlf; git status --short --branch
        git describe --abbrev=0; git rev-list --count HEAD; git diff --name-only origin/main
        git blame -ls --root README.md
        echo more >>crlf; git stash -q; git diff --quiet; git stash pop -q
        git switch -qc side; git commit -qam Mine; git log -1 --format=%s; git fsck --no-dangling
    """
    mirror = world.repository.mirror
    with checkout(mirror, commit, base="main", branch="b") as folder:
        said = shell(folder, script, sandbox)
        assert said == ["## b", "v1.0", "4", "new", f"{first} 1) shop", "Mine"]
        assert harvest(mirror, commit, folder) == {"crlf": File(b"a\r\nmore\n", REGULAR)}


def test_a_check_has_the_tags_and_the_base(world, shop, rt):
    shop.git("tag", "v2", "main")
    shop.commit("b", {"a": ""})
    world.configure(checks=["git describe --tags --abbrev=0 && git diff --name-only main"])
    result = rt.run(world.program("python", 'return ctx.check(repo="shop", branch="b")'))
    assert result["checks"][0]["output"] == "v2\na\n"


def test_nothing_is_copied_and_nothing_names_the_repo_or_the_host(world, shop):
    with checkout(world.repository.mirror, shop.tip(), base="main") as folder:
        assert [path.name for path in contents(folder / ".git/objects")] == ["alternates"]
        assert str(world.folder).encode() not in b"".join(contents(folder / ".git").values())
        assert shell(folder, "git remote; ls /git-objects/../config 2>/dev/null || true") == []


def test_what_is_written_to_git_neither_runs_on_the_host_nor_reaches_the_mirror(world, shop):
    mirror, ran = world.repository.mirror, world.folder / "ran"
    script = f"""
        printf '#!/bin/sh\\ntouch {ran} 2>/dev/null; echo ran >>.git/log\\n' >.git/run
        chmod +x .git/run; cp .git/run .git/hooks/post-index-change
        git config core.fsmonitor .git/run; git config filter.x.clean .git/run
        echo '* filter=x' >.git/info/attributes; echo >new; git status >/dev/null; test -s .git/log
        git commit -qm Mine --allow-empty; git gc -q --prune=now
        if touch /git-objects/new || rm -rf /git-objects/*; then exit 1; fi 2>/dev/null
    """
    with checkout(mirror, shop.tip(), base="main") as folder:
        before = contents(mirror.folder)
        shell(folder, script)
        assert harvest(mirror, shop.tip(), folder).keys() == {"new"}
        assert contents(mirror.folder) == before
    assert not ran.exists()


def test_unreadable_files_are_nowhere_in_it(world, shop):
    shop.commit("main", {"keys/old": "hunter1"})
    shop.commit("main", {"keys/old": None, "keys/now": "hunter2"})
    commit = shop.commit("b", {"keys/now": "hunter3", "new": "new"})
    mirror, denied = world.repository.mirror, {"deny_read": ["keys"]}
    with checkout(mirror, commit, base="main", branch="b", **denied) as folder:
        script = "test ! -e /git-objects; git fsck; git status -s; ls; git diff --name-only main"
        assert shell(folder, script) == ["README.md", "new", "new"]
        everything = "git cat-file --batch-all-objects --batch"
        objects = "".join(shell(folder, everything))
        assert "shop" in objects and "hunter" not in objects and "keys" not in objects
        assert harvest(mirror, commit, folder, **denied) == {}
        shell(folder, "mkdir keys; echo >keys/now")
        with pytest.raises(PathRefused, match="deny_read"):
            harvest(mirror, commit, folder, **denied)


@pytest.mark.parametrize("deny_read", [[], ["keys"]])
def test_a_shallow_repo_with_sha256(world, deny_read):
    (world.folder / "other").mkdir()
    whole = GitRepo(world.folder / "other").create(None, "--object-format=sha256")
    commit = whole.commit("main", {"a": ""})
    git(world.folder, "clone", "-q", "--bare", "--depth=1", whole.path.as_uri(), "shallow.git")
    world.configure(path=str(world.folder / "shallow.git"))
    with checkout(world.repository.mirror, commit, base="main", deny_read=deny_read) as folder:
        assert shell(folder, "git status -s; git rev-list --count HEAD") == ["1"]
