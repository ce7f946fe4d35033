"""What goes wrong with repos. A program sees a `StepError` whose `type` is the class's name."""

import json
from typing import Any

from ripresa.protocol.errors import RipresaError
from ripresa.protocol.tracebacks import shortened
from ripresa.worker.handlers.base import CapabilityError

# A machine that fails loses its error's data altogether if that is over 16,384 characters of JSON.
_DATA_CHARS = 15_000
# The most characters in a text and the most items in a list, tried in turn until the data fits.
_CUTS = (
    *((chars, 1000) for chars in (12_000, 8000, 4000, 2000, 1000, 500)),
    *((300, items) for items in (200, 100, 50, 30, 20, 10, 5, 2, 1)),
)


class RepoError(CapabilityError, RipresaError):
    def __init__(self, message: str, **data: object) -> None:
        super().__init__(message, data=_fitted(data) or None)


def _fitted(data: dict[str, object]) -> dict[str, object]:
    """The data, with long texts and then long lists cut as far as is needed, and marked if so."""
    fitted = data
    for chars, items in _CUTS:
        if len(json.dumps(fitted, ensure_ascii=False, default=str)) <= _DATA_CHARS:
            break
        fitted = {**_cut(data, chars, items), "truncated": True}
    return fitted


def _cut(value: Any, chars: int, items: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(each, chars, items) for key, each in value.items()}
    if isinstance(value, list):
        return [_cut(each, chars, items) for each in value[:items]]
    return shortened(value, chars) if isinstance(value, str) else value


class GitError(RepoError):
    """Git failed, or the repo is unreachable. A retry may succeed."""


class PushRefused(RepoError):
    """The server's rules or hooks refuse a push, so a retry would be refused too."""


class UnknownRepo(RepoError):
    pass


class UnknownBranch(RepoError):
    pass


class UnknownFile(RepoError):
    pass


class BranchRefused(RepoError):
    """The name is not valid, or the branch is not one that may be written."""


class BranchMoved(RepoError):
    """Somebody else wrote an agent's branch while it worked."""


class PathRefused(RepoError):
    pass


class TooLarge(RepoError):
    pass


class WorkTreeBusy(RepoError):
    """The branch is checked out, and moving it would disturb somebody's work."""


class NoSandbox(RepoError):
    pass


class NoChecks(RepoError):
    pass


class MergeConflict(RepoError):
    pass


class ChecksFailed(RepoError):
    pass


class ReviewRequired(RepoError):
    pass


class SourceMoved(RepoError):
    """The branch is no longer at the commit that was to land."""


class BaseKeptMoving(RepoError):
    pass


class CIFailed(RepoError):
    """A check run or a commit status has failed on a pull request's commit."""


class ChangesRequested(RepoError):
    pass


class PullRequestClosed(RepoError):
    pass


class GitHubError(RepoError):
    """GitHub is unreachable, or has a fault of its own. A retry may succeed."""


class GitHubRefused(RepoError):
    """The token or the settings are wrong, so a retry would fail too."""


class Terminated(RepoError):
    """A command ended on SIGINT or SIGTERM. If the worker is stopping too, it runs again."""

    def __init__(self, returncode: int) -> None:
        super().__init__(f"the command was told to stop, and exited with {returncode}")
        self.returncode = returncode


class Stopped(RepoError):
    """The step was cancelled. Its result is no longer wanted, so no program sees this."""
