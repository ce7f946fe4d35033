"""An app: all that the host offers to programs."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import msgspec

from ripresa.core.turn import Admission, CallOptions
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.durations import Duration, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import checked_name
from ripresa.protocol.messages import Quota
from ripresa.protocol.operations import Retry
from ripresa.worker.handlers.base import Handler
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import handlers_of
from ripresa.worker.handlers.shapes import Signature

if TYPE_CHECKING:
    from ripresa.agents.mcp_client import Connection
    from ripresa.agents.settings import Role
    from ripresa.repos.settings import Repo

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

RetryPolicy: TypeAlias = Retry | Mapping[str, Any]
Rate: TypeAlias = tuple[int, Duration]

_CAPABILITY_NAME = re.compile(r"\w[\w.:/-]{0,199}")


class App:
    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}
        self.admissions: dict[str, Admission] = {}
        self.repos: dict[str, Repo] = {}
        self.roles: dict[str, Role] = {}
        self.knowledge_sources: dict[str, Callable[[str, int], Any]] = {}
        self.protected: list[Path] = []
        self.connections: dict[str, Connection] = {}
        self.configs: set[Path] = set()  # the files whose tables it has gained
        self._secrets: list[str] = []

    @property
    def capabilities(self) -> list[str]:
        """The names that `ctx.call` takes: capabilities and machines."""
        return [name for name in self.handlers if "#" not in name]

    @property
    def entities(self) -> dict[str, EntityClass]:
        """Those that programs may use."""
        found = (each for each in self.handlers.values() if isinstance(each, EntityClass))
        return {each.name: each for each in found if not each.name.startswith(BUILT_IN_ENTITY)}

    def signature(self, name: str, operation: str | None = None) -> Signature | None:
        """Of a capability, or of an entity's operation."""
        handler = self.handlers.get(name if operation is None else entity_handler(name))
        if isinstance(handler, EntityClass):
            return handler.signatures.get(operation or "")
        return handler.signature if isinstance(handler, Capability) else None

    @overload
    def capability(self, name: F, /) -> F: ...

    @overload
    def capability(
        self,
        name: str | None = None,
        /,
        *,
        retry: RetryPolicy | None = None,
        timeout: Duration | None = None,
        at_most_once: bool = False,
        concurrency: int | None = None,
        rate: Rate | None = None,
    ) -> Callable[[F], F]: ...

    def capability(
        self,
        name: str | F | None = None,
        /,
        *,
        retry: RetryPolicy | None = None,
        timeout: Duration | None = None,
        at_most_once: bool = False,
        concurrency: int | None = None,
        rate: Rate | None = None,
    ) -> F | Callable[[F], F]:
        """Let programs call a function, sync or async. Its signature is the schema of `args`.

        `retry` and `timeout` are defaults that a call may replace. With `at_most_once`, an attempt
        that times out or is cut off is never repeated, and raises `OutcomeUnknown`. `concurrency`
        and `rate`, as in `(100, "1m")`, hold across all the workers of a store.
        """
        if callable(name):
            return self.capability()(name)
        options = replace(
            _call_options(retry, timeout, at_most_once), quota=_quota(concurrency, rate)
        )

        def register(function: F) -> F:
            known_as = capability_name(function.__name__ if name is None else name)
            self.add_handler(known_as, Capability(known_as, function, options))
            return function

        return register

    @overload
    def entity(self, name: C, /) -> C: ...

    @overload
    def entity(
        self, name: str | None = None, /, *, timeout: Duration | None = "5m"
    ) -> Callable[[C], C]: ...

    def entity(
        self, name: str | C | None = None, /, *, timeout: Duration | None = "5m"
    ) -> C | Callable[[C], C]:
        """Offer a class as an entity: its fields are the state, its methods the operations.

        An operation that takes longer than `timeout` fails, and changes nothing.
        """
        if isinstance(name, type):
            return self.entity(timeout=timeout)(name)
        longest = None if timeout is None else seconds(timeout)

        def register(kind: C) -> C:
            known_as = checked_name(kind.__name__ if name is None else name, "entity name")
            if known_as.startswith(BUILT_IN_ENTITY):
                raise Refused(f"entity names that start with {BUILT_IN_ENTITY!r} are Ripresa's own")
            self.add_handler(
                entity_handler(known_as), EntityClass(known_as, kind, longest, self.handlers)
            )
            return kind

        return register

    def machine(
        self,
        name: str,
        /,
        *,
        phases: Sequence[str],
        retry: RetryPolicy | None = None,
        timeout: Duration | None = None,
    ) -> Callable[[C], C]:
        """Offer a class as a machine, to `ctx.call` or to run by name. Params fill its fields.

        Each phase is a method that returns the next phase's name, a `Next` or a `Done`. The state
        is saved after each, and recovery runs none again. `retry` and `timeout` apply to each.
        """
        options = _call_options(retry, timeout)
        workflow_name(capability_name(name))

        def register(kind: C) -> C:
            for known_as, handler in handlers_of(name, kind, phases, options).items():
                self.add_handler(known_as, handler)
            return kind

        return register

    def limit(
        self,
        workflow: str,
        *,
        concurrency: int | None = None,
        key: str | None = None,
        per_key: int = 1,
    ) -> None:
        """Bound a workflow's unfinished runs: in all, and for each value of the param `key`.

        The others wait as `pending`, in order, and the bounds hold across all workers.
        """
        _at_least_one(concurrency=concurrency, per_key=per_key)
        self.admissions[workflow_name(workflow)] = Admission(concurrency, key, per_key)

    def repo(self, name: str, /, path: str | os.PathLike[str], **settings: Any) -> None:
        """Offer a git repo, at a path or a URL. `settings` are the keys of `[repos.NAME]`."""
        from ripresa import wiring

        wiring.add_repo(self, name, {"path": path, **settings}, Path())
        if caller := sys._getframe(1).f_globals.get("__file__"):
            self.protect(*wiring.files_of_app(Path(caller)))

    def role(self, name: str, /, **settings: Any) -> None:
        """Offer a role to `ctx.agent` and `ctx.review`. `settings` are those of `[roles.NAME]`."""
        from ripresa import wiring

        wiring.add_role(self, name, settings, Path())

    @overload
    def knowledge(self, name: str, /) -> Callable[[F], F]: ...

    @overload
    def knowledge(self, name: str, /, *, path: str | os.PathLike[str], **more: Any) -> None: ...

    def knowledge(self, name: str, /, **settings: Any) -> Callable[[F], F] | None:
        """Offer a source to `ctx.knowledge`.

        With `path`, it is full-text search over that folder. Without, this decorates a function
        of a query and a limit, sync or async.
        """
        from ripresa import wiring

        def register(function: F) -> F:
            wiring.add_source(self, name, function)
            return function

        if isinstance(name, str) and not settings:
            return register
        wiring.add_folder(self, name, settings, Path())
        return None

    def mcp(self, name: str, /, **settings: Any) -> None:
        """Connect to an MCP server, and offer its tools as the capabilities `name.tool`."""
        from ripresa import wiring

        wiring.add_mcp(self, name, settings, Path())

    def protect(self, *paths: str | os.PathLike[str]) -> None:
        """Let no change to a repo touch these files of the host's."""
        for path in paths:
            # A link can be bent, just as what it leads to can be rewritten.
            forms = (Path(path).parent.resolve() / Path(path).name, Path(path).resolve())
            self.protected += [each for each in dict.fromkeys(forms) if each not in self.protected]

    def close(self) -> None:
        """Stop the MCP servers now, and not as the process ends. A call starts its server again."""
        for connection in self.connections.values():
            connection.close()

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

    def add_handler(self, name: str, handler: Handler) -> None:
        if name in self.handlers:
            raise Refused(f"{name.removeprefix(entity_handler(''))!r} is registered twice")
        self.handlers[name] = handler


def workflow_name(name: str) -> str:
    if "@" in checked_name(name, "workflow name"):
        raise Refused(f"{name!r} is not a valid workflow name: @ is for versions, as in refund@2")
    return name


def capability_name(name: str) -> str:
    if not _CAPABILITY_NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a capability name: use letters, digits and _ . : / -")
    return name


def _at_least_one(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (type(count) is int and count >= 1):
            raise Refused(f"{name} must be a whole number, at least 1, and is {count!r}")


def _call_options(
    retry: RetryPolicy | None, timeout: Duration | None, once: bool = False
) -> CallOptions:
    return CallOptions(_retry(retry), None if timeout is None else seconds(timeout), once)


def _quota(concurrency: int | None, rate: Rate | None) -> Quota | None:
    _at_least_one(concurrency=concurrency)
    match rate:
        case None:
            return None if concurrency is None else Quota(concurrency)
        case (int(count), period) if seconds(period) > 0:
            _at_least_one(rate=count)
            return Quota(concurrency, count, seconds(period))
    raise Refused(f'a rate is a count and a duration, as in (100, "1m"), and this is {rate!r}')


def _retry(given: RetryPolicy | None) -> Retry | None:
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
