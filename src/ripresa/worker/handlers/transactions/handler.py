"""The handler of a transaction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ripresa.core.turn import CallOptions
from ripresa.protocol.python import FILLED_IN
from ripresa.protocol.values import Json
from ripresa.protocol.values.adapter import BadDefinition
from ripresa.worker.handlers.base import Bound, Caller, is_async
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.hints import Scope, layers, signature_of
from ripresa.worker.handlers.transactions.once import Database, Open, commit_once


class _Committed(NamedTuple):
    result: Json


class Transaction(Capability):
    def __init__(
        self, name: str, function: Callable[..., Any], options: CallOptions, database: object
    ) -> None:
        self._database: Database
        if isinstance(alias := getattr(database, "alias", database), str):
            from ripresa.worker.handlers.transactions.for_django import DjangoDatabase

            self._database, filled_in = DjangoDatabase(name, alias), {}
        else:
            from ripresa.worker.handlers.transactions.for_sqlalchemy import AlchemyDatabase

            self._database = alchemy = AlchemyDatabase(name, database, _hints_of(function))
            filled_in = {alchemy.parameter: None}
            with suppress(AttributeError):  # It is a method, which no workflow can name.
                setattr(function, FILLED_IN, alchemy.parameter)
        if is_async(function) != self._database.is_async:
            style = "`async def`" if self._database.is_async else "a plain `def`"
            raise BadDefinition(f"{name}: a transaction on this database is {style}")
        super().__init__(name, partial(function, **filled_in), options)

    def bind(
        self, args: bytes, caller: Caller, prefix: str = "", calling: Callable[[], object] = object
    ) -> Bound:
        """For tests, `prefix` goes before the row's id, and `calling` hears of each real call."""
        call, encode = super().bind(args, caller)
        step = caller.context()
        step = replace(step, idempotency_key=prefix + step.idempotency_key)

        def work(transaction: Open) -> Json:
            calling()
            return encode(transaction.call(call))

        def job() -> _Committed:
            return _Committed(commit_once(self._database, step, work))

        def result_of(value: object) -> Json:
            """A test's fake gives its answer in place of what `job` does."""
            return value.result if isinstance(value, _Committed) else encode(value)

        return partial(self._database.run, job), result_of


def _hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The app is still loading, so an annotation that cannot be evaluated yet stays as it is."""
    scope, hints = Scope(list(layers(function))[-1]), {}
    for name, parameter in signature_of(function).parameters.items():
        hints[name] = None if parameter.annotation is parameter.empty else parameter.annotation
        if hints[name] is not None:
            with suppress(BadDefinition):
                hints[name] = scope.evaluate(hints[name], name)
    return hints
