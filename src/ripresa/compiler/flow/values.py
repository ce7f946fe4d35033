"""The abstract values that a cell can hold.

One value stands for all the objects that one place in the source creates, however often it runs.
"""

# ruff: noqa: RUF012 (a Struct copies its empty defaults)

from __future__ import annotations

from typing import Literal

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import Cell, Value, Where

Kind = Literal["list", "dict", "promise", "object", "module", "class", "instance"]

# Who makes a call. The views need this to know when the call happens.
#   call:   the call node itself.
#   each:   a library function that the node calls, for each item.
#   branch: the operation that the node performs, in a new scope.
#   hidden: the language, as for a getter, or code without a model. It may happen at any time.
Role = Literal["call", "each", "branch", "hidden"]


class Object(Value):
    """Anything with members: a container, a promise, a module, a class or an instance."""

    kind: Kind
    where: Where
    fields: dict[str, Cell] = {}  # by key, or for a list by index
    rest: Cell | None = None  # the values under keys that are computed
    parents: Cell | None = None  # base classes, or what was spread into it
    shadows: set[str] = set()  # its own keys, which hide those of its parents
    derived: dict[tuple[str, str | None], Cell] = {}  # the cache of `Heap._derive`
    is_map: bool = False  # A loop over JavaScript's `Map` goes through pairs, and not keys.


class Class(Object):
    parameters: list[str] = []  # those of its generated constructor, as for a dataclass
    is_enum: bool = False


class ClassInstance(Object):
    of: Class | None = None


class Closure(Value):
    """A function of the program. All calls of it share the cells of its parameters."""

    node: ir.Function
    where: Where
    parameters: list[Cell]
    outcome: Cell  # what a call gives
    this: Cell | None
    collected: list[tuple[int, Object]]  # lists that take the arguments from this index on
    extra_keywords: Object | None


class Arguments(Value):
    positional: list[Cell] = []
    spread: Cell | None = None  # holds lists whose items come after `positional`
    keywords: dict[str, Cell] = {}
    spread_keywords: Cell | None = None


class Partial(Value):
    """A callable with some arguments given already, such as a bound method."""

    callee: Cell
    given: Arguments


class Descriptor(Value):
    """A member that is not read as it is stored: a getter, or a static or class method."""

    kind: Literal["property", "staticmethod", "classmethod", "partialmethod"]
    function: Cell
    given: Arguments | None = None  # what a partial method passes after `self`


class Method(Value):
    """A built-in method of a container, a text or a function."""

    obj: Value
    name: str


class Library(Value):
    """A module or a function that the language provides."""

    name: str  # dotted


class Op(Value):
    """A method of `ctx`."""

    name: str


class Invocation(Value):
    """One call, which the source makes or which a library function makes on its behalf."""

    where: Where
    given: Arguments
    result: Cell
    callee: Cell | None = None  # set if the call node itself makes this call, not a library for it
    depth: int = 0  # how many partials and library functions it has come through
    through: set[Value] = set()  # the callables that have passed it on
    made: dict[Kind, Object] = {}
    role: Role = "hidden"

    def on_behalf(self, role: Role) -> Role:
        """The role of a call that this one's callee makes."""
        return role if self.role == "call" else "hidden"
