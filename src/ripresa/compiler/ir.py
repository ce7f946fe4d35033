"""The intermediate representation (IR), which every analysis reads whatever the language.

Statements and expressions are both nodes. The target of a binding is a pattern, which is a `Name`,
`Member`, `Items`, `Record`, `Default` or `Patterns`. A `Const` in a pattern binds nothing. A node's
source text is `file.excerpt(node.at)`. Nodes compare and hash by identity.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ripresa.compiler.text import Position, SourceFile
from ripresa.protocol.declarations import Declaration

CONSTRUCTOR = "__init__"  # the member that sets up a new instance, in any language


class Variable(Struct, eq=False):
    name: str
    mentions: int = 0  # how many `Name` nodes stand for it
    captured: bool = False  # more than one function mentions it


class Node(Struct, eq=False):
    at: Position


class Const(Node):
    value: object  # None for null and undefined; a `Declaration` for what only the app can run


class Name(Node):
    name: str
    variable: Variable | None = None  # None for a name that the language provides


class Member(Node):
    obj: Node
    key: Node
    item: bool = False  # `a[b]`, not `a.b`
    optional: bool = False


class Spread(Node):
    value: Node


class Entry(Node):
    key: Node | None  # None spreads the value, or in a pattern takes the rest
    value: Node


class CallExpr(Node):
    callee: Node
    arguments: list[Node]
    keywords: list[Entry] = []
    optional: bool = False
    new: bool = False


class Items(Node):
    """A list, tuple, set or array."""

    items: list[Node]
    is_tuple: bool = False


class Record(Node):
    kind: Literal["dict", "object"]  # a dict's attributes are its methods, an object's its entries
    entries: list[Entry]


class Default(Node):
    """A pattern with a value to use when none is given."""

    target: Node
    value: Node


class Patterns(Node):
    """Patterns that are all tried on one value."""

    patterns: list[Node]


class Template(Node):
    """An f-string or a template literal."""

    parts: list[Node]


class Operator(Node):
    """An operator that evaluates every operand. A chain such as `a + b + c` is one node."""

    symbol: str
    operands: list[Node]


class Inspect(Node):
    """An operator whose result cannot contain its operands, such as a comparison or `typeof`."""

    operands: list[Node]


class Slice(Node):
    obj: Node
    bounds: list[Node]


class ShortCircuit(Node):
    symbol: Literal["and", "or", "??"]
    operands: list[Node]


class Conditional(Node):
    test: Node
    then: Node
    otherwise: Node


class Await(Node):
    value: Node


class Yield(Node):
    value: Node | None
    delegates: bool = False


class Assign(Node):
    target: Node
    value: Node
    symbol: str = ""  # of an augmented assignment: "+", "or", ...


class Delete(Node):
    target: Node


class Parameter(Node):
    target: Node
    kind: Literal["positional", "keyword", "rest", "keywords"] = "positional"
    keyword: str | None = None  # the name by which a caller can pass it
    default: Node | None = None
    is_annotated: bool = False


class Function(Node):
    name: str  # empty if anonymous
    parameters: list[Parameter]
    body: list[Node]
    is_async: bool = False
    is_generator: bool = False
    # A method gets its instance in its first parameter in Python, and in `this` in JavaScript.
    takes_self: bool = False
    this: Variable | None = None
    arguments: Variable | None = None  # a list of all its arguments
    declaration: Declaration | None = None  # set for a workflow


class Accessor(Node):
    """A getter or a setter."""

    function: Function


class Class(Node):
    name: str
    bases: list[Node]
    body: list[Node]  # runs when the class is made
    members: list[Entry]
    fields: list[str] = []  # what a generated constructor takes, in order
    this: Variable | None = None  # the `this` in the initial values of its fields
    declaration: Declaration | None = None  # set for an entity or a machine
    keywords: list[Entry] = []  # Python's `metaclass`, and those for `__init_subclass__`


class Super(Node):
    pass


class Import(Node):
    """A module: a file of the program if `path` is set, and otherwise the library `name`."""

    name: str
    path: str | None = None


class Comprehension(Node):
    kind: Literal["list", "dict", "generator"]
    loop: Loop  # its innermost body is a `Collect`


class Collect(Node):
    """Adds one item to the comprehension around it."""

    key: Node | None
    value: Node


class Block(Node):
    """Nodes in order; its value is the last one's."""

    body: list[Node]
    label: str = ""


class Arm(Node):
    test: Node | None  # None for an arm that always matches, such as `else`
    body: list[Node]
    pattern: Node | None = None


class If(Node):
    arms: list[Arm]


class Switch(Node):
    subject: Node
    arms: list[Arm]  # `test` is the value to equal, or the guard of a pattern
    falls_through: bool


class Loop(Node):
    """Goes over `source`, or repeats while `test` holds."""

    body: list[Node]
    source: Node | None = None
    target: Node | None = None
    over_keys: bool = False
    is_async: bool = False
    test: Node | None = None
    test_last: bool = False
    update: Node | None = None
    otherwise: list[Node] = []  # runs unless the loop is broken
    label: str = ""


class Try(Node):
    body: list[Node]
    handlers: list[Arm]  # `test` is the error's type, and `pattern` takes the error
    otherwise: list[Node]
    finalizer: list[Node]


class With(Node):
    manager: Node
    target: Node | None
    body: list[Node]
    is_async: bool = False


class Return(Node):
    value: Node | None


class Raise(Node):
    value: Node | None


class Break(Node):
    label: str = ""


class Continue(Node):
    label: str = ""


class Module(Struct, eq=False):
    file: SourceFile
    body: list[Node]
    variables: dict[str, Variable]  # its top-level names
    exports: dict[str, Variable]
    run: Variable | None  # what the guest calls, if this is the entry
    stars: list[Import] = []  # modules all of whose names it imports or exports with `*`
    package: tuple[str, str] | None = None  # the path of its package, and its name in that package
    common_js: Variable | None = None  # its `module.exports`, whose properties it exports too
