"""The hooks that lowered code calls, to keep a run apart from others and the same on replay.

They protect honest programs from mistakes, and are not a security boundary. A hostile program is
confined by the kernel.
"""

import sys
from collections.abc import Callable
from datetime import date
from functools import partial
from types import BuiltinMethodType, MethodType, SimpleNamespace, WrapperDescriptorType
from typing import TYPE_CHECKING, Any, NoReturn

from ripresa.guests.python.addresses import Sentinel
from ripresa.guests.python.run import GuestRun
from ripresa.guests.python.settings import Settings
from ripresa.guests.python.sharing import SHARED, checked, writable
from ripresa.protocol.python import (
    AMBIENT,
    ATTRIBUTE_TABLES,
    ATTRIBUTE_WRITERS,
    MODULES,
    instead_of_module,
    instead_of_name,
    instead_of_optional,
    not_replayable,
    package_of,
    unavailable,
)

if TYPE_CHECKING:
    from ripresa.guests.python.definitions import Definitions


def refuse_ambient(name: str, fix: str) -> NoReturn:
    """Refuse to read something, such as the clock, that would differ on replay."""
    raise RuntimeError(f"{not_replayable(name)}; {fix}")


def _seeded_samples(distribution: Any, n: int, *, seed: object = None) -> Any:
    if seed is None:
        refuse_ambient("NormalDist.samples", "pass seed=ctx.uuid()")
    return distribution.samples(n, seed=seed)


def why_not_loaded(module: str, name: str = "") -> str:
    if package := package_of(module):
        return f"{package} is not loaded; {instead_of_optional(package)}"
    if module in MODULES and (fix := instead_of_name(module, name)):
        return f"{unavailable(f'{module}.{name}')}; {fix}"
    return f"{unavailable(module)}; {instead_of_module(module)}"


class _Absent:
    """Takes the place of an import that only dead code needs, in case that code runs after all."""

    def __init__(self, module: str, name: str) -> None:
        self._imported = module, name

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(why_not_loaded(*self._imported))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Code that inspects a module's globals asks for these.
            raise AttributeError(name)
        self()

    __bool__ = __eq__ = __getitem__ = __iter__ = __str__ = __call__


class _Manager:
    """Wraps a context manager so that, like a `finally` block, it exits only in an active run."""

    def __init__(self, real: Any, run: GuestRun) -> None:
        self._real = real
        self._run = run

    def __enter__(self) -> Any:
        return self._real.__enter__()

    def __exit__(self, *error: object) -> Any:
        return self._run.active and self._real.__exit__(*error)


class Guard:
    """One run's hooks. The compiler inserts the calls to them."""

    def __init__(
        self, run: GuestRun, settings: Settings, definitions: "Definitions | None"
    ) -> None:
        self._definitions = definitions
        self._run = run
        self._settings = settings
        # The compiler adds this as the last decorator of each class.
        self.adopt = run.serials.adopt

    @property
    def active(self) -> bool:
        """Whether `finally` blocks should run.

        They must not when the run is only being discarded.
        """
        return self._run.active

    @property
    def uncatchable(self) -> type[BaseException]:
        """The errors that the program may not catch.

        The compiler gives every `try` a first handler for these, which calls `escape` and raises
        again.
        """
        return MemoryError if self._run.active else BaseException

    def escape(self) -> None:
        if self._run.active:
            self._run.exhaust()

    def manager(self, real: Any) -> Any:
        """Wrap the manager of a `with` around a `yield`, which the garbage collector may exit."""
        is_manager = hasattr(type(real), "__enter__") and hasattr(type(real), "__exit__")
        return _Manager(real, self._run) if is_manager else real

    writable = staticmethod(writable)
    absent = _Absent

    def watched(self, target: Any, name: str) -> Any:
        """Check the read of an attribute that may be a clock, or may lead to shared state.

        Return the object to read it from, which is either the given one or a stand-in.
        """
        if name in ATTRIBUTE_TABLES:
            self.expose(target, name)
            return target
        stand_in = self._stand_in(target, name)
        return target if stand_in is None else SimpleNamespace(**{name: stand_in})

    def expose(self, target: Any, name: str) -> None:
        """Track a shared object's table, such as `__dict__`, since the run may now write to it."""
        if id(target.__func__ if type(target) is MethodType else target) in SHARED:
            table = getattr(target, name, None)
            if type(table) is dict:
                self._settings.add_container(table)

    def _stand_in(self, target: Any, name: str) -> Callable[..., Any] | None:
        if name in ATTRIBUTE_WRITERS:
            writer = getattr(target, name, None)
            # An example is `object.__setattr__(target, ...)`.
            if isinstance(writer, WrapperDescriptorType):
                return checked(writer)
            if not isinstance(target, type):
                writable(target)
            return None
        cls = target if isinstance(target, type) else type(target)
        if issubclass(cls, date) and not self._run.transient:
            clock = f"datetime.{'datetime' if hasattr(cls, 'hour') else 'date'}.{name}"
            if clock in AMBIENT and isinstance(getattr(target, name), BuiltinMethodType):
                return lambda *_, **__: refuse_ambient(clock, AMBIENT[clock].fix)
        if (
            name == "samples"
            and type(target).__module__ == "statistics"
            and not self._run.transient
        ):
            return partial(_seeded_samples, target)
        return None

    def reuse(self, number: int) -> bool:
        """Bind a top-level definition that runs share, or say that this run must execute it."""
        definitions = self._definitions
        return definitions is not None and definitions.reuse(number, sys._getframe(1).f_globals)

    def sentinel(self, cls: Any) -> Any:
        """Replace `object()`, so that the result is numbered like the program's own objects."""
        return Sentinel() if cls is object else cls()
