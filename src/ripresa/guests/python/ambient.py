"""Gives packages the run's clock and randomness in place of the real ones.

A program is told to use `ctx` for these, but a package cannot be. So in a fork server with
packages, the real functions are replaced by ones that follow the run that is being fed. So they are
in a guest whose program imports a module that stamps the time on its output, such as `gzip`.
"""

import os
import random
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import cache
from hashlib import shake_256
from typing import Any

from ripresa.guests import draws
from ripresa.guests.python import collector
from ripresa.guests.python.context import next_draw
from ripresa.guests.python.cpython import set_method
from ripresa.guests.python.run import GuestRun

# The generators that were made without a seed as packages loaded. Each run seeds them for itself.
UNSEEDED: list[random.Random] = [vars(random)["_inst"]]

_OUR_THREAD = get_ident()
_real_urandom, _real_seed = os.urandom, random.Random.seed


@cache
def follow_the_run() -> None:
    for name in ("time", "monotonic", "perf_counter", "process_time"):
        _replace(time, name, lambda run: run.now)
        _replace(time, f"{name}_ns", lambda run: round(run.now * 1e6) * 1000)
    for name in ("gmtime", "localtime", "ctime"):
        setattr(time, name, _at_now(getattr(time, name)))
    strftime = time.strftime
    vars(time)["strftime"] = lambda form, when=None: strftime(form, when or time.localtime())
    set_method(date, "today", classmethod(_today))
    set_method(datetime, "now", classmethod(_now))
    set_method(datetime, "utcnow", classmethod(_utcnow))
    vars(os)["urandom"] = vars(random)["_urandom"] = _urandom
    set_method(random.Random, "seed", _seed)


def _durable_run() -> GuestRun | None:
    run = collector.current
    # An editor's debugger has threads of its own, which need the real clock.
    return None if run is None or run.transient or get_ident() != _OUR_THREAD else run


def _replace(module: object, name: str, of_run: Callable[[GuestRun], object]) -> None:
    real = getattr(module, name)
    # Like a built-in function, a static method does not bind when a class holds it.
    setattr(module, name, staticmethod(lambda: of_run(run) if (run := _durable_run()) else real()))


def _at_now(real: Callable[[float], object]) -> Callable[..., object]:
    return staticmethod(lambda seconds=None: real(time.time() if seconds is None else seconds))


def _today(cls: Any) -> Any:
    return cls.fromtimestamp(time.time())


def _now(cls: Any, tz: Any = None) -> Any:
    return cls.fromtimestamp(time.time(), tz)


def _utcnow(cls: Any) -> Any:
    return cls.now(UTC).replace(tzinfo=None)


def _urandom(size: int, /) -> bytes:
    run = _durable_run()
    if run is None:
        return _real_urandom(size)
    return shake_256(draws.uuid(*next_draw(run)).encode()).digest(size)


def _seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
    if a is None:
        a = _urandom(32)
        if collector.current is None:
            UNSEEDED.append(generator)
    _real_seed(generator, a, version)


def replace_clock_of_pydantic() -> None:
    """`PastDate` and its kin read the clock in compiled code, so they are checked here instead."""
    types = sys.modules["pydantic.types"]
    for cls in (types.PastDate, types.FutureDate, types.PastDatetime, types.FutureDatetime):
        name = "__get_pydantic_core_schema__"
        setattr(cls, name, staticmethod(_checked_against_run(getattr(cls, name))))


def _checked_against_run(schema_of: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    from pydantic_core import PydanticKnownError, core_schema

    def replacement(source: Any, handler: Any) -> Any:
        schema = schema_of(source, handler)
        side = schema.pop("now_op")
        error: Any = f"{schema['type']}_{side}"

        def check(value: Any) -> Any:
            now = datetime.now(value.tzinfo) if isinstance(value, datetime) else date.today()
            if not (value < now if side == "past" else value > now):
                raise PydanticKnownError(error)
            return value

        return core_schema.no_info_after_validator_function(check, schema)

    return replacement
