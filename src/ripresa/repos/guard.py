"""Which paths a change may touch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from ripresa.protocol import values
from ripresa.repos.errors import PathRefused
from ripresa.repos.mirror import SUBMODULE, SYMLINK, Difference, Mirror
from ripresa.repos.names import is_git_directory, path_problem, permitted, restricted
from ripresa.repos.own_files import MODULE_SUFFIXES


@dataclass(frozen=True)
class Guard:
    """The rules for paths that apply to one operation. Get one from `Repository.guard`."""

    denied: Sequence[str] = ()
    allowed: Sequence[str] | None = None  # a role's paths; None allows any
    protected: Sequence[str] = ()  # patterns for Ripresa's own files
    import_folders: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def check(self, path: str) -> None:
        """Raise `PathRefused` unless a regular file may be written or deleted here."""
        if problem := self._problem(path, is_link=False):
            raise _refusal({path: problem})

    def check_all(self, mirror: Mirror, differences: Iterable[Difference]) -> None:
        if problems := self.problems(mirror, differences):
            raise _refusal(problems)

    def problems(self, mirror: Mirror, differences: Iterable[Difference]) -> dict[str, str]:
        """The changed paths that are refused, each with the reason."""
        problems = {}
        for each in differences:
            problem = self._problem(each.path, each.is_link)
            if SUBMODULE in (each.old_mode, each.mode):
                problem = problem or "it is a submodule"
            elif each.mode == SYMLINK and _may_escape(each.path, os.fsdecode(mirror.blob(each.id))):
                problem = problem or "it is a symlink that may lead out of the tree"
            if problem:
                problems[values.printable(each.path)] = problem
        return problems

    def _problem(self, path: str, is_link: bool) -> str | None:
        if problem := path_problem(path):
            return problem
        if restricted(path, ["/.gitmodules"]):
            return "it defines submodules"
        if restricted(path, self.protected, is_link=is_link):
            return "it is Ripresa's own config or app, or would be loaded in its place"
        if (is_link or path.endswith(MODULE_SUFFIXES)) and self._is_new_import(path):
            return "the host imports from there, and could load it; keep the app outside the repo"
        if pattern := restricted(path, self.denied, is_link=is_link):
            return f"the policy's deny_paths has {pattern!r}"
        if self.allowed is not None and not permitted(path, self.allowed):
            return f"it is outside the role's paths ({', '.join(self.allowed) or 'none'})"
        return None

    def _is_new_import(self, path: str) -> bool:
        """Whether the path adds a module or a package to a folder on the host's import path."""
        for folder, names in self.import_folders.items():
            name = path.removeprefix(folder).partition("/")[0].partition(".")[0]
            if path.startswith(folder) and name.isidentifier() and name not in names:
                return True
        return False


def _refusal(problems: dict[str, str]) -> PathRefused:
    path, problem = next(iter(problems.items()))
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    files = [values.printable(each) for each in problems]
    return PathRefused(f"{path!r:.200} may not be changed: {problem}{more}", files=files)


def _may_escape(link: str, target: str) -> bool:
    """Whether a symlink could point out of the tree, or into git's own directory.

    `..` is allowed only at the start of the target. After a name, which may itself be a link, there
    is no telling where it goes.
    """
    parts = [part for part in target.split("/") if part not in ("", ".")]
    rest = list(dropwhile("..".__eq__, parts))
    climbs_out = len(parts) - len(rest) > link.count("/")
    return target.startswith("/") or climbs_out or ".." in rest or any(map(is_git_directory, rest))
