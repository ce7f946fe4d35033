"""The client without an event loop. Nothing runs between its calls, so it needs no thread."""

import asyncio
import inspect
from typing import Any

from ripresa.remote.entity import RemoteEntity
from ripresa.remote.run import RemoteRun


class Blocking:
    """Waits for each call to its target, and to the handles that those give."""

    def __init__(self, target: object, runner: asyncio.Runner) -> None:
        self._target = target
        self._runner = runner

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not callable(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Any:
            value = member(*args, **kwargs)
            if inspect.iscoroutine(value):
                value = self._runner.run(value)
            is_handle = isinstance(value, RemoteRun | RemoteEntity)
            return Blocking(value, self._runner) if is_handle else value

        return call
