"""Stand-ins for capabilities."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ripresa.core.turn import CallOptions
from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.worker.handlers.base import Caller, Handler
from ripresa.worker.handlers.capability import Capability


class Fake:
    """Gives its answers in order, and then repeats the last one."""

    def __init__(
        self, name: str, answers: Sequence[object], takes_seconds: float, real: Handler | None
    ) -> None:
        self.name = name
        self.calls: list[dict[str, Any]] = []  # the `args` of each
        self.takes_seconds = takes_seconds
        # The capability whose signature and call options apply: the app's own, if it has one. A
        # faked machine becomes a plain capability, without its phases.
        self.declared = (
            real
            if isinstance(real, Capability)
            else Capability(name, _accept_anything, CallOptions())
        )
        self._answers = [
            Capability(name, self._function(a), CallOptions()) for a in answers or [None]
        ]

    def __repr__(self) -> str:
        return f"<Fake {self.name}, called with {self.calls}>"

    async def answer(self, position: int, args: bytes, caller: Caller) -> Any:
        answer = self._answers[min(position, len(self._answers) - 1)]
        try:
            call, _ = answer.bind(args, caller)
        except Refused as error:
            raise AssertionError(f"the fake's function does not fit the call: {error}") from None
        value = await (call() if answer.is_async else caller.in_thread(call))
        return self._checked(await value if isawaitable(value) else value)

    def _function(self, answer: object) -> Callable[..., Any]:
        kind = answer if isinstance(answer, type) else type(answer)
        if issubclass(kind, BaseException):

            async def fail(**_: Any) -> None:
                raise answer  # type: ignore[misc]

            return fail
        if callable(answer):
            return answer
        values.encode(self._checked(answer), f"the fake of {self.name}: answer")

        async def give(**_: Any) -> object:
            return answer

        return give

    def _checked(self, value: object) -> object:
        """Fail the test if the real capability's return annotation rules this value out."""
        promised = self.declared.signature.hints.get("return", Any)
        try:
            with suppress(PydanticUserError):  # a type that pydantic cannot validate
                if promised is not Any:
                    TypeAdapter(promised).validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]
            path = "".join(f".{part}" for part in problem["loc"])
            raise AssertionError(
                f"the fake of {self.name} gives {value!r:.200}, which the real one could not:"
                f" result{path}: {problem['msg']}"
            ) from None
        return value


def _accept_anything(**args: Any):  # type: ignore[no-untyped-def]
    """The signature of a capability that the app does not have: any arguments, any result."""
