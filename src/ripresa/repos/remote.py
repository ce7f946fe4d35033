"""The repo itself, wherever it is: the only truth about where its branches are."""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ripresa.repos.errors import GitError, WorkTreeBusy
from ripresa.repos.git import Output, access_config, git, without_secrets
from ripresa.repos.settings import Repo

# A work tree's hooks may be files of the tree itself, which an agent could have written.
_IN_WORK_TREE = ("core.hooksPath=/dev/null", "core.fsmonitor=false")


def local_path(location: str, relative_to: Path) -> Path | None:
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path)).resolve()
    if location and Repo(path=location).is_local:
        return (relative_to / os.path.expanduser(location)).resolve()
    return None


class Remote:
    def __init__(self, location: str) -> None:
        self.path = local_path(location, Path.cwd())
        self._url = str(self.path or location)
        self.address = without_secrets(self._url)  # fit to be shown and stored

    def refs(self, *names: str) -> dict[str, str]:
        """The commit of each of these full names that exists."""
        arguments = ("ls-remote", *self._far_end("upload-pack"), "origin", *names)
        lines = self._talk(Path(os.devnull), *arguments).text.splitlines()
        found = (line.partition("\t") for line in lines)
        return {name: commit for commit, _, name in found if name in names}

    def fetch(self, mirror: Path, commit: str) -> None:
        options = ("-q", "--no-tags", "--no-write-fetch-head", *self._far_end("upload-pack"))
        self._talk(mirror, "fetch", *options, "origin", commit)

    def swap(
        self, mirror: Path, commit: str, expected: Mapping[str, str | None], added: list[str]
    ) -> bool:
        """Move all these refs to `commit` if each is still as expected, or else move none.

        `added` are the files that the move creates. False if somebody else moved a ref first.
        """
        trees = self._work_trees()
        tree = next((trees[ref] for ref in expected if ref in trees), None)
        # Git updates the files before the ref, so a push that was cut may have done half.
        half_done = tree is not None and self._holds(tree, commit)
        options = [f"--force-with-lease={ref}:{old or ''}" for ref, old in expected.items()]
        if len(expected) > 1:
            options.append("--atomic")
        update = f"receive.denyCurrentBranch={'ignore' if half_done else 'updateInstead'}"
        options += self._far_end("receive-pack", *([*_IN_WORK_TREE, update] if trees else []))
        try:
            if tree is not None and not half_done:
                self._spare_untracked(tree, added)
            self._talk(mirror, "push", *options, "origin", *(f"{commit}:{r}" for r in expected))
        except (GitError, WorkTreeBusy) as error:
            now = self.refs(*expected)
            if all(now.get(ref) == commit for ref in expected):
                return True  # only the answer was lost
            if any(now.get(ref) != old for ref, old in expected.items()):
                if tree is not None and self._holds(tree, commit):
                    self._in(tree, "read-tree", "-u", "-m", commit, "HEAD")
                return False
            if tree is not None and self._in(tree, "status", "--porcelain", "-uno").data:
                raise WorkTreeBusy(
                    f"the branch is checked out in {tree}, which has uncommitted changes;"
                    " commit or stash them, or switch to another branch"
                ) from error
            raise
        return True

    def _work_trees(self) -> dict[str, Path]:
        """Each work tree of a local repo, by the ref that it has checked out, or "detached"."""
        trees: dict[str, Path] = {}
        if self.path is not None:
            for field in self._in(self.path, "worktree", "list", "--porcelain", "-z").fields:
                key, _, value = field.partition(" ")
                if key == "worktree":
                    folder = Path(value)
                elif key in ("branch", "detached") and folder.is_dir():
                    trees[value or key] = folder
        return trees

    def _holds(self, tree: Path, commit: str) -> bool:
        arguments = ("diff-index", "--cached", "--quiet", commit, "--")
        return git(*arguments, cwd=tree, config=self._access, accept=None).code == 0

    def _spare_untracked(self, tree: Path, added: list[str]) -> None:
        """Git would overwrite those that are ignored, such as a `.env`."""
        if not added:
            return
        new = set(added)
        folders = {str(parent) for path in added for parent in Path(path).parents}
        listing = self._in(tree, "ls-files", "-z", "--others", "--directory")
        for other in (name.rstrip("/") for name in listing.fields):
            is_folder = (tree / other).is_dir() and not (tree / other).is_symlink()
            if other in folders and is_folder:
                inside = (path for path in added if path.startswith(f"{other}/"))
                clash = any(_is_taken(tree, path) for path in inside)
            else:
                clash = other in folders or not new.isdisjoint(map(str, _lineage(other)))
            if clash:
                raise WorkTreeBusy(f"the change would overwrite {tree / other}, which is untracked")

    def _far_end(self, service: str, *settings: str) -> list[str]:
        """The option that configures the git which serves a local repo: it inherits no setting."""
        trusted = [f"{key}={value}" for key, value in self._access if key == "safe.directory"]
        words = [word for setting in (*trusted, *settings) for word in ("-c", setting)]
        return [f"--{service}={shlex.join(['git', *words, service])}"] if self.path else []

    def _in(self, tree: Path, *arguments: str) -> Output:
        return git(*arguments, cwd=tree, config=self._access, variables={"GIT_OPTIONAL_LOCKS": "0"})

    def _talk(self, mirror: Path, *arguments: str) -> Output:
        config = [*self._access, ("remote.origin.url", self._url)]
        output = git(
            *arguments,
            cwd=Path("/"),
            config=config,
            variables={"GIT_DIR": str(mirror)},
            accept=None,
        )
        if output.code:
            complaint = output.complaint
            # Git may also quote it apart from the URL. Over HTTP, a lone user name is a token.
            if found := re.match(r"(?:\w+://[^:@]*:|https?://)(.+)@", self._url):
                complaint = complaint.replace(found[1], "***").replace(unquote(found[1]), "***")
            raise GitError(f"git {arguments[0]} failed for {self.address}: {complaint}")
        return output

    @cached_property
    def _access(self) -> list[tuple[str, str]]:
        return access_config()


def _lineage(path: str) -> list[Path]:
    return [Path(path), *Path(path).parents]


def _is_taken(tree: Path, path: str) -> bool:
    own, *folders = (tree / each for each in _lineage(path))
    return os.path.lexists(own) or any(each.is_file() or each.is_symlink() for each in folders)
