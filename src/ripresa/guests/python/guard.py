"""What lowered code calls, to keep a run to itself and the same on replay.

These guards are for honest programs. The kernel confines the others.
"""

from collections.abc import Callable
from datetime import date
from functools import partial
from types import BuiltinMethodType, MethodType, SimpleNamespace, WrapperDescriptorType
from typing import Any, NoReturn

from ripresa.guests.python.addresses import Sentinel
from ripresa.guests.python.run import GuestRun
from ripresa.guests.python.settings import Settings
from ripresa.guests.python.sharing import SHARED, checked, writable
from ripresa.protocol.python import AMBIENT, ATTRIBUTE_TABLES, ATTRIBUTE_WRITERS, not_replayable


def refuse_ambient(name: str, fix: str) -> NoReturn:
    raise RuntimeError(f"{not_replayable(name)}; {fix}")


def _seeded_samples(distribution: Any, n: int, *, seed: object = None) -> Any:
    if seed is None:
        refuse_ambient("NormalDist.samples", "pass seed=ctx.uuid()")
    return distribution.samples(n, seed=seed)


class _Manager:
    """Like a `finally` block, its exit runs only while the run is active."""

    def __init__(self, real: Any, run: GuestRun) -> None:
        self._real = real
        self._run = run

    def __enter__(self) -> Any:
        return self._real.__enter__()

    def __exit__(self, *error: object) -> Any:
        return self._run.active and self._real.__exit__(*error)


class Guard:
    def __init__(self, run: GuestRun, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self.adopt = run.serials.adopt  # the last decorator of each class

    @property
    def active(self) -> bool:
        """A `finally` block runs only if this holds."""
        return self._run.active

    @property
    def uncatchable(self) -> type[BaseException]:
        """Every `try` starts with a handler for this, which calls `escape` and raises again."""
        return MemoryError if self._run.active else BaseException

    def escape(self) -> None:
        if self._run.active:
            self._run.exhaust()

    def manager(self, real: Any) -> Any:
        """Stands for the manager of a `with` around a `yield`, which a collection may interrupt."""
        is_manager = hasattr(type(real), "__enter__") and hasattr(type(real), "__exit__")
        return _Manager(real, self._run) if is_manager else real

    writable = staticmethod(writable)

    def watched(self, owner: Any, name: str) -> Any:
        """Stands before each read of an attribute that may be a clock, or lead to shared state."""
        if name in ATTRIBUTE_TABLES:
            self.expose(owner, name)
            return owner
        stand_in = self._stand_in(owner, name)
        return owner if stand_in is None else SimpleNamespace(**{name: stand_in})

    def expose(self, owner: Any, name: str) -> None:
        """The run is about to get one of an object's tables, and may then write to it."""
        if id(owner.__func__ if type(owner) is MethodType else owner) in SHARED:
            table = getattr(owner, name, None)
            if type(table) is dict:
                self._settings.add_container(table)

    def _stand_in(self, owner: Any, name: str) -> Callable[..., Any] | None:
        if name in ATTRIBUTE_WRITERS:
            writer = getattr(owner, name, None)
            if isinstance(writer, WrapperDescriptorType):  # as in `object.__setattr__(target, ...)`
                return checked(writer)
            if not isinstance(owner, type):
                writable(owner)
            return None
        cls = owner if isinstance(owner, type) else type(owner)
        if issubclass(cls, date) and not self._run.transient:
            clock = f"datetime.{'datetime' if hasattr(cls, 'hour') else 'date'}.{name}"
            if clock in AMBIENT and isinstance(getattr(owner, name), BuiltinMethodType):
                return lambda *_, **__: refuse_ambient(clock, AMBIENT[clock].fix)
        if name == "samples" and type(owner).__module__ == "statistics" and not self._run.transient:
            return partial(_seeded_samples, owner)
        return None

    def sentinel(self, cls: Any) -> Any:
        """Stands for `object()`."""
        return Sentinel() if cls is object else cls()
