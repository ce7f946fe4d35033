"""The paths of a repo that a role's `deny_read` keeps from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ripresa.protocol import values
from ripresa.repos import binaries
from ripresa.repos.errors import PathRefused
from ripresa.repos.findings import Finding
from ripresa.repos.mirror import Mirror, Stamp
from ripresa.repos.names import restricted
from ripresa.repos.scratch import scratch


@dataclass(frozen=True)
class Unreadable:
    patterns: Sequence[str] = ()

    def covers(self, path: str) -> bool:
        return bool(self.patterns) and restricted(path, self.patterns) is not None

    def check(self, path: str) -> None:
        """Raise `PathRefused` if it is covered. What a role cannot read it cannot change either."""
        if pattern := restricted(path, self.patterns):
            raise PathRefused(
                f"{path!r:.200} may not be read or changed: the role's deny_read has {pattern!r}",
                files=[values.printable(path)],
            )

    def readable_copy(self, mirror: Mirror, commit: str, parents: Sequence[str] = ()) -> str:
        """A new commit in the mirror, with only those files of this one that may be read."""
        listing = "".join(
            f"{entry.mode} {entry.id}\t{path}\0"
            for path, entry in mirror.files(commit).items()
            if not self.covers(path)
        )
        with scratch(mirror.cache) as folder:
            index = {"GIT_INDEX_FILE": str(folder / "index")}
            mirror.git(
                "update-index", "-z", "--index-info", stdin=os.fsencode(listing), variables=index
            )
            tree = mirror.git("write-tree", variables=index).text
        return mirror.commit(tree, parents, Stamp(f"The readable files of {commit:.12}", "", 0))

    def diff(self, mirror: Mirror, old: str, new: str) -> tuple[str, list[Finding]]:
        """The diff for a reviewer, and an error for each changed file that is left out of it.

        Without those errors, a change could pass review by hiding where the reviewer cannot look.
        """
        changed = mirror.differences(old, new) if self.patterns else []
        problem = "the reviewer's deny_read covers it, so its change was not reviewed"
        unseen = [
            Finding("error", values.printable(each.path), None, problem)
            for each in changed
            if self.covers(each.path)
        ]
        if unseen:
            old, new = self.readable_copy(mirror, old), self.readable_copy(mirror, new)
        return binaries.full_diff(mirror, old, new), unseen
