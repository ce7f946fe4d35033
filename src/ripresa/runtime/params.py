"""Checks a run's params against its program's second parameter, and tells their schema.

That runs the author's validators. Those of the app's own workflows are the host's code already, and
run here. Any other program, and any other version of a workflow, is asked in a guest.
"""

from collections.abc import Callable
from contextlib import suppress
from time import time
from typing import Any, TypeVar

from msgspec import UNSET, UnsetType

from ripresa.guests.pool import Evicted, Exhausted, GuestPool
from ripresa.guests.python.conversion import Misfit, from_json
from ripresa.guests.python.params import annotation_of, schema_of
from ripresa.protocol import values
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import BadValue, Failure, Refused, SandboxError
from ripresa.protocol.hostapi import Begin, Feed, Inquiry, Raise, Return, takes_params
from ripresa.protocol.limits import Limits
from ripresa.protocol.views import Views, with_params
from ripresa.runtime.programs import Programs, default_name
from ripresa.util.cache import Cache

T = TypeVar("T")

_SCHEMA_BYTES = 8 << 20
# A guest may lose an inquiry through the fault of another run in its process.
_TRIES = 3
_NOT_OWN = object()


class Params:
    def __init__(
        self, programs: Programs, limits: Limits, new_pool: Callable[[], GuestPool]
    ) -> None:
        self._programs = programs
        self._limits = limits
        self._new_pool = new_pool
        self._annotations: dict[Callable[..., object], Any] = {}
        self._schemas: Cache[str, dict[str, Any]] = Cache(_SCHEMA_BYTES)

    async def check(
        self, guests: GuestPool, artifact: Artifact, params: values.Json, isolated: bool
    ) -> None:
        """Raise `Refused` if the params do not fit.

        They are stored as they were given. To store the validated value would put it through its
        validators twice, and turn its secrets into masks.
        """
        if not (artifact.params.is_typed and takes_params(artifact.params.parameter, params)):
            return
        try:
            if (annotation := self._own_annotation(artifact)) is _NOT_OWN:
                await self._inquire(guests, artifact, "params", params, isolated)
            else:
                _on_host(from_json, annotation, params, "params")
        except Misfit as error:
            raise self._refusal(artifact, error) from None

    async def schema(
        self, guests: GuestPool | None, artifact: Artifact
    ) -> dict[str, Any] | UnsetType:
        """Unset if the params have no type. A runtime that is closed has no `guests`."""
        if not (artifact.params.is_typed and artifact.code):
            return UNSET
        if (schema := self._schemas.get(artifact.hash)) is None:
            try:
                text = await self._schema_text(guests, artifact)
            except (Misfit, BadValue) as error:
                raise self._refusal(artifact, error) from None
            schema = self._schemas.put(artifact.hash, values.decode(text), len(text))
        return schema

    async def views(self, guests: GuestPool, artifact: Artifact) -> Views:
        """The views of a stored program, with the schema if it has one."""
        views = await self._programs.views(artifact)
        with suppress(Refused):
            return with_params(views, await self.schema(guests, artifact))
        return views

    async def _schema_text(self, guests: GuestPool | None, artifact: Artifact) -> values.Json:
        if (annotation := self._own_annotation(artifact)) is not _NOT_OWN:
            return values.encode(_on_host(schema_of, annotation), "the schema", self._limits)
        pool = guests or self._new_pool()
        try:
            text = await self._inquire(pool, artifact, "schema", "{}", isolated=True)
        finally:
            if guests is None:
                await pool.close()
        values.verify(text, "the schema", self._limits)
        if not text.startswith("{"):
            raise Misfit("the schema is not an object")
        return text

    def _own_annotation(self, artifact: Artifact) -> Any:
        """The live type of the params, if the artifact is just what this app's workflow gives."""
        function = self._programs.function_of(artifact)
        if function is None:
            return _NOT_OWN
        if function not in self._annotations:
            self._annotations[function] = _NOT_OWN
            with suppress(Misfit):  # The guest then says why it cannot be read.
                self._annotations[function] = annotation_of(function)
        return self._annotations[function]

    async def _inquire(
        self,
        guests: GuestPool,
        artifact: Artifact,
        inquiry: Inquiry,
        params: values.Json,
        isolated: bool,
    ) -> values.Json:
        # It is never replayed, so it may do all that a transient run may.
        feed = Feed([Begin("", params, "", time(), transient=True, inquiry=inquiry)])
        for attempt in range(_TRIES):
            conversation = guests.open(artifact, isolated=isolated or attempt > 0)
            try:
                reaction = await conversation.send(feed)
            except Exhausted as exhausted:
                raise _misfit(exhausted.failure) from None
            except Evicted:
                continue
            finally:
                conversation.close()
            match reaction.commands:
                case [*_, Return(value)]:
                    return value
                case [*_, Raise(error)]:
                    raise _misfit(error)
                case [*_] if reaction.taken:
                    raise Misfit("params could not be checked: the program gave no answer")
        raise SandboxError("the guest that was to check the params was lost each time")

    def _refusal(self, artifact: Artifact, error: Exception) -> Refused:
        return Refused(self._programs.app.redact(f"{default_name(artifact)}: {error}"))


def _on_host(action: Callable[..., T], *args: Any) -> T:
    """pydantic lets a validator's error through, unless it is a `ValueError`."""
    try:
        return action(*args)
    except Misfit:
        raise
    except Exception as error:
        raise _misfit(Failure("Error", type(error).__name__, str(error))) from None


def _misfit(failure: Failure) -> Misfit:
    is_verdict = failure.type == Misfit.__name__
    return Misfit(failure.message if is_verdict else f"params could not be checked: {failure}")
