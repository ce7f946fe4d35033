"""How an operation is defined: one struct gives its arguments, its result, its route and scopes.

The struct is also the body of the HTTP request, or its query for a GET. The bounds in `Meta` are
checked only when a server decodes it, so a handler checks what a local caller could get wrong.
"""

from collections.abc import Callable
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    TypeAlias,
    TypeVar,
    get_args,
)

from msgspec import Meta, Struct

from ripresa.client.tokens import Scope
from ripresa.protocol.artifact import Artifact, Source

T = TypeVar("T")

LONGEST_WAIT_SECONDS = 86_400
LARGEST_PAGE = 1000
LAST_MOMENT = 1e12

# Text is the name of a workflow, with or without "@version", or of a machine.
Untyped: TypeAlias = Path | str | Source | Artifact
Program: TypeAlias = Untyped | Callable[..., Any]  # A function is a workflow of an app.

# A request that stays in this process may hold any program. JSON carries only a name or source, so
# that is what msgspec is told, and the remote transport turns the other kinds into source.
if TYPE_CHECKING:
    ProgramField: TypeAlias = Program
else:
    ProgramField = str | Source

# Only a server heeds it. In this process, the caller can bound a wait with `asyncio.timeout`.
WaitSeconds = Annotated[
    float, Meta(ge=0, le=LONGEST_WAIT_SECONDS, description="Seconds to wait, at most.")
]
PageSize = Annotated[int, Meta(ge=1, le=LARGEST_PAGE)]
Position = Annotated[int, Meta(ge=0, le=2**53)]
Moment = Annotated[float, Meta(ge=0, le=LAST_MOMENT, description="Seconds since 1970.")]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
# A local caller may act for someone else. A server takes that name from the token, and from no one.
OnBehalfOf = Annotated[str, Meta(max_length=0, description="Leave it out: the token decides.")]


class Route:
    """Where a server takes a request, and the scopes that the token must all have."""

    def __init__(
        self, method: Literal["GET", "POST", "PUT", "DELETE"], path: str, *scopes: Scope
    ) -> None:
        self.method = method
        self.path = path
        self.scopes = scopes


class Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Request(Input, Generic[T], frozen=True):
    """An operation whose result is a `T`. Its docstring is its route's description in OpenAPI.

    What it acts on, such as a run's id, is no field. It is sent beside the request, and fills the
    parameters of the route's path.
    """

    route: ClassVar[Route | None] = None  # With none, it cannot be sent to a server.

    @classmethod
    def result_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Outcome(Struct, frozen=True):
    """A reply. If it is not done, the wait for it ran out, and the request stays queued."""

    done: bool
    value: Any = None
