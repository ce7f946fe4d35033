"""The views of a program: what a reader can learn without running it, in any language.

A view is never executed. Its *pin* holds the hashes of its source and of the view itself, so
`check_pin` can tell if either has changed.

The topology is a tree for each function. A list of nodes runs in order, and any node may raise,
which skips to the handlers of the `Try` around it; only a `raise` that is spelt out is a node.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from ripresa.protocol.artifact import Manifest, Site
from ripresa.protocol.errors import Refused

VIEWS_FORMAT = 1


class Placed(Struct, frozen=True):
    file: str
    line: int  # from 1
    column: int  # from 1, in characters


class _Node(Placed, frozen=True, tag_field="kind", tag=str.lower):
    pass


class StepNode(_Node, frozen=True, tag="step"):
    """An operation."""

    op: str
    site: str | None  # None where the library performs it, with no call in the source
    targets: tuple[str, ...]  # the targets that it may have; "*" stands for a computed one


class Helper(_Node, frozen=True):
    """A call of one of `Topology.functions`."""

    function: str


class Arm(Placed, frozen=True):
    condition: str | None  # None for the arm that is taken when no other is
    body: Body
    test: Body = ()  # runs, when the arms above have failed, to work out the condition
    falls_through: bool = False  # into the body of the next arm


class Decision(_Node, frozen=True):
    """Takes one arm, or perhaps none if each has a condition."""

    arms: tuple[Arm, ...]
    subject: str | None = None  # what the conditions are cases of


class Loop(_Node, frozen=True):
    """Repeats `test`, `body` and `update`. With no `over` or `condition`, only an exit ends it."""

    id: int
    body: Body
    over: str | None = None
    condition: str | None = None
    test: Body = ()
    update: Body = ()
    otherwise: Body = ()  # runs when it ends with no exit
    at_least_once: bool = False


class Try(_Node, frozen=True):
    body: Body
    handlers: tuple[Arm, ...]  # each condition is the type of error that it takes
    otherwise: Body = ()  # runs if `body` did not raise
    finalizer: Body = ()


class Within(_Node, frozen=True):
    """A body under a context manager, which may swallow its error."""

    manager: str
    body: Body


class Block(_Node, frozen=True):
    """A body that some `Exit` leaves."""

    id: int
    body: Body


class Exit(_Node, frozen=True):
    how: Literal["return", "raise", "break", "continue"]
    target: int | None = None  # the id of a `Loop` or `Block`; if None, it leaves the function


class Branch(Struct, frozen=True):
    body: Body
    name: str | None = None
    over: str | None = None  # if set, there is one such branch for each item of this


class Fork(_Node, frozen=True):
    """Concurrent branches. Those that it does not wait for go on beside what follows."""

    id: int
    branches: tuple[Branch, ...]
    join: Literal["all", "first"] | None  # what it waits for, unless it raises
    via: str | None = None  # the operation or the library function
    site: str | None = None
    settles: bool = False  # it may go on although a branch has failed


class Join(_Node, frozen=True):
    """Waits for what these forks have started, in this pass of any loop around the join."""

    forks: tuple[int, ...]


class Section(_Node, frozen=True):
    """A critical section: takes the locks, runs the body, and releases them."""

    site: str
    entities: tuple[str, ...]
    body: Body


class Opaque(_Node, frozen=True):
    """What it holds may run at any time in the run, and any number of times."""

    code: str
    reason: str
    body: Body
    anything: bool = False  # it may perform any operation that the manifest has


Node: TypeAlias = (
    StepNode
    | Helper
    | Decision
    | Loop
    | Try
    | Within
    | Block
    | Exit
    | Fork
    | Join
    | Section
    | Opaque
)
Body: TypeAlias = tuple[Node, ...]


class Function(Placed, frozen=True):
    name: str
    body: Body


class Phase(Placed, frozen=True):
    name: str | None  # None for what comes before the first, and "*" if it is computed
    sites: tuple[Site, ...]


class Caveat(Placed, frozen=True):
    code: str
    message: str


class Pin(Struct, frozen=True):
    format: int = VIEWS_FORMAT
    source: str = ""  # `Source.digest()`
    hash: str = ""  # of the view itself, computed with this field empty


class PinnedManifest(Manifest, frozen=True):
    pin: Pin = Pin()
    # The JSON schema of typed params. A runtime adds it, since only the program's code can tell it.
    params: dict[str, Any] | UnsetType = UNSET


class Topology(Struct, frozen=True):
    functions: tuple[Function, ...]  # each once; a run starts in the first
    elsewhere: tuple[Opaque, ...]  # regions that have no place in a function's order
    pin: Pin = Pin()


class Outline(Struct, frozen=True):
    phases: tuple[Phase, ...]
    pin: Pin = Pin()


class Coverage(Struct, frozen=True):
    caveats: tuple[Caveat, ...]
    pin: Pin = Pin()


class Views(Struct, frozen=True):
    manifest: PinnedManifest
    topology: Topology | None
    outline: Outline | None
    coverage: Coverage


View: TypeAlias = PinnedManifest | Topology | Outline | Coverage
V = TypeVar("V", bound=View)


class UntrustedView(Refused):
    def __init__(self, fault: Literal["stale", "altered"], why: str) -> None:
        super().__init__(f"the view is {fault}: {why}; derive it again from the source")
        self.fault = fault


def pinned(view: V, source_hash: str) -> V:
    data = msgspec.json.encode(replace(view, pin=Pin(source=source_hash)))
    # A manifest that does not use the later sections keeps the hash that release 0.1.0 gave it.
    for section in ("queries", "guessed") if isinstance(view, PinnedManifest) else ():
        if not getattr(view, section):
            data = data.replace(f'"{section}":[],'.encode(), b"", 1)
    return replace(view, pin=Pin(source=source_hash, hash=sha256(data).hexdigest()))


def with_params(views: Views, schema: dict[str, Any] | UnsetType) -> Views:
    manifest = replace(views.manifest, params=schema)
    return replace(views, manifest=pinned(manifest, manifest.pin.source))


def check_pin(view: View, source_hash: str) -> None:
    """Raise `UntrustedView` if the view is stale or altered.

    This only compares hashes, so it misses an alteration whose hash was recomputed too.
    """
    if view.pin.format != VIEWS_FORMAT:
        raise UntrustedView("stale", f"it has format {view.pin.format}, not {VIEWS_FORMAT}")
    if view.pin.source != source_hash:
        raise UntrustedView("stale", "it was derived from other source")
    if view.pin != pinned(view, source_hash).pin:
        raise UntrustedView("altered", "it does not match its hash")


def bodies_of(node: Node) -> list[Body]:
    """The lists of nodes directly inside it, in the order that they run."""
    match node:
        case Decision():
            return [body for arm in node.arms for body in (arm.test, arm.body)]
        case Loop():
            return [node.test, node.body, node.update, node.otherwise]
        case Try():
            return [node.body, *(arm.body for arm in node.handlers), node.otherwise, node.finalizer]
        case Fork():
            return [branch.body for branch in node.branches]
        case Within() | Block() | Section() | Opaque():
            return [node.body]
    return []


def nodes_of(topology: Topology) -> Iterator[Node]:
    """Each node once, in reading order: a helper's nodes come at its first call."""
    unread = {function.name: function.body for function in topology.functions}
    start = unread.pop(topology.functions[0].name)
    pending = list(reversed((*start, *topology.elsewhere)))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Helper):
            pending += reversed(unread.pop(node.function, ()))
        for body in reversed(bodies_of(node)):
            pending += reversed(body)


def joined_forks(nodes: Iterable[Node]) -> set[int]:
    return {fork for node in nodes if isinstance(node, Join) for fork in node.forks}
