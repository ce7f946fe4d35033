"""Answers a query, in a copy of the run that is thrown away afterwards."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from ripresa.guests.python.conversion import to_type
from ripresa.guests.python.failures import failure_of
from ripresa.guests.python.run import SCOPE, GuestRun, Scope, Wait
from ripresa.guests.python.typed_calls import encode_as
from ripresa.protocol.hostapi import Command, Query, Raise, Return, UnknownQuery
from ripresa.protocol.values import decode
from ripresa.protocol.values.annotations import resolved


class _NoSteps:
    """The style of a query. No operation starts, so it needs nothing else of `Style`."""

    awaits = False

    def perform(self, wait: Wait) -> NoReturn:
        raise TypeError(f"a query only reads, so it cannot use ctx.{wait.op}")


def answer(query: Query, drain: Callable[[], None], run: GuestRun) -> Command:
    """Answer as the run's only job, so that an async program's function has its event loop."""
    answers: list[Command] = []

    def job() -> None:
        answers.append(_call(query, run))
        run.active = False

    run.ready.appendleft(job)
    drain()
    return answers[0]


def _call(query: Query, run: GuestRun) -> Command:
    if query.name not in run.queries:
        return UnknownQuery(list(run.queries))
    fn, context = run.queries[query.name]
    style: Any = _NoSteps()
    style.awaits, run.style = run.style.awaits, style

    def call() -> str:
        # In a scope of the run, its random numbers would give away those that the run draws next.
        SCOPE.set(Scope("?", run.root.place, None))
        value = fn(**_arguments(fn, decode(query.args)))
        if isinstance(value, Coroutine):
            value = _without_waiting(value)
        return encode_as(run, Any, value, "result")

    try:
        return Return(context.run(call))
    except MemoryError:
        raise
    except BaseException as error:
        return Raise(failure_of(error, run.sites, "", run.find_class))


def _arguments(fn: Callable[..., Any], args: dict[str, Any]) -> dict[str, Any]:
    """Turn each argument into the type of its parameter, if that has an annotation."""
    function = inspect.unwrap(fn)
    hints = getattr(function, "__annotations__", {}) if inspect.isroutine(function) else {}
    return {
        name: to_type(resolved(hints[name], function.__globals__), value, name)
        if name in hints
        else value
        for name, value in args.items()
    }


def _without_waiting(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as returned:
        return returned.value
    raise TypeError("a query cannot wait")
