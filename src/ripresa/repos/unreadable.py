"""The paths of a repo that a role's `deny_read` keeps from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ripresa.protocol import values
from ripresa.repos.errors import PathRefused
from ripresa.repos.names import restricted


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
