"""The handler of an `on_finish` hook."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ripresa.core.run.report import RunInfo
from ripresa.core.turn import CallOptions
from ripresa.protocol.messages import Notify
from ripresa.worker.handlers.base import Bound, Caller, is_async
from ripresa.worker.handlers.hints import signature_of
from ripresa.worker.handlers.shapes import BadDefinition


class FinishHook:
    def __init__(self, name: str, function: Callable[..., Any], options: CallOptions) -> None:
        self._takes_context = not _takes(function, 1)
        if self._takes_context and not _takes(function, 2):
            raise BadDefinition(f"{name}: a hook takes a RunInfo, and then perhaps a StepContext")
        self.options = options
        self.is_async = is_async(function)
        self._function = function

    def bind(self, args: bytes, caller: Caller) -> Bound:
        notify = msgspec.msgpack.decode(args, type=Notify)
        run = RunInfo.of(notify.run_id, notify.head, notify.result)
        context = [caller.context()] if self._takes_context else []
        return partial(self._function, run, *context), lambda _: "null"


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        signature_of(function).bind(*range(arguments))
    except TypeError:
        return False
    return True
