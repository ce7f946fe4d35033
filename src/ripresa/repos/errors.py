"""What goes wrong with repos. A program sees a `StepError` whose `type` is the class's name."""

from ripresa.protocol.errors import RipresaError
from ripresa.worker.handlers.base import CapabilityError


class RepoError(CapabilityError, RipresaError):
    def __init__(self, message: str, **data: object) -> None:
        super().__init__(message, data=data or None)


class GitError(RepoError):
    """Git failed, or the repo is unreachable. A retry may succeed."""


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


class Terminated(RepoError):
    """A command ended on SIGINT or SIGTERM. If the worker is stopping too, it runs again."""

    def __init__(self, returncode: int) -> None:
        super().__init__(f"the command was told to stop, and exited with {returncode}")
        self.returncode = returncode


class Stopped(RepoError):
    """The step was cancelled. Its result is no longer wanted, so no program sees this."""
