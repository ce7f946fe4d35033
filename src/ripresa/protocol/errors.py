"""Errors raised to the host's own code, and the stored form of an error inside a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ripresa.util.extras import how_to_install

# The class of error that a program sees. "Error" covers all the rest, such as the program's own
# exceptions and exceeded limits.
FailureKind = Literal[
    "StepError", "TimeoutError", "Rejected", "OutcomeUnknown", "Cancelled", "Error"
]


class Failure(Struct, frozen=True, array_like=True):
    """Why a step or a run did not give a value."""

    kind: FailureKind
    type: str
    message: str
    data: str = "null"  # JSON text
    place: str = ""  # "file:line" in the author's source
    trace: tuple[str, ...] = ()  # the author's frames as "file:line in name", outermost first
    step: str = ""  # key of the step whose error ended the run, if one did
    # These two let a workflow catch the error by its class: see `error_classes.py`.
    classes: tuple[str, ...] = ()
    attributes: str = "{}"  # JSON text
    traceback: str = ""  # the whole chain, which only operators may see

    def passed_on(self, kind: FailureKind) -> "Failure":
        """The error for another run, to which this run's places and steps mean nothing."""
        return replace(self, kind=kind, place="", trace=(), step="")

    def without_details(self) -> "Failure":
        """What anyone may see who may see the error at all."""
        return replace(self, classes=(), attributes="{}", traceback="")

    def __str__(self) -> str:
        text = f"{self.type}: {self.message}" if self.message else self.type
        return f"{self.place}: {text}" if self.place else text


class RipresaError(Exception):
    """Base of every error that Ripresa raises on purpose. Its text is meant for the user."""


class Refused(RipresaError):
    """The request was not acceptable, and changed nothing."""


class NotFound(Refused):
    """The request names something that the store does not have."""


class Forbidden(Refused):
    """The request is valid, but this caller is not allowed to make it."""


class BadValue(Refused):
    """A value cannot be carried as JSON. The message gives its path."""


class SandboxError(RipresaError):
    """A guest process could not start, or could not prove its confinement."""


class StoreError(RipresaError):
    """The store cannot be opened, read or written."""


class Unreachable(StoreError):
    """The store's server does not answer, for now. Its text holds no password."""


class MissingKey(StoreError):
    """The store is encrypted with a key that this process was not given."""


class Fenced(StoreError):
    """This process is shut out for good: the store was moved, or another has taken it over."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into a `Refused` that says how to install the missing extra."""
    try:
        yield
    except ImportError as error:
        advice = how_to_install(extra)
        raise Refused(f"{purpose} needs the extra {extra} ({error}): {advice}") from None
