"""A small `logging` for programs, which writes to the run's log.

The real module will not do, because its loggers are shared by the process, and read the clock.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partialmethod
from typing import Any

_LEVELS = {"NOTSET": 0, "DEBUG": 10, "INFO": 20, "WARNING": 30, "ERROR": 40, "CRITICAL": 50}
_NAMES = {level: name for name, level in _LEVELS.items()}


class Logger:
    def __init__(self, name: str, parent: Logger | None, write: Callable[[str], None]) -> None:
        self.name = name
        self.parent = parent
        self.level = 0 if parent else _LEVELS["WARNING"]
        self._write = write
        self._children: dict[str, Logger] = {}

    def getChild(self, suffix: str) -> Logger:
        first, _, rest = suffix.partition(".")
        if first not in self._children:
            name = f"{self.name}.{first}" if self.parent else first
            self._children[first] = Logger(name, self, self._write)
        return self._children[first].getChild(rest) if rest else self._children[first]

    def setLevel(self, level: int | str) -> None:
        self.level = _LEVELS[level] if isinstance(level, str) else level

    def getEffectiveLevel(self) -> int:
        return self.level or (self.parent.getEffectiveLevel() if self.parent else 0)

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.getEffectiveLevel()

    def log(self, level: int, msg: object, *args: Any, exc_info: Any = None, **_: Any) -> None:
        if not self.isEnabledFor(level):
            return
        text = str(msg)
        if args:
            try:
                text %= args[0] if len(args) == 1 and isinstance(args[0], Mapping) else args
            # As in the real module, a bad log line does not fail the program.
            except (TypeError, ValueError, KeyError):
                text += f" {args}"
        error = exc_info if isinstance(exc_info, BaseException) else sys.exception()
        if exc_info and error is not None:
            text += f"\n{type(error).__name__}: {error}"
        self._write(f"{_NAMES.get(level, level)}: {text}")

    debug = partialmethod(log, _LEVELS["DEBUG"])
    info = partialmethod(log, _LEVELS["INFO"])
    warning = partialmethod(log, _LEVELS["WARNING"])
    error = partialmethod(log, _LEVELS["ERROR"])
    exception = partialmethod(log, _LEVELS["ERROR"], exc_info=True)
    critical = partialmethod(log, _LEVELS["CRITICAL"])


def names(write: Callable[[str], None]) -> dict[str, Any]:
    """Return the module's functions for one run, with a root logger of their own."""
    root = Logger("root", None, write)

    def getLogger(name: str | None = None) -> Logger:
        return root.getChild(name) if name else root

    def basicConfig(*, level: int | str | None = None, **_: Any) -> None:
        if level is not None:
            root.setLevel(level)

    methods = ("log", "debug", "info", "warning", "error", "exception", "critical")
    return {"getLogger": getLogger, "basicConfig": basicConfig} | {
        name: getattr(root, name) for name in methods
    }
