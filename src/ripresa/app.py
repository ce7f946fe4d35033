"""An app: all that the host offers to programs."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

import msgspec

from ripresa.core.machine import Terms
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.operations import Retry
from ripresa.worker.capability import Capability

F = TypeVar("F", bound=Callable[..., Any])

_CAPABILITY_NAME = re.compile(r"\w[\w.:/-]{0,199}")


class App:
    def __init__(self) -> None:
        self.capabilities: dict[str, Capability] = {}
        self._secrets: list[str] = []

    @overload
    def capability(self, name: F, /) -> F: ...

    @overload
    def capability(
        self,
        name: str | None = None,
        /,
        *,
        retry: Retry | Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        at_most_once: bool = False,
    ) -> Callable[[F], F]: ...

    def capability(
        self,
        name: str | F | None = None,
        /,
        *,
        retry: Retry | Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        at_most_once: bool = False,
    ) -> F | Callable[[F], F]:
        """Let programs call a function, sync or async. Its signature is the schema of `args`.

        `retry` and `timeout` are defaults that a call may replace. With `at_most_once`, an attempt
        that times out or is cut off is never repeated, and raises `OutcomeUnknown`.
        """
        if callable(name):
            return self.capability()(name)
        terms = Terms(_retry(retry), None if timeout is None else seconds(timeout), at_most_once)

        def register(function: F) -> F:
            known_as = function.__name__ if name is None else name
            if not _CAPABILITY_NAME.fullmatch(known_as):
                raise Refused(
                    f"{known_as!r} is not a capability name: use letters, digits and _ . : / -"
                )
            if known_as in self.capabilities:
                raise Refused(f"the capability {known_as!r} is registered twice")
            self.capabilities[known_as] = Capability(known_as, function, terms)
            return function

        return register

    def secret(self, value: str) -> str:
        """Keep `value` out of stored error text, logs and progress. Returns it, for inline use."""
        if value:
            # Error text often holds the `repr` of a value. Longest first, as one may hold another.
            forms = {*self._secrets, value, repr(value)[1:-1]}
            self._secrets = sorted(forms, key=len, reverse=True)
        return value

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text


def _retry(given: Retry | Mapping[str, Any] | None) -> Retry | None:
    if given is None:
        return None
    fields = msgspec.structs.asdict(given) if isinstance(given, Retry) else given
    try:
        plain = msgspec.to_builtins(fields, enc_hook=_class_name)
        retry = msgspec.convert(plain, Retry)
    except (msgspec.ValidationError, TypeError) as error:
        raise Refused(f"bad retry policy: {error}".replace("`$.", "`")) from None
    seconds(retry.backoff)
    seconds(retry.max_backoff or 0)
    return retry


def _class_name(value: object) -> str:
    if isinstance(value, type) and issubclass(value, BaseException):
        return value.__name__
    raise TypeError(f"{value!r} is not an error type")
