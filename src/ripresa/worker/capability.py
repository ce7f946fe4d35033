"""A capability: a function of the host's that programs may call, and what it learns of the call."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NotRequired, cast, get_type_hints

from ripresa.core.machine import Terms
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class CapabilityError(Exception):
    """Raise this from a capability to choose the `type` and `data` that the program sees."""

    def __init__(self, message: str, *, type: str | None = None, data: object = None) -> None:
        super().__init__(message)
        self.type = type
        self.data = data


class InvalidArguments(Refused):
    """The arguments of a call do not fit the capability's signature."""


@dataclass(slots=True)
class StepContext:
    """Given to a capability that has a parameter of this type."""

    run_id: str
    idempotency_key: str  # the same for every attempt at a step, and for no other step
    attempt: int  # from 1
    progress: Callable[[object], None]  # streams a JSON value; callable from any thread
    # Set when the attempt has timed out or is no longer wanted. A coroutine is also cancelled.
    cancellation: threading.Event = field(default_factory=threading.Event)

    @property
    def cancelled(self) -> bool:
        return self.cancellation.is_set()


class Signature:
    """A function's parameters as a schema for JSON arguments."""

    def __init__(self, name: str, function: Callable[..., Any], *, skip: int = 0) -> None:
        self._name = name
        self._function = function
        self._parameters = list(inspect.signature(function).parameters.values())[skip:]
        for parameter in self._parameters:
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise Refused(
                    f"{name}: arguments come by keyword, so `{parameter}` cannot be given"
                )

    @cached_property
    def context_parameter(self) -> str | None:
        return next((name for name, hint in self._hints.items() if hint is StepContext), None)

    def parse(self, arguments: bytes) -> dict[str, Any]:
        try:
            return self._adapter.validate_json(arguments, strict=True)
        except ValueError as error:
            raise InvalidArguments(f"{self._name}: {self._explain(error)}") from None

    def json_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    @cached_property
    def _hints(self) -> dict[str, Any]:
        target = inspect.unwrap(self._function)
        while hasattr(target, "func"):  # a partial
            target = target.func
        if not inspect.isroutine(target):
            target = type(target).__call__
        try:
            return get_type_hints(target, include_extras=True)
        except NameError as error:
            raise Refused(f"{self._name}: cannot read its annotations: {error}") from None

    @cached_property
    def _adapter(self) -> "TypeAdapter[dict[str, Any]]":
        # Imported here because it takes longer than the rest of start-up.
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter
        from pydantic.fields import FieldInfo
        from typing_extensions import Annotated, TypedDict  # noqa: UP035

        fields, open_ended = {}, False
        for parameter in self._parameters:
            hint: Any = self._hints.get(parameter.name, Any)
            if parameter.kind is parameter.VAR_KEYWORD:
                open_ended = True
            elif isinstance(parameter.default, FieldInfo):
                fields[parameter.name] = Annotated[hint, parameter.default]
            elif hint is not StepContext:
                optional = parameter.default is not parameter.empty
                fields[parameter.name] = NotRequired[hint] if optional else hint
        shape = TypedDict("Arguments", fields)  # type: ignore[misc]
        shape.__pydantic_config__ = ConfigDict(  # type: ignore[attr-defined]
            extra="allow" if open_ended else "forbid", title=self._name
        )
        try:
            return TypeAdapter(cast(Any, shape))
        except PydanticUserError as error:
            reason = error.message.splitlines()[0].split(". Set ")[0]
            raise Refused(f"{self._name}: its parameters cannot come from JSON: {reason}") from None

    def _explain(self, error: Any) -> str:
        problems = []
        for problem in error.errors(include_url=False, include_input=False)[:5]:
            path = "".join(f"[{p}]" if isinstance(p, int) else f".{p:.60}" for p in problem["loc"])
            text = _PLAINER.get(problem["type"], problem["msg"].replace("Input should", "should"))
            problems.append(f"args{path} {text}")
        taken = [p.name for p in self._parameters if p.name != self.context_parameter]
        return f"{'; '.join(problems)} (it takes: {', '.join(taken) or 'nothing'})"


_PLAINER = {"missing": "is missing", "extra_forbidden": "is not expected"}


class Capability:
    def __init__(self, name: str, function: Callable[..., Any], terms: Terms) -> None:
        self.name = name
        self.function = function
        self.terms = terms
        self.signature = Signature(name, function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
