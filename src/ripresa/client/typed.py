"""Typed calls: from the app's own functions, classes and models to names and JSON, and back.

This all happens before a request is built and after it is answered. So a typed call sends what its
string form does, and needs no `App` on the caller's side of a server.
"""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property, lru_cache
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Never,
    NoReturn,
    Protocol,
    TypeAlias,
)

from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits
from ripresa.protocol.names import registered_name
from ripresa.protocol.values.adapter import BadDefinition
from ripresa.protocol.values.annotations import generic_of, has_fields, resolved
from ripresa.protocol.values.reader import Reader

# With these defaults a bare `Run` means `Run[Any]`. Only a type checker needs them, and `typing`
# has them only from Python 3.13.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    R = TypeVar("R", covariant=True, default=Any)
    E = TypeVar("E", default=Any)
else:
    from typing import TypeVar

    R = TypeVar("R", covariant=True)
    E = TypeVar("E")

T = TypeVar("T")

Async: TypeAlias = Coroutine[Any, Any, T]
# Turns the JSON value of a result into what the caller gets.
Convert: TypeAlias = Callable[[Any], Any]

_CACHED_FUNCTIONS = 1024
_UNTYPED = Reader(Any)


class _PydanticModel(Protocol):
    def model_dump(self) -> Any: ...


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Model: TypeAlias = _PydanticModel | _Dataclass


def unchanged(value: Any) -> Any:
    return value


def named_signal(name: str | Model, payload: Any) -> tuple[Any, Any]:
    """The name and payload of a signal. A model that is given alone is named after its class."""
    kind = type(name)
    if not has_fields(kind):
        return name, payload
    if payload is not None:
        raise Refused(f"a {kind.__name__} is a signal's payload: give it alone, or after a name")
    return generic_of(kind).__name__, name


def typed_start(program: Any, params: Any, limits: Limits) -> tuple[Any, Any, Convert]:
    """The program and the params as a request takes them, and the conversion of the result."""
    if isinstance(program, type):
        return registered_name(program, "machine"), params, unchanged
    if not callable(program):
        return program, params, unchanged
    workflow = _workflow(program)
    if params is not None:
        params = values.decode(workflow.params.encode_input(params, "params", limits))
    return program, params, workflow.convert


def result_converter(workflow: Callable[..., Any] | None) -> Convert:
    return unchanged if workflow is None else _workflow(workflow).convert


class _Workflow:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = registered_name(function, "workflow")
        names = list(inspect.signature(function).parameters)
        self.params = Reader(self._hint(names[1]) if names[1:] else Any)
        self.convert = _converter(self._name, self._hint("return"))

    def _hint(self, name: str) -> Any:
        function = inspect.unwrap(self._function)
        try:
            return resolved(function.__annotations__.get(name, Any), function.__globals__)
        except NameError as error:
            raise BadDefinition(f"{self._name}: cannot read its annotations: {error}") from None


_workflow = lru_cache(_CACHED_FUNCTIONS)(_Workflow)


class Operation:
    """A method of an entity's class, as the target of a call."""

    def __init__(self, kind: type, method: Callable[..., Any]) -> None:
        # A client of a server needs the worker's code only for this.
        from ripresa.worker.handlers.entity import EntityContext
        from ripresa.worker.handlers.shapes import Signature

        names = (n for base in kind.__mro__ for n, each in vars(base).items() if each is method)
        self.name = next(names, "")
        if not self.name:
            given = getattr(method, "__qualname__", method)
            raise Refused(f"{given} is not an operation of {kind.__name__}")
        self._label = f"{kind.__name__}.{self.name}"
        self._signature = Signature(self._label, method, EntityContext, is_method=True)
        own = list(inspect.signature(method).parameters.values())[1:]
        self._parameters = inspect.Signature(
            [each for each in own if each.name != self._signature.context_parameter]
        )

    @cached_property
    def convert(self) -> Convert:
        return _converter(self._label, self._signature.hints.get("return", Any))

    def bind(
        self, args: tuple[Any, ...], keywords: Mapping[str, Any], limits: Limits
    ) -> tuple[dict[str, Any], str | None]:
        """The arguments as JSON by name, and the call's `id`.

        The keyword `id` is the operation's own if it has such a parameter that is yet to be filled.
        """
        named = dict(keywords)
        try:
            positional = self._parameters.bind_partial(*args).arguments
            is_own = "id" in self._parameters.parameters and "id" not in positional
            id = None if is_own else named.pop("id", None)
            self._parameters.bind(*args, **named)
        except TypeError as error:
            from ripresa.worker.handlers.shapes import InvalidArguments

            raise InvalidArguments(f"{self._label}: {error}") from None
        arguments = {
            name: self._readers.get(name, _UNTYPED).encode_input(value, f"args.{name}", limits)
            for name, value in (positional | named).items()
        }
        return {name: values.decode(text) for name, text in arguments.items()}, id

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        return {name: Reader(hint) for name, hint in self._signature.hints.items()}


operation_of = lru_cache(_CACHED_FUNCTIONS)(Operation)


def _converter(name: str, hint: Any) -> Convert:
    if hint in (Any, NoReturn, Never):
        return unchanged
    return Reader(hint).converter(f"the result of {name}")
