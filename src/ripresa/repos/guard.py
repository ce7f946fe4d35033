"""Which paths a change may touch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from ripresa.protocol import values
from ripresa.repos.errors import GitError, PathRefused
from ripresa.repos.git import access_config, git, without_secrets
from ripresa.repos.mirror import SUBMODULE, SYMLINK, Difference, Mirror
from ripresa.repos.names import is_git_directory, path_problem, permitted, restricted
from ripresa.repos.remote import local_path


@dataclass(frozen=True)
class Guard:
    """Get one from `Repository.guard`."""

    denied: Sequence[str] = ()
    allowed: Sequence[str] | None = None  # a role's paths; None allows any
    protected: Sequence[str] = ()  # Ripresa's own files, from the top of the repo

    def check(self, path: str) -> None:
        """Raise `PathRefused` unless a regular file may be written or deleted here."""
        if problem := self._problem(path, is_link=False):
            raise _refusal({path: problem})

    def check_all(self, mirror: Mirror, differences: Iterable[Difference]) -> None:
        if problems := self.problems(mirror, differences):
            raise _refusal(problems)

    def problems(self, mirror: Mirror, differences: Iterable[Difference]) -> dict[str, str]:
        """Why each path that may not change so is refused."""
        problems = {}
        for each in differences:
            problem = self._problem(each.path, each.is_link)
            if SUBMODULE in (each.old_mode, each.mode):
                problem = problem or "it is a submodule"
            elif each.mode == SYMLINK and _leaves(each.path, os.fsdecode(mirror.blob(each.id))):
                problem = problem or "it is a symlink that may lead out of the tree"
            if problem:
                problems[values.printable(each.path)] = problem
        return problems

    def _problem(self, path: str, is_link: bool) -> str | None:
        if problem := path_problem(path):
            return problem
        if restricted(path, ["/.gitmodules"]):
            return "it defines submodules"
        if restricted(path, [f"/{own}" for own in self.protected], is_link=is_link):
            return "it is Ripresa's own config or app"
        if pattern := restricted(path, self.denied, is_link=is_link):
            return f"the policy's deny_paths has {pattern!r}"
        if self.allowed is not None and not permitted(path, self.allowed):
            return f"it is outside the role's paths ({', '.join(self.allowed) or 'none'})"
        return None


def _refusal(problems: dict[str, str]) -> PathRefused:
    path, problem = next(iter(problems.items()))
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    files = [values.printable(each) for each in problems]
    return PathRefused(f"{path!r:.200} may not be changed: {problem}{more}", files=files)


def _leaves(link: str, target: str) -> bool:
    """`..` may only lead: after a name, which may be a link too, nobody knows where it goes."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    rest = list(dropwhile("..".__eq__, parts))
    climbs_out = len(parts) - len(rest) > link.count("/")
    return target.startswith("/") or climbs_out or ".." in rest or any(map(is_git_directory, rest))


def paths_in_repo(mirror: Mirror, files: Iterable[Path]) -> Iterator[str]:
    """Where these files of the host's lie in the repo: in its work tree, or in a clone of it."""
    verdicts: dict[Path, bool] = {}
    for file in files:
        # Both a link and what it leads to.
        for spelling in {file.absolute().parent.resolve() / file.name, file.resolve()}:
            for top in spelling.parents:
                if top not in verdicts:
                    verdicts[top] = (top / ".git").exists() and _is_checkout_of(mirror, top)
                if verdicts[top]:
                    yield spelling.relative_to(top).as_posix()


def _is_checkout_of(mirror: Mirror, top: Path) -> bool:
    config = access_config()
    try:
        shared = git("rev-parse", "--git-common-dir", cwd=top, config=config).text
        remotes = git("config", "-z", "--get-regexp", r"^remote\..*url$", cwd=top, accept=(0, 1))
        roots = git(
            "rev-list", "--max-parents=0", "--ignore-missing", "HEAD", cwd=top, config=config
        )
    except GitError:
        return True  # in doubt, protect
    places = [str(top), shared, *(field.partition("\n")[2] for field in remotes.fields)]
    if mirror.remote.address in {str(local_path(p, top) or without_secrets(p)) for p in places}:
        return True
    # One server has many addresses, but every clone has the same first commit.
    return any(
        not mirror.git("cat-file", "-e", root, accept=None).code for root in roots.text.split()
    )
