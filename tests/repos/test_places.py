"""Repos that are not local and bare: somebody's work tree, and a server."""

import os
import subprocess
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from support.repos import edit, git, write
from support.runs import failure

from ripresa.repos import git as access
from ripresa.repos.errors import GitError, WorkTreeBusy

WORK = {"branch": "work"}
PASSWORD = "correct-horse"


@pytest.fixture
def tree(world, shop):
    world.configure(path=str(shop.clone))
    return shop.clone


def test_a_clean_work_tree_follows_its_branch_and_runs_no_hook(world, tree, rt, integrate):
    git(tree, "config", "core.hooksPath", "hooks")
    write(tree, {"hooks/post-receive": f"#!/bin/sh\ntouch {world.folder}/ran\n", "docs/mine": "x"})
    (tree / "hooks/post-receive").chmod(0o755)
    edit(world.repository, "work", {"README.md": "new", "docs/new": ""})
    assert (tree / "README.md").read_text() == "shop\n"
    assert rt.run(integrate, WORK) == {"sha": git(tree, "rev-parse", "HEAD")}
    assert (tree / "README.md").read_text() == "new" and not (world.folder / "ran").exists()
    assert git(tree, "status", "--porcelain") == "?? docs/mine\n?? hooks/"


@pytest.mark.parametrize("mine", ["README.md", "new", "new/inside", ".env", "build/out", "build"])
def test_a_persons_files_are_never_overwritten(world, tree, mine):
    files = dict.fromkeys(["README.md", "new", ".env", "build/out"], "the agent's")
    base, new = world.repository.base(), edit(world.repository, "work", files).sha
    write(tree, {mine: "mine", ".git/info/exclude": ".env\nbuild\n"})
    with pytest.raises(WorkTreeBusy):
        world.repository.advance_base(base, new)
    assert (tree / mine).read_text() == "mine" and git(tree, "rev-parse", "main") == base


def test_a_base_in_a_linked_work_tree_moves_there_and_not_here(world, tree):
    git(tree, "switch", "-qc", "mine")
    git(tree, "worktree", "add", "-q", world.folder / "linked", "main")
    write(tree, {"README.md": "mine"})
    new = edit(world.repository, "work", {"README.md": "new"}).sha
    assert world.repository.advance_base(world.repository.base(), new)
    assert (world.folder / "linked/README.md").read_text() == "new"
    assert (tree / "README.md").read_text() == "mine"


@pytest.mark.parametrize("work", ["rebase", "bisect"])
def test_a_branch_that_a_person_is_rebasing_or_bisecting_waits_for_them(world, tree, work):
    for name in "abc":
        write(tree, {name: ""})
        git(tree, "add", name)
        git(tree, "commit", "-qm", name)
    base, new = world.repository.base(), edit(world.repository, "work", {"new": ""}).sha
    if work == "rebase":
        git(tree, "-c", "sequence.editor=echo break >", "rebase", "-qi", "HEAD~2")
    else:
        git(tree, "bisect", "start", "HEAD", "HEAD~3")
    with pytest.raises(WorkTreeBusy, match="rebased or bisected"):
        world.repository.advance_base(base, new)
    assert (git(tree, "rev-parse", "main"), git(tree, "status", "--porcelain")) == (base, "")
    git(tree, work, "--abort" if work == "rebase" else "reset")
    git(tree, "switch", "-q", "--detach")
    assert world.repository.advance_base(base, new) and not (tree / "new").exists()


def test_a_work_tree_keeps_the_line_ends_of_its_owners_git(world, tree, monkeypatch):
    write(world.folder, {"gitconfig": "[core]\nautocrlf = true\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(world.folder / "gitconfig"))
    write(tree, {"README.md": None})
    git(tree, "-c", "core.autocrlf=true", "restore", "README.md")
    os.utime(tree / "README.md", (0, 0))  # so that git has to read it
    new = edit(world.repository, "work", {"README.md": "new\n"}).sha
    assert world.repository.advance_base(world.repository.base(), new)
    assert (tree / "README.md").read_bytes() == b"new\r\n"


def test_a_push_cut_between_the_files_and_the_ref_is_finished(world, tree):
    new = edit(world.repository, "work", {"a": ""}).sha
    git(tree, "read-tree", "-u", "-m", new)
    assert world.repository.advance_base(world.repository.base(), new)
    assert (git(tree, "rev-parse", "HEAD"), git(tree, "status", "--porcelain")) == (new, "")


@pytest.fixture
def server(world):
    """`git http-backend` behind a password. Gives its host, port and path."""

    class Backend(BaseHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            expected = f"Basic {b64encode(f'ada:{PASSWORD}'.encode()).decode()}"
            if self.headers.get("Authorization") != expected:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="x"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(world.folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REMOTE_USER": "ada",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_GET = do_POST = serve

    with ThreadingHTTPServer(("127.0.0.1", 0), Backend) as http:
        Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{http.server_port}/shop.git"
        http.shutdown()


@pytest.fixture(autouse=True)
def _own_home(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize("kept_in", ["url", "helper"])
def test_a_remote_repo_works_and_its_password_is_stored_nowhere(
    world, shop, server, rt, integrate, kept_in
):
    world.configure(path=f"http://ada:{PASSWORD}@{server}")
    if kept_in == "helper":
        write(world.folder, {".gitconfig": "[credential]\nhelper=store\n"})
        write(world.folder, {".git-credentials": f"http://ada:{PASSWORD}@{server.split('/')[0]}\n"})
        world.configure(path=f"http://{server}")
    edit(world.repository, "work", {"a": ""})
    assert rt.run(integrate, WORK) == {"sha": shop.tip()} and len(shop.merges()) == 1
    stored = [*world.folder.glob("state.db*"), *world.repos.cache.rglob("*")]
    assert not [
        path for path in stored if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize("credentials", ["", "ada:wrong-horse@", "token-horse@"])
def test_bad_credentials_fail_with_no_prompt_and_no_leak(world, server, credentials):
    world.configure(path=f"http://{credentials}{server}")
    with pytest.raises(GitError, match=server) as raised:
        world.repository.base()
    assert "horse" not in str(raised.value)


def test_a_server_that_refuses_the_push_is_quoted(shop, rt, integrate):
    shop.commit("work", {"a": ""})
    shop.hook("pre-receive", "echo main is frozen; exit 1")
    error = failure(rt, integrate, WORK)
    assert error.type == "PushRefused" and "main is frozen" in error.message


def test_another_users_repo_works_only_if_git_is_told_to_trust_it(world, shop, monkeypatch):
    owner = "GIT_TEST_ASSUME_DIFFERENT_OWNER"  # git's own switch, since only root can chown
    monkeypatch.setitem(access._VARIABLES, owner, "1")
    with pytest.raises(GitError, match="dubious ownership"):
        world.repository.base()
    write(world.folder, {".gitconfig": f"[safe]\ndirectory={shop.path}\n"})
    assert edit(world.repository, "work", {"a": ""}).sha == shop.tip("work")


def test_a_shallow_clone_serves_as_a_repo(world, shop, rt, integrate):
    shop.commit("main", {"second": ""})
    shallow = world.folder / "shallow"
    git(world.folder, "clone", "-q", "--depth=1", shop.path.as_uri(), shallow)
    world.configure(path=str(shallow))
    edit(world.repository, "work", {"new": "text"})
    assert rt.run(integrate, WORK) == {"sha": git(shallow, "rev-parse", "HEAD")}
    assert (shallow / "new").read_text() == "text"
