"""What the handlers of requests work with, and the table in which they are registered."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from ripresa.client.request import Request
from ripresa.protocol.errors import RipresaError
from ripresa.runtime.deploying import Deployer
from ripresa.runtime.params import Params
from ripresa.runtime.programs import Programs
from ripresa.runtime.unmatched import Reporter
from ripresa.worker.worker import Worker

T = TypeVar("T")

# A handler takes a `Local`, the request, and then the parameters of the request's path.
Handler: TypeAlias = Callable[..., Awaitable[T]]

HANDLERS: dict[type, Handler[Any]] = {}


def handles(kind: type[Request[T]]) -> Callable[[Handler[T]], Handler[T]]:
    """Register the function that carries out this kind of request."""

    def register(handler: Handler[T]) -> Handler[T]:
        HANDLERS[kind] = handler
        return handler

    return register


class Local:
    """The parts of one runtime. A program can be checked while it is closed, with no worker."""

    deployer: Deployer  # Each opening of the runtime sets it, and `query_slots`.
    # Each query holds a journal and a guest process, so further ones wait, and crowd out no run.
    query_slots: asyncio.Semaphore

    def __init__(
        self,
        programs: Programs,
        params: Params,
        unmatched: Reporter,
        opened: Callable[[], Worker | None],
    ) -> None:
        self.app = programs.app
        self.programs = programs
        self.params = params
        self.unmatched = unmatched
        self.opened = opened

    @property
    def worker(self) -> Worker:
        worker = self.opened()
        if worker is None:
            raise RipresaError("the runtime is not open: use `async with Runtime(...)`, or `with`")
        return worker
