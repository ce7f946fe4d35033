"""What a change may touch, what a checkout gives back, and the rules of review."""

import os
from pathlib import Path

import pytest
from support.repos import GitRepo, edit, git, origin, write

from ripresa.repos import checkouts, rules
from ripresa.repos.checkouts import checkout, harvest
from ripresa.repos.errors import PathRefused, TooLarge
from ripresa.repos.guard import Guard
from ripresa.repos.mirror import EXECUTABLE, REGULAR, SYMLINK, File
from ripresa.repos.names import permitted, restricted


def link(target):
    return File(target.encode(), SYMLINK)


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "a/../../x",
        "/tmp/x",
        "C:/x",
        "a\\..\\x",
        "",
        "a//b",
        "./a",
        "a\x00b",
        "a\nb",
        "x" * 256,
        ".git/config",
        "a/.GIT/hooks/x",
        ".git./x",
        ".git /x",
        "GIT~1/x",
        ".g\u200cit/x",
        ".git::$X",
        ".gitmodules",
    ],
)
def test_a_path_that_leaves_the_checkout_or_enters_git_is_refused(path):
    with pytest.raises(PathRefused):
        Guard().check(path)


@pytest.mark.parametrize("path", [".gitignore", ".github/x", "a..b", "-rf", "é t/[id].js", "x.git"])
def test_an_unusual_path_is_accepted(world, shop, path):
    edit(world.repository, "work", {path: "x"})
    assert path in shop.files("work")


@pytest.mark.parametrize(
    ("pattern", "path", "is_restricted", "is_permitted"),
    [
        (".github/**", ".github/workflows/ci.yml", True, True),
        (".github/**", ".GitHub/x", True, False),
        (".github/**", ".githubx/y", False, False),
        ("src", "src/a/b.py", True, True),
        ("*.pem", "keys/a.pem", True, False),
        ("src/*.py", "src/a/b.py", False, False),
        ("src/**/t.py", "src/t.py", True, True),
        ("**/t.py", "a/b/t.py", True, True),
        ("app/[id]/**", "app/[id]/x", True, True),
        ("café/", "cafe\u0301/x", True, False),
    ],
)
def test_restrictions_match_widely_and_permissions_narrowly(
    pattern, path, is_restricted, is_permitted
):
    assert bool(restricted(path, [pattern])) == is_restricted
    assert permitted(path, [pattern]) == is_permitted


@pytest.mark.parametrize(
    "files",
    [
        {"out": link("/tmp")},
        {"a/out": link("../..")},
        {"here": link("."), "out": link("here/..")},
        {"hooks": link(".git/hooks")},
        {"door/x": "through a symlink"},
        {"sub/x": "inside a submodule"},
        {"sub": None},
        {"ci": link("elsewhere")},
        {"ci/prod/deploy.sh": "denied"},
        {"keys": "in place of a folder"},
        {"keys/a.pem": None},
    ],
)
def test_symlinks_submodules_and_denied_paths_publish_nothing(world, shop, files):
    git(shop.clone, "init", "-q", "sub")
    git(shop.clone / "sub", "commit", "-qm", "Start", "--allow-empty")
    shop.commit("main", {"door": Path("../outside"), "keys/a.pem": "k"})
    with pytest.raises(PathRefused):
        edit(world.repository, "work", files, deny_paths=["ci/prod/**", "*.pem"])
    assert not shop.tip("work")


def test_a_role_keeps_to_its_paths(world, shop):
    edit(world.repository, "work", {"src/up": link("../README.md")}, allowed=["src/**"])
    with pytest.raises(PathRefused, match="outside the role's paths"):
        edit(world.repository, "work", {"README.md": "x"}, allowed=["src/**"])


@pytest.mark.parametrize("relation", ["origin", "work tree", "history", "unrelated"])
def test_ripresas_own_files_are_protected_in_the_repo_that_holds_them(world, shop, relation):
    home = shop.clone
    if relation == "work tree":
        world.configure(path=str(home))
    elif relation == "history":
        git(home, "remote", "remove", "origin")
    elif relation == "unrelated":
        (world.folder / "other").mkdir()
        home = GitRepo(world.folder / "other").create({"other": ""}).clone
    world.repos.protected += [home / "ops/ripresa.toml", world.folder / "app.py"]
    edit(world.repository, "work", {"ripresa.toml": "", "app.py": ""})
    if relation == "unrelated":
        assert edit(world.repository, "work", {"ops/ripresa.toml": ""}).changed
    else:
        with pytest.raises(PathRefused, match="Ripresa's own"):
            edit(world.repository, "work", {"OPS/ripresa.toml": ""})


