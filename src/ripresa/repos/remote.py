"""Reading and moving refs in the real repo, which alone decides where its branches are."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ripresa.repos.errors import GitError, PushRefused, WorkTreeBusy
from ripresa.repos.git import Config, Output, access_config, git, without_secrets
from ripresa.repos.settings import Repo
from ripresa.repos.work_trees import WorkTree, work_trees_of

# A work tree's hooks may be files of the tree itself, which an agent could have written.
_IN_WORK_TREE = (("core.hooksPath", os.devnull), ("core.fsmonitor", "false"))

_REJECTION = re.compile(r"(?m)^ ! \[remote rejected\] \S+ -> \S+ \((.*)\)$")
# Each server words its rules in its own way, so it is the other reasons that are listed: a fault of
# the server, a race, or the failure of another ref of the same push.
_PASSING_REASON = re.compile(
    r"(?i)failed to (update|lock|write)|cannot lock|unpacker error|unable to migrate|^failure$"
    r"|^failed$|missing necessary|atomic (push|transaction) fail|internal (server )?error"
    r"|error in commit_refs|timed? ?out|try again|incorrect old value|reference already exists"
)
_NOT_ALLOWED = re.compile(
    r"returned error: 403|Permission to \S+ denied|not allowed to push|marked as read only"
    r"|does not support --atomic"
)


def local_path(location: str, relative_to: Path) -> Path | None:
    """The folder that a repo's location names, or None if it is on a server."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path)).resolve()
    if location and Repo(path=location).is_local:
        return (relative_to / os.path.expanduser(location)).resolve()
    return None


def _is_refusal(complaint: str) -> bool:
    """Whether a push failed by the server's decision, going by what git printed."""
    if reasons := _REJECTION.findall(complaint):
        return not all(_PASSING_REASON.search(reason) for reason in reasons)
    return bool(_NOT_ALLOWED.search(complaint))


@contextmanager
def _receiving(
    tree: WorkTree | None, mirror: Path, commit: str, added: list[str]
) -> Iterator[Config]:
    """Settings that tell the receiving git what to do if the branch is checked out."""
    if tree is None:
        # Git counts a branch as checked out while it is being rebased or bisected, and would then
        # update a work tree whose HEAD is elsewhere. So it may update only a tree that was seen to
        # be on the branch.
        yield [("receive.denyCurrentBranch", "refuse")]
    # An earlier push was interrupted after it had written the files, and before it moved the ref.
    elif tree.holds(commit):
        yield [("receive.denyCurrentBranch", "ignore")]
    else:
        tree.require_clean()
        tree.require_room_for(added)
        tree.require_filters_for(mirror, commit)
        with tree.updating() as settings:
            yield settings


class Remote:
    def __init__(self, location: str) -> None:
        self.path = local_path(location, Path.cwd())
        self._url = str(self.path or location)
        self.address = without_secrets(self._url)  # safe to show and to store

    def refs(self, *names: str) -> dict[str, str]:
        """The commit of each of these full names that exists."""
        arguments = ("ls-remote", *self._server_options("upload-pack"), "origin", *names)
        lines = self._git(Path(os.devnull), *arguments).text.splitlines()
        found = (line.partition("\t") for line in lines)
        return {name: commit for commit, _, name in found if name in names}

    def tags_and(self, branch: str) -> dict[str, str]:
        """The ids of all tags and of one branch, by full name. `TAG^{}` is what a tag annotates."""
        head, options = f"refs/heads/{branch}", self._server_options("upload-pack")
        arguments = ("ls-remote", "--tags", "--heads", *options, "origin", "refs/tags/*", head)
        lines = self._git(Path(os.devnull), *arguments).text.split("\n")
        found = (line.partition("\t") for line in lines)
        return {name: id for id, _, name in found if name == head or name.startswith("refs/tags/")}

    def fetch(self, mirror: Path, *ids: str) -> None:
        # Without --update-shallow, git fetches from a shallow clone without recording that the
        # parents are missing.
        options = ("-q", "--no-tags", "--no-write-fetch-head", "--update-shallow")
        arguments = ("fetch", *options, *self._server_options("upload-pack"), "--stdin", "origin")
        self._git(mirror, *arguments, stdin="".join(f"{id}\n" for id in ids).encode())

    def swap(
        self, mirror: Path, commit: str, expected: Mapping[str, str | None], added: list[str]
    ) -> bool:
        """Move all these refs to `commit` if each is still as expected, or else move none.

        `added` are the files that the move creates. False if somebody else moved a ref first.
        Raises `PushRefused`, with the server's own words.
        """
        trees = work_trees_of(self.path, self._access) if self.path else {}
        tree = next((WorkTree(trees[ref], self._access) for ref in expected if ref in trees), None)
        options = [f"--force-with-lease={ref}:{old or ''}" for ref, old in expected.items()]
        if len(expected) > 1:
            options.append("--atomic")
        refspecs = [f"{commit}:{ref}" for ref in expected]
        try:
            with _receiving(tree, mirror, commit, added) as settings:
                options += self._server_options(
                    "receive-pack", [*_IN_WORK_TREE, *settings] if trees else ()
                )
                self._git(mirror, "push", *options, "origin", *refspecs)
        except (GitError, WorkTreeBusy) as error:
            now = self.refs(*expected)
            if all(now.get(ref) == commit for ref in expected):
                return True  # the push succeeded, and only its answer was lost
            if any(now.get(ref) not in (old, commit) for ref, old in expected.items()):
                if tree is not None:
                    # The config is read again, since it may include files that the push wrote.
                    WorkTree(tree.folder, self._access).take_back(commit)
                return False
            if (
                tree is None
                and "detached" in trees
                and "branch is currently checked out" in str(error)
            ):
                raise WorkTreeBusy(
                    f"the branch is being rebased or bisected in {self.address}; finish that first"
                ) from error
            # No hook or rule applies in a work tree, where a rejection means that it is in use.
            if not trees and _is_refusal(str(error)):
                complaint = str(error).partition(f"{self.address}: ")[2]
                raise PushRefused(complaint) from None
            raise
        return True

    def _server_options(self, service: str, settings: Config = ()) -> list[str]:
        """The option that configures the git process which serves a local repo.

        That process does not inherit the settings of the git that starts it.
        """
        trusted = [(key, value) for key, value in self._access if key == "safe.directory"]
        words = [word for pair in (*trusted, *settings) for word in ("-c", "=".join(pair))]
        return [f"--{service}={shlex.join(['git', *words, service])}"] if self.path else []

    def _git(self, mirror: Path, *arguments: str, stdin: bytes = b"") -> Output:
        config = [*self._access, ("remote.origin.url", self._url)]
        output = git(
            *arguments,
            cwd=Path("/"),
            stdin=stdin,
            config=config,
            variables={"GIT_DIR": str(mirror)},
            accept=None,
        )
        if output.code:
            stderr = output.stderr
            # Git may also print the password outside the URL. Over HTTP, a user name with no
            # password is a token, so it is hidden too.
            if found := re.match(r"(?:\w+://[^:@]*:|https?://)(.+)@", self._url):
                stderr = stderr.replace(found[1], "***").replace(unquote(found[1]), "***")
            raise GitError(f"git {arguments[0]} failed for {self.address}: {stderr}")
        return output

    @cached_property
    def _access(self) -> list[tuple[str, str]]:
        return access_config()
