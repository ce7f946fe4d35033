"""Replacements for the library names that read files or hold state for the whole process.

Each imports what it needs when called, so that a program pays only for the modules that it uses.
"""

import io
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from ripresa.guests.python import addresses, loggers
from ripresa.guests.python.guard import refuse_ambient
from ripresa.guests.python.run import GuestRun
from ripresa.program import StepError
from ripresa.protocol.python import DRAWS, SEED_IT

Names: TypeAlias = dict[str, Any]
Print: TypeAlias = Callable[..., None]

_CACHED_PATTERNS = 512  # This is the size of the cache in `re`.


@cache
def _asyncio() -> Names:
    # The engine imports `shutdown` only when it needs it, which is after confinement, when no file
    # can be read.
    from ripresa.guests.python import shutdown  # noqa: F401
    from ripresa.guests.python.asyncio_standins import STAND_INS

    addresses.hide_in_repr(sys.modules["asyncio"].Queue)
    return STAND_INS


@cache
def _hashlib() -> Names:
    import hashlib

    sample = hashlib.sha256(b"")
    # OpenSSL reads its configuration file at first use, which must come before confinement.
    sample.digest()
    addresses.hide_in_repr(type(sample))
    return {}


@cache
def _zoneinfo() -> Names:
    """Read every time zone now, since no file can be read after confinement."""
    import zoneinfo
    from pathlib import Path

    import tzdata  # type: ignore[import-untyped]

    folder = Path(tzdata.__file__).parent
    data = {
        key: (folder / "zoneinfo" / key).read_bytes()
        for key in (folder / "zones").read_text().split()
    }
    zones: dict[tuple[type, str], Any] = {}

    class ZoneInfo(zoneinfo.ZoneInfo):
        __slots__ = ()

        def __new__(cls, key: str) -> Any:
            if (cls, key) not in zones:
                zones[cls, key] = cls.no_cache(key)
            return zones[cls, key]

        @classmethod
        def no_cache(cls, key: str) -> Any:
            if key not in data:
                raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
            return cls.from_file(io.BytesIO(data[key]), key=key)

        def __reduce__(self) -> Any:
            return type(self), (self.key,)

        def __repr__(self) -> str:
            return f"zoneinfo.ZoneInfo(key={self.key!r})"

    return {"ZoneInfo": ZoneInfo, "available_timezones": lambda: set(data), "TZPATH": ()}


@cache
def _durable_random() -> Any:
    import random

    class Random(random.Random):
        """Refuses to draw until it has a seed."""

        _seeded = False

        def seed(self, a: Any = None, version: int = 2) -> None:
            self._seeded = a is not None
            super().seed(a if self._seeded else 0, version)

        def setstate(self, state: Any) -> None:
            super().setstate(state)
            self._seeded = True

        def random(self) -> float:
            self._require_seed()
            return super().random()

        def getrandbits(self, k: int, /) -> int:
            self._require_seed()
            return super().getrandbits(k)

        def _require_seed(self) -> None:
            if not self._seeded:
                refuse_ambient("random without a seed", SEED_IT)

    return Random


def _random(run: GuestRun, _: Print) -> Names:
    cls = sys.modules["random"].Random if run.transient else _durable_random()
    generator = cls()
    methods = (*DRAWS, "seed", "getstate", "setstate")
    return {"Random": cls} | {
        name: getattr(generator, name) for name in methods if hasattr(generator, name)
    }


def _re(*_: object) -> Names:
    """Give the run its own cache of patterns.

    Whether two calls of `compile` return the same object must not depend on what other runs
    compile.
    """
    patterns: dict[tuple[type, Any, Any], Any] = {}

    def compile(pattern: Any, flags: Any = 0) -> Any:
        key = (type(pattern), pattern, flags)
        if key not in patterns:
            if len(patterns) >= _CACHED_PATTERNS:
                del patterns[next(iter(patterns))]
            patterns[key] = re.compile(pattern, flags)
        return patterns[key]

    return {"compile": compile, "purge": patterns.clear}


def _statistics(run: GuestRun, _: Print) -> Names:
    real = getattr(sys.modules["statistics"], "kde_random", None)  # It exists from 3.13 on.
    if real is None or run.transient:
        return {}

    def kde_random(*args: Any, seed: object = None, **options: Any) -> Any:
        if seed is None:
            refuse_ambient("statistics.kde_random", "pass seed=ctx.uuid()")
        return real(*args, seed=seed, **options)

    return {"kde_random": kde_random}


def _decimal(*_: object) -> Names:
    decimal = sys.modules["decimal"]
    return {name: getattr(decimal, name).copy() for name in ("BasicContext", "ExtendedContext")}


def _pprint(_: GuestRun, print: Print) -> Names:
    pformat = sys.modules["pprint"].pformat

    def pprint(value: object, stream: Any = None, *args: Any, **options: Any) -> None:
        print(pformat(value, *args, **options), file=stream)

    def pp(value: object, *args: Any, sort_dicts: bool = False, **options: Any) -> None:
        pprint(value, *args, sort_dicts=sort_dicts, **options)

    return {"pprint": pprint, "pp": pp}


# For each module, this makes the replacements that all runs share. It is called before confinement.
FOR_THE_PROCESS: dict[str, Callable[[], Names]] = {
    "asyncio": _asyncio,
    "hashlib": _hashlib,
    "hmac": _hashlib,
    "logging": lambda: {"Logger": loggers.Logger},
    "random": lambda: {"Random": _durable_random()},
    # The app's exception classes may derive from it, and a workflow has copies of those.
    "ripresa": lambda: {"CapabilityError": StepError},
    "zoneinfo": _zoneinfo,
}

# For each module, this makes the replacements that belong to one run. It is called when the run
# imports the module.
FOR_EACH_RUN: dict[str, Callable[[GuestRun, Print], Names]] = {
    "abc": lambda run, _: {"get_cache_token": lambda: run.classes.registrations},
    "decimal": _decimal,
    "logging": lambda run, _: loggers.names(run.log),
    "pprint": _pprint,
    "random": _random,
    "re": _re,
    "statistics": _statistics,
}
