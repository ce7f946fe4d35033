"""Sending a message to an instance and waiting for its reply. A refusal becomes an exception."""

import asyncio
from typing import Any

from ripresa.client.errors import AlreadyFinished, OperationFailed
from ripresa.core.run.report import ErrorInfo
from ripresa.protocol import values
from ripresa.protocol.errors import Failure, Forbidden, NotFound, Refused, RipresaError
from ripresa.protocol.messages import StoredMessage
from ripresa.worker.worker import Worker

_REFUSALS = {"NotFound": NotFound, "Finished": AlreadyFinished, "Forbidden": Forbidden}


def require_own_loop(worker: Worker) -> None:
    if asyncio.get_running_loop() is not worker.loop:
        raise RipresaError(
            "the runtime is open on another event loop: from a thread, hand the call to that loop"
            " with asyncio.run_coroutine_threadsafe, or open the runtime with `with`"
        )


async def ask(
    worker: Worker, key: str, message: StoredMessage, *, new: bool = False
) -> values.Json:
    require_own_loop(worker)
    reply = await worker.ask(key, message, new=new)
    if reply.error is not None and reply.error.kind == "Rejected":  # by the program's `ctx.reply`
        raise failed(reply.error)
    if reply.error is not None:
        raise _REFUSALS.get(reply.error.type, Refused)(reply.error.message)
    return reply.value


async def operate(worker: Worker, key: str, message: StoredMessage) -> Any:
    """Like `ask`, for an entity. An error that its code raised keeps its type and data."""
    require_own_loop(worker)
    reply = await worker.ask(key, message)
    if reply.error is not None and reply.error.kind == "Error":
        raise Refused(reply.error.message)
    if reply.error is not None:
        raise failed(reply.error)
    return values.decode(reply.value)


def failed(failure: Failure) -> OperationFailed:
    error = ErrorInfo.of(failure)
    assert error is not None
    return OperationFailed(error)
