"""The handler of a capability: a function of the app's that programs may call."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ripresa.core.turn import CallOptions
from ripresa.worker.handlers.base import Bound, Caller, is_async
from ripresa.worker.handlers.shapes import BadDefinition, Signature


class Capability:
    is_mcp_tool = False

    def __init__(self, name: str, function: Callable[..., Any], options: CallOptions) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadDefinition(
                f"{name} is a generator, which has no result: return a list, or use step.progress"
            )
        self.function = function
        self.options = options
        self.signature = Signature(name, function)
        self.is_async = is_async(function)
        self._result_name = self.signature.result_name

    def bind(self, args: bytes, caller: Caller) -> Bound:
        arguments = self.signature.parse(args)
        if name := self.signature.context_parameter:
            arguments[name] = caller.context()
        encode = partial(self.signature.encode_result, limits=caller.limits)
        return partial(self.function, **arguments), encode
