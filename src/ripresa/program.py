"""What a Python program imports: the types of `ctx`, and the errors that its operations raise.

Editors and type checkers read the generated `program.pyi` in place of this file, so the types are
only names here, and cost a guest nothing.
"""

import builtins
from typing import Any, Generic, TypeVar

__all__ = [
    "AgentResult",
    "Approval",
    "AsyncContext",
    "Cancelled",
    "CheckResult",
    "Child",
    "Context",
    "Error",
    "Integration",
    "OutcomeUnknown",
    "Question",
    "Refusal",
    "Rejected",
    "Retry",
    "ReviewResult",
    "StepError",
    "TakenRequest",
    "TimeoutError",
    "Usage",
]

R = TypeVar("R")


class Context:
    """The argument of `run`. Its methods are the operations in `ripresa.protocol.operations`."""

    params: Any
    run_id: str


AsyncContext = Context

# To a type checker, each is a TypedDict.
AgentResult = Approval = CheckResult = Integration = Question = ReviewResult = Usage = dict
Refusal = Retry = TakenRequest = dict


class Child(str, Generic[R]):
    """The id of a detached child, whose result `ctx.join` gives as an `R`."""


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
    """An at-most-once step was interrupted, so its effect may or may not have happened."""


class Cancelled(Error):
    """The run was cancelled, or this branch lost a race."""


# The builtin itself, so that importing the name does not stop it catching asyncio's timeouts.
TimeoutError = builtins.TimeoutError
