"""How Ripresa's own handlers, such as those behind `ctx.agent`, get the worker's `Services`.

Handlers belong to an app, and one app can be open in several runtimes at once. So the services
cannot be stored on a handler: they come with each attempt, from the worker that runs it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from ripresa.core.turn import CallOptions
from ripresa.worker.handlers.base import Bound, Caller, Services
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.shapes import Signature


class BuiltInMachine:
    """A base class for a machine whose phases use `self.services` and `self.meter`."""

    # A machine's state is its `__dict__`. Slots keep these out of what is stored.
    __slots__ = ("meter", "services", "should_finish_here")

    def attach(self, caller: Caller) -> None:
        self.services, self.meter = caller.services, caller.meter
        self.should_finish_here = caller.should_finish_here


class BuiltInCapability(Capability):
    """A capability whose function takes the services as its first argument."""

    def __init__(self, name: str, function: Callable[..., Any], options: CallOptions) -> None:
        super().__init__(name, function, options)
        self.signature = Signature(name, function, is_method=True)

    def bind(self, args: bytes, caller: Caller) -> Bound:
        call, encode = super().bind(args, caller)
        return partial(cast(Callable[[Services], Any], call), caller.services), encode
