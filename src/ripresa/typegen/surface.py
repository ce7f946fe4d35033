"""Describes `ctx` with Python types, which the generator for each language then writes out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from inspect import cleandoc
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from msgspec import Raw, Struct, UnsetType, structs

from ripresa import program
from ripresa.protocol import operations
from ripresa.protocol.operations import OPERATIONS, Operation

T = TypeVar("T")

CONTEXT_DOC = "The argument of `run`, in the blocking style."
ASYNC_CONTEXT_DOC = "The argument of an async `run`. Whatever waits is awaited."
PROPERTIES = {"params": (Any, "The run's input."), "run_id": (str, "The run's id.")}
assert tuple(PROPERTIES) == operations.PROPERTIES

ABSENT = object()
_BRANCH = Callable[[], Any]
_BRANCHES = Iterable[_BRANCH]
_NAMED_BRANCHES = Mapping[str, _BRANCH]
_ENTITIES = Sequence[Sequence[str | int]]  # not tuples: a checker infers lists for a variable

# Some operations take functions of the program. Those never cross the host API, so `OPERATIONS` has
# no types for them. This lists each overload of such an operation: the types of those fields, and
# the type of the result. `ABSENT` removes a field from an overload.
_FORMS: dict[str, list[tuple[dict[str, Any], Any]]] = {
    "parallel": [({"fns": _NAMED_BRANCHES}, dict[str, Any]), ({"fns": _BRANCHES}, list[Any])],
    "race": [({"fns": _NAMED_BRANCHES | _BRANCHES}, Any)],
    "map": [({"items": Iterable[T], "fn": Callable[[T], Any]}, list[Any])],  # type: ignore[valid-type]
    "query": [({"fn": Callable[..., Any]}, None)],
    "lock": [
        ({"entities": _ENTITIES, "fn": _BRANCH}, Any),
        ({"entities": _ENTITIES, "fn": ABSENT}, AbstractContextManager[None]),
    ],
}


class Field(NamedTuple):
    name: str
    type: Any
    required: bool
    doc: str = ""


class Shape(NamedTuple):
    """The type of a plain object: a TypedDict in Python, and an interface in TypeScript."""

    name: str
    doc: str
    fields: list[Field]
    is_open: bool = False  # It may have other keys too.


class Method(NamedTuple):
    name: str
    doc: str
    positional: list[Field]
    options: Shape | None
    gives: Any
    waits: bool

    @property
    def opens_block(self) -> bool:
        return get_origin(self.gives) is AbstractContextManager

    @property
    def before_options(self) -> list[Field]:
        """The arguments that precede an object of options.

        This leaves out the duration of `sleep`, which takes either a duration or options.
        """
        return [f._replace(required=True) for f in self.positional if f.name != "duration"]


def methods() -> list[list[Method]]:
    """The overloads of each operation."""
    return [
        [_method(operation, *form) for form in _FORMS.get(op, [({}, operation.gives)])]
        for op, operation in OPERATIONS.items()
    ]


def _method(operation: type[Operation], types: dict[str, Any], gives: Any) -> Method:
    fields = [
        Field(field.name, types[field.name], True) if field.name in types else field
        for field in _fields(operation)
    ]
    positional = [field for field in fields[: operation.positional] if field.type is not ABSENT]
    options = None
    if rest := fields[operation.positional :]:
        name = operation.op.title().replace("_", "")
        options = Shape(f"{name}Options", f"The options of `ctx.{operation.op}`.", rest)
    waits = operation.mode in ("step", "scopes")
    return Method(operation.op, doc_of(operation), positional, options, gives, waits)


def shapes() -> list[Shape]:
    """The objects that operations take and give, other than their options."""
    hints = [field.type for operation in OPERATIONS.values() for field in _fields(operation)]
    hints += [operation.gives for operation in OPERATIONS.values()]
    hints += [f.type for hint in hints for struct in _structs_in(hint) for f in _fields(struct)]
    found = dict.fromkeys(struct for hint in hints for struct in _structs_in(hint))
    return [Shape(struct.__name__, doc_of(struct), _fields(struct)) for struct in found]


def errors() -> list[type[Exception]]:
    """The kinds of `program.Error`."""
    return [
        kind for kind in program.Error.__subclasses__() if kind is vars(program).get(kind.__name__)
    ]


def doc_of(definition: type) -> str:
    return cleandoc(definition.__doc__ or "")


def bare(hint: Any) -> Any:
    """The type without its `Annotated` constraints, and with `Any` in place of `Raw`."""
    if UnsetType in get_args(hint):  # It only says that a field may be left out.
        return Union[tuple(each for each in get_args(hint) if each is not UnsetType)]  # noqa: UP007
    return get_args(hint)[0] if get_origin(hint) is Annotated else Any if hint is Raw else hint


def _fields(struct: type[Struct]) -> list[Field]:
    return [Field(f.name, bare(f.type), f.required) for f in structs.fields(struct)]


def _structs_in(hint: Any) -> Iterator[type[Struct]]:
    if isinstance(hint, type) and issubclass(hint, Struct):
        yield hint
    for part in get_args(hint):
        yield from _structs_in(part)
