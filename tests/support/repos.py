"""Real git repos for tests, and a world whose app has one.

`GitRepo` acts as a person would, with plain git and none of Ripresa's code.
"""

import os
import signal
import subprocess
from functools import partial
from itertools import count
from pathlib import Path

from support.runs import World

from ripresa.protocol.checkpoints import Origin
from ripresa.repos.install import install
from ripresa.repos.mirror import File, Stamp
from ripresa.repos.repository import Repository
from ripresa.repos.settings import Repo, Repos

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"
_PERSON = ("-c", "user.name=Tester", "-c", "user.email=tester@example.com")
_steps = count()


def git(folder, *arguments):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *_PERSON, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    """Text or bytes make a file, a `Path` makes a symlink, and None deletes."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


class GitRepo:
    """`path` is the repo. `clone` is where the person works."""

    def __init__(self, folder):
        self.path, self.clone = folder / "shop.git", folder / "clone"

    def create(self, files=None, *options):
        git(self.path.parent, "init", "-q", "--bare", "-b", "main", *options, self.path)
        git(self.path.parent, "init", "-q", "-b", "main", *options, self.clone)
        git(self.clone, "remote", "add", "origin", self.path)
        self._push("main", files or {"README.md": "shop\n"})
        return self

    def commit(self, branch, files, start=None):
        """On the branch's tip, or on main if it is new."""
        start = start or (branch if self.tip(branch) else "main")
        git(self.clone, "fetch", "-q", "origin", start)
        git(self.clone, "switch", "-q", "--detach", "FETCH_HEAD")
        return self._push(branch, files)

    def tip(self, branch="main"):
        return self.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def show(self, path, branch="main"):
        return self.git("show", f"{branch}:{path}")

    def files(self, branch="main"):
        return self.git("ls-tree", "-rz", "--name-only", branch).split("\0")[:-1]

    def merges(self):
        """Their subjects, oldest first."""
        return self.git("log", "--merges", "--reverse", "--format=%s", "main").splitlines()

    def hook(self, name, script):
        (self.path / "hooks").mkdir(exist_ok=True)
        (self.path / "hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.path / "hooks" / name).chmod(0o755)

    def git(self, *arguments):
        return git(self.path, *arguments)

    def _push(self, branch, files):
        write(self.clone, files)
        git(self.clone, "add", "-Af")
        git(self.clone, "commit", "-qm", f"Work on {branch}")
        git(self.clone, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
        return git(self.clone, "rev-parse", "HEAD")


def origin(**rules):
    defaults = {"deny_paths": [], "approve_paths": [], "require_review": False}
    return Origin("run", "birth", f"step-{next(_steps)}", 1.7e9, **{**defaults, **rules})


def edit(repository, branch, files, *, allowed=None, catch_up=False, **rules):
    """As an agent's step would."""
    step = origin(**rules)
    changes = {path: File(c.encode()) if isinstance(c, str) else c for path, c in files.items()}
    start, guard = repository.start(branch, catch_up=catch_up), repository.guard(step, allowed)
    return repository.publish(start, changes, guard, Stamp("Edit", step.step, step.at))


class RepoWorld(World):
    """Its app has the repo "shop", whose check fails if there is a file named `broken`."""

    def __init__(self, folder):
        self.shop = GitRepo(folder)
        self.repos = Repos(cache=folder / "cache")
        self.configure()
        super().__init__(folder)

    def configure(self, **settings):
        defaults = {"path": str(self.shop.path), "checks": ["! cat broken"]}
        self.repos.by_name["shop"] = Repo(**{**defaults, **settings})

    @property
    def repository(self):
        return Repository(self.repos, "shop")

    def _app(self):
        app = super()._app()
        handlers, admissions = install(self.repos)
        app.handlers |= handlers
        app.admissions |= admissions
        app.repos = self.repos.by_name
        return app


class DoomedWorld(RepoWorld):
    """A host that starts after `doom` kills itself just before or after one phase's work."""

    def configure(self, **settings):
        """The file `land` carries that setting to the hosts."""
        land = self.shop.path.with_name("land")
        super().configure(**{"land": land.read_text() if land.exists() else "merge", **settings})

    def doom(self, handler, moment):
        (self.folder / "doom").write_text(f"{handler} {moment}")

    def _app(self):
        app = super()._app()
        if (self.folder / "doom").exists():
            name, moment = (self.folder / "doom").read_text().split()
            bind = app.handlers[name].bind

            def die(work):
                if moment == "after":
                    work()
                os.kill(os.getpid(), signal.SIGKILL)

            def doomed(args, caller):
                work, encode = bind(args, caller)
                return partial(die, work), encode

            app.handlers[name].bind = doomed
        return app
