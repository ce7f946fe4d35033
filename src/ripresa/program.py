"""What a Python program imports: the type of `ctx`, and the errors that its operations raise."""

import builtins
from typing import TYPE_CHECKING, Any

__all__ = [
    "Cancelled",
    "Context",
    "Error",
    "OutcomeUnknown",
    "Rejected",
    "StepError",
    "TimeoutError",
]


class Context:
    """The argument of `run`. Its methods are the operations in `ripresa.protocol.operations`."""

    params: Any
    run_id: str

    if TYPE_CHECKING:

        def __getattr__(self, operation: str) -> Any: ...


class Error(Exception):
    """Base of every error that an operation raises."""

    def __init__(self, message: str = "", *, type: str = "", data: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.type = type or self.__class__.__name__
        self.data = data


class StepError(Error):
    """A capability failed. `type`, `message` and `data` are those of its error."""


class Rejected(Error):
    """An approval was refused."""


class OutcomeUnknown(Error):
    """An at-most-once step was cut off, so its effect may or may not have happened."""


class Cancelled(Error):
    """The run was cancelled, or this branch lost a race."""


# The builtin itself, so that importing the name does not stop it catching asyncio's timeouts.
TimeoutError = builtins.TimeoutError