def test_nothing_is_written_that_the_host_would_load_in_place_of_its_own(world, shop, monkeypatch):
    monkeypatch.setattr("sys.prefix", str(shop.clone / ".venv"))
    world.repos.protected += [shop.clone / name for name in ("ripresa.toml", "app.py", "lib/db.py")]
    guard = world.repository.guard(origin())
    for path in (
        *("__pycache__/app.cpython-311.pyc", "app/__init__.py", "app.abi3.so"),
        *("lib.py", "lib/__init__.py", "lib/db/__init__.py", "docs/ripresa.toml"),
        ".venv/lib/python3.11/site-packages/new.pth",
    ):
        with pytest.raises(PathRefused, match="Ripresa's own"):
            guard.check(path)
    others = ["app.md", "app/index.js", "lib/other.py", "src/app.py", "src/__init__.py"]
    assert edit(world.repository, "work", dict.fromkeys(others, "")).changed


def test_no_new_module_appears_where_the_host_looks_for_imports(world, shop, monkeypatch):
    (shop.clone / "src").mkdir()
    (shop.clone / "tool.py").touch()
    monkeypatch.syspath_prepend(shop.clone)
    guard = world.repository.guard(origin())
    for path in ("h2.py", "h2/__init__.py", "org/python/core.py", "brotli.abi3.so"):
        with pytest.raises(PathRefused, match="the host imports from there"):
            guard.check(path)
    others = ["tool.py", "src/h2.py", "h2/notes.md", "my-scripts/h2.py"]
    assert edit(world.repository, "work", dict.fromkeys(others, "x")).changed


def test_a_checkout_gives_back_its_changes_and_nothing_of_git(world, shop):
    files = {"crlf": b"a\r\n", "gone": "x", "run": "x", "kept.log": "x", "dir/a": "x"}
    commit = shop.commit("main", {**files, ".gitignore": "*.log\nbuild/\n"})
    commit = shop.commit("main", {".gitattributes": "README.md eol=crlf export-ignore\n"})
    mirror = world.repository.mirror
    write(world.folder, {"outside/a": "not the agent's"})
    with checkout(mirror, commit) as folder:
        assert harvest(mirror, commit, folder) == {}
        write(folder, {"gone": None, "dir/a": None, "kept.log": "y", "new.log": "", "build/x": ""})
        write(folder, {"nested/:(new)": "n"})
        (folder / "dir").rmdir()
        (folder / "dir").symlink_to(world.folder / "outside")
        (folder / "run").chmod(0o755)
        os.mkfifo(folder / "nested/.gitignore")
        git(folder, "init", "-q")
        git(folder, "init", "-q", "nested")
        assert harvest(mirror, commit, folder) == {
            "gone": None,
            "dir/a": None,
            "dir": link(str(world.folder / "outside")),
            "kept.log": File(b"y", REGULAR),
            "run": File(b"x", EXECUTABLE),
            "nested/:(new)": File(b"n", REGULAR),
        }
    assert not folder.exists()


def test_a_huge_change_is_refused_unread(world, shop):
    mirror = world.repository.mirror
    with checkout(mirror, shop.tip()) as folder, open(folder / "huge", "wb") as file:
        file.truncate(checkouts.MAX_CHANGED_BYTES * 1000)
        with pytest.raises(TooLarge, match="huge"):
            harvest(mirror, shop.tip(), folder)


def test_the_rules_find_denied_paths_new_markers_and_size(world, shop):
    marked = "<<<<<<< a\r\n=======\r\n>>>>>>> b\r\n"
    shop.commit("main", {"guide.md": marked})
    fine = {"guide.md": f"More\n{marked}", "title.rst": "Example\n=======\n"}
    big = {"big": b"\0" * (rules.MAX_FILE_BYTES + 1), "long": "\n" * rules.MAX_CHANGED_LINES}
    shop.commit("work", {**fine, **big, "a.py": f"x\n{marked}", "b": f"\ufeff{marked}", "ci/x": ""})
    repository = world.repository
    guard = repository.guard(origin(deny_paths=["ci/**"]))
    found = rules.review(repository.mirror, *repository.tips("work"), guard)
    places = [("ci/x", None), ("a.py", 2), ("b", 1), ("big", None), (None, None)]
    assert [(each.file, each.line) for each in found] == places
