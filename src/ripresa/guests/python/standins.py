"""Replacements for the library names that read files or hold state for the whole process.

Each imports what it needs when called, so that a program pays only for the modules that it uses.
"""

import io
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NoReturn, TypeAlias

from ripresa.guests.python import addresses, loggers
from ripresa.guests.python.guard import refuse_ambient
from ripresa.guests.python.output import Output, Stream
from ripresa.guests.python.run import GuestRun
from ripresa.program import StepError
from ripresa.protocol.python import DRAWS, PLATFORM, SEED_IT

Names: TypeAlias = dict[str, Any]

_CACHED_PATTERNS = 512  # This is the size of the cache in `re`.
# In Python 3.11 this limit is all that keeps recursion through C code from overflowing the stack.
_RECURSION_LIMITS = (1000, 10_000)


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


def _random(run: GuestRun, _: Output) -> Names:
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


def _statistics(run: GuestRun, _: Output) -> Names:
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


def _pprint(_: GuestRun, output: Output) -> Names:
    pformat = sys.modules["pprint"].pformat

    def pprint(value: object, stream: Any = None, *args: Any, **options: Any) -> None:
        output.print(pformat(value, *args, **options), file=stream)

    def pp(value: object, *args: Any, sort_dicts: bool = False, **options: Any) -> None:
        pprint(value, *args, sort_dicts=sort_dicts, **options)

    return {"pprint": pprint, "pp": pp}


def _sys(_: GuestRun, output: Output) -> Names:
    return {"stdout": Stream(output.write), "stderr": Stream(output.write)}


def _set_recursion_limit(limit: int, /) -> None:
    least, most = _RECURSION_LIMITS
    sys.setrecursionlimit(max(least, min(limit, most)))


def _ast() -> Names:
    import ast

    def parse(*args: Any, **options: Any) -> Any:
        """The parser has one node for each operator and context, which all runs would share."""
        tree = ast.parse(*args, **options)
        for node in ast.walk(tree):
            for name, value in vars(node).items():
                if name in ("ctx", "op"):
                    setattr(node, name, type(value)())
                elif name == "ops":
                    value[:] = [type(each)() for each in value]
        return tree

    # From 3.12 on, `Num` and its kin are not among the module's globals.
    return {"parse": parse, **vars(ast).get("_deprecated_globals", {})}


def _relpath(path: Any, start: Any = None) -> Any:
    """A program has no working directory, so relative paths count from the root."""
    path = os.fspath(path)
    root: Any = "/" if isinstance(path, str) else b"/"
    return os.path.relpath(os.path.join(root, path), os.path.join(root, start or root))


def _make_msgid(idstring: str | None = None, domain: str = "localhost") -> str:
    """The real one uses the process's id and the host's name. Here `urandom` follows the run."""
    return f"<{'.'.join(filter(None, (os.urandom(16).hex(), idstring)))}@{domain or 'localhost'}>"


def _no_distribution(name: str) -> NoReturn:
    """A library that is copied beside a program asks for its own version, and expects this."""
    raise sys.modules["importlib.metadata"].PackageNotFoundError(name)


def _no_system_types() -> Names:
    vars(sys.modules["mimetypes"])["inited"] = True  # It would read this system's tables.
    return {}


def _mimetypes(*_: object) -> Names:
    table = sys.modules["mimetypes"].MimeTypes()
    own = [name for name in dir(table) if name.startswith("guess_")]
    own += ["add_type", "encodings_map", "suffix_map"]
    common, standard = table.types_map
    return {name: getattr(table, name) for name in own} | {
        "common_types": common,
        "types_map": standard,
    }


def _ours(name: str) -> Any:
    """Load one of the larger stand-ins, each of which has a file."""
    return import_module(f"ripresa.guests.python.{name}")


def _load_tracebacks() -> Names:
    _ours("tracebacks")
    return {}


def _traceback(run: GuestRun, output: Output) -> Names:
    names: Names = _ours("tracebacks").names(run.sites, output.write)
    return names


# For each module, this makes the replacements that all runs share. It is called before confinement.
FOR_THE_PROCESS: dict[str, Callable[[], Names]] = {
    "ast": _ast,
    "asyncio": _asyncio,
    "email.utils": lambda: {"make_msgid": _make_msgid},
    "hashlib": _hashlib,
    "hmac": _hashlib,
    "importlib.metadata": lambda: {"version": _no_distribution},
    "logging": lambda: {"Logger": loggers.Logger},
    "mimetypes": _no_system_types,
    "os.path": lambda: {"relpath": _relpath},
    "posixpath": lambda: {"relpath": _relpath},
    "queue": lambda: _ours("queues").STAND_INS,
    "random": lambda: {"Random": _durable_random()},
    # The app's exception classes may derive from it, and a workflow has copies of those.
    "ripresa": lambda: {"CapabilityError": StepError},
    "sys": lambda: {"platform": PLATFORM, "setrecursionlimit": _set_recursion_limit},
    "threading": lambda: _ours("thread_locks").STAND_INS,
    "traceback": _load_tracebacks,
    "weakref": lambda: _ours("references").STAND_INS,
    "zoneinfo": _zoneinfo,
}

# For each module, this makes the replacements that belong to one run. It is called when the run
# imports the module.
FOR_EACH_RUN: dict[str, Callable[[GuestRun, Output], Names]] = {
    "abc": lambda run, _: {"get_cache_token": lambda: run.classes.registrations},
    "decimal": _decimal,
    "logging": lambda run, _: loggers.names(run.log),
    "mimetypes": _mimetypes,
    "pprint": _pprint,
    "random": _random,
    "re": _re,
    "statistics": _statistics,
    "sys": _sys,
    "traceback": _traceback,
}
