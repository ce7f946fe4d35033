"""Implements `ctx.parallel`, `ctx.map` and `ctx.race`, for both styles."""

import sys
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

from ripresa.guests.python.run import RACE_LOST, SCOPE, GuestRun, LostRace, Scope, Wait
from ripresa.program import Cancelled, Error
from ripresa.protocol import operations

_DEEPEST_SCOPE = 100
_LONGEST_LABEL = 40


class Fork(Wait):
    """Runs branches, each in its own scope, and ends when none is left running."""

    def __init__(
        self,
        run: GuestRun,
        scope: Scope,
        key: str,
        place: str,
        given: operations.Parallel | operations.Map | operations.Race,
    ) -> None:
        super().__init__(run, scope, key, given.op, place)
        if scope.depth >= _DEEPEST_SCOPE:
            raise RecursionError(f"branches nest more than {_DEEPEST_SCOPE} deep")
        self.names, self.fns = _branches(given)
        self.limit: int = getattr(given, "limit", None) or sys.maxsize
        self.settle: bool = getattr(given, "settle", False)
        self.results: list[Any] = [None] * len(self.fns)
        self.running: dict[int, Scope] = {}
        self.started = 0
        self.stopped = False  # Once this is set, no further branch starts.
        self.error: BaseException | None = None
        self.cancelled: str | None = None

    def start(self) -> None:
        self.context = copy_context()
        self.lock = SCOPE.get(self.run.root).lock
        self.run.ready.appendleft(self._advance)

    def cancel(self, reason: str, loss: LostRace | None = None) -> None:
        self.stopped = True
        self.cancelled = reason
        for branch in self.running.values():
            branch.cancel(reason, loss)
            self.run.just_cancelled.append(branch)

    def drop(self) -> None:
        self.stopped = True
        self.scope.waits.pop(self, None)
        for branch in self.running.values():
            branch.drop()

    def withdraw(self) -> bool:
        self.stopped = True
        for branch in self.running.values():
            self.run.style.interrupt(branch, always=True)
        return self in self.scope.waits

    def has_steps(self) -> bool:
        return any(branch.has_steps() for branch in self.running.values())

    def _advance(self) -> None:
        """Start the next branch if there is room, or finish if none is left.

        Each branch runs until it first waits before the next one starts, so their steps come in a
        fixed order.
        """
        if not self.stopped and self.started < len(self.fns):
            if self.running and self._full():
                return
            index = self.started
            self.started += 1
            branch = Scope(f"{self.key}[{self._label(index)}]/", self.place, self.scope, self.lock)
            self.running[index] = branch
            self.run.ready.appendleft(self._advance)
            self.run.style.launch(branch, self.fns[index], self.context, partial(self._end, index))
        elif not self.running and self in self.scope.waits:
            del self.scope.waits[self]
            if self.cancelled is not None and not isinstance(self.error, Cancelled):
                self.error = Cancelled(self.cancelled)
            self.resume(self._value(), self.error)

    def _end(self, index: int, value: Any, error: BaseException | None) -> None:
        if self.running.pop(index, None) is not None:
            self._record(index, value, error)
            self.run.ready.append(self._advance)

    def _full(self) -> bool:
        return len(self.running) >= self.limit or self.run.style.crowded()

    def _record(self, index: int, value: Any, error: BaseException | None) -> None:
        self.results[index] = value if error is None else _as_exception(error)
        if error is not None and not self.settle and self.error is None:
            self.stopped = True
            self.error = error

    def _value(self) -> Any:
        if self.names is None:
            return self.results
        return dict(zip(self.names, self.results, strict=True))

    def _label(self, index: int) -> object:
        """Name a branch in step keys: by its name if that is a short identifier, else by index."""
        name = None if self.names is None else self.names[index]
        if type(name) is str and name.isidentifier() and len(name) <= _LONGEST_LABEL:
            return name
        return index


class Race(Fork):
    """A fork whose first branch to end decides the outcome. The others are then cancelled."""

    winner: Any = None

    def _full(self) -> bool:
        return False

    def _record(self, index: int, value: Any, error: BaseException | None) -> None:
        if self.stopped:
            return
        self.stopped = True
        self.winner, self.error = value, error
        for loser, branch in self.running.items():
            drop = partial(self._drop, loser)
            branch.cancel(RACE_LOST, LostRace(self.run.limits.cleanup_steps, drop, self.scope.loss))
            self.run.just_cancelled.append(branch)

    def _drop(self, index: int) -> None:
        if index in self.running:
            self.running[index].drop()
            self._end(index, None, None)

    def _value(self) -> Any:
        return self.winner


def _as_exception(error: BaseException) -> Exception:
    """Wrap an error that is not an `Exception`, such as `CancelledError`.

    With `settle`, programs tell failures from results by `isinstance(result, Exception)`.
    """
    if isinstance(error, Exception):
        return error
    name = type(error).__name__
    kind = Cancelled if name == "CancelledError" else Error
    wrapper = kind(f"the branch ended with {error!r}", type=name)
    wrapper.__cause__ = error
    return wrapper


def _branches(
    given: operations.Parallel | operations.Map | operations.Race,
) -> tuple[list[Any] | None, list[Callable[[], Any]]]:
    """Return the names of the branches, if they have any, and their functions."""
    if isinstance(given, operations.Map):
        require_function("a branch of ctx.map", given.fn)
        return None, [partial(given.fn, item) for item in given.items]
    if isinstance(given.fns, Mapping):
        names, fns = list(given.fns), list(given.fns.values())
    else:
        names, fns = None, list(given.fns)
    for fn in fns:
        require_function(f"a branch of ctx.{given.op}", fn)
    if not fns and isinstance(given, operations.Race):
        raise ValueError("ctx.race needs at least one branch")
    return names, fns


def require_function(role: str, fn: object) -> None:
    if not callable(fn):
        raise TypeError(
            f"{role} must be a function, as in `lambda: ctx.call(...)`,"
            f" and this is a {type(fn).__name__}"
        )
