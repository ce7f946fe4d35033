"""Commands that give a run input. They need no app and no worker."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated, Any

from msgspec.structs import asdict

from ripresa.cli import exits
from ripresa.cli.driving import can_drive, meanwhile
from ripresa.cli.inputs import RunId, json_value
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.situation import situation_of
from ripresa.cli.stopping import TICK_SECONDS, Stop
from ripresa.cli.views import runs

if TYPE_CHECKING:
    from ripresa import Client, Run, Signal

Name = Annotated[str, Argument("NAME", "The name that the program waits on.")]
Payload = Annotated[str, Argument("JSON", "JSON, @file, or @- for stdin.")]
Approval = Annotated[str | None, Option("ID", "Which approval, if more than one is open.")]
By = Annotated[str | None, Option("NAME", "Who decides. Default: your user or token name.")]
Note = Annotated[str, Option("TEXT", "A remark, for the program and the record.")]

# How long `ask` gives a worker to take a run up, and a run to come to rest after its reply.
_PATIENCE_SECONDS = 2.0


def signal(
    invocation: Invocation,
    id: RunId,
    name: Name,
    payload: Payload = "null",
    signal_id: Annotated[
        str | None,
        Option("ID", "Name it. The same id again sends nothing.", flags=("--id",)),
    ] = None,
) -> int:
    """Send a signal to a run."""
    value = json_value(payload, "payload", invocation.config.limits)
    invocation.require_store_for(id)
    with invocation.client() as client:
        run = client.get(id)
        run.signal(name, value, id=signal_id)
        info = run.info()
    text = f"run {id} has the signal {name}"
    invocation.print(info, runs.receipt(text, info, invocation.command_line))
    return exits.DONE


def approve(
    invocation: Invocation, id: RunId, approval: Approval = None, by: By = None, note: Note = ""
) -> int:
    """Approve what a run is waiting for."""
    return _decide(invocation, id, True, approval, by, note)


def reject(
    invocation: Invocation, id: RunId, approval: Approval = None, by: By = None, note: Note = ""
) -> int:
    """Reject what a run is waiting for."""
    return _decide(invocation, id, False, approval, by, note)


def _decide(
    invocation: Invocation, id: str, approved: bool, which: str | None, by: str | None, note: str
) -> int:
    invocation.require_store_for(id)
    with invocation.client() as client:
        run = client.get(id)
        which = (run.approve if approved else run.reject)(which, by=by, note=note)
        info = run.info()
    text = f"{'approved' if approved else 'rejected'} {which} of run {id}"
    receipt = runs.receipt(text, info, invocation.command_line)
    invocation.print(asdict(info) | {"approval": which}, receipt)
    return exits.DONE


def ask(
    invocation: Invocation,
    id: RunId,
    name: Name,
    payload: Payload = "null",
    request_id: Annotated[
        str | None,
        Option("ID", "Name it. The same id again only collects the reply.", flags=("--id",)),
    ] = None,
) -> int:
    """Send a request to a run, and print its reply."""
    from ripresa import OperationFailed, Signal

    request_id = os.urandom(6).hex() if request_id is None else request_id
    value = json_value(payload, "payload", invocation.config.limits)
    invocation.require_store_for(id)
    client = invocation.client(invocation.app)
    # The command repeats the payload, in case the request was never stored.
    again = invocation.command_line("ask", "--", id, name, payload, id=request_id)
    with Stop(invocation) as stop:
        stop.advice = f"collect the reply with: {again}"
        request = Signal(name, value, request_id)
        try:
            replies = asyncio.run(_converse(client, id, request, stop, invocation.is_remote))
        except OperationFailed as refusal:
            invocation.complain(refusal.error.type, str(refusal))
            return exits.FAILED
    with invocation.client() as reader:
        situation = situation_of(reader, reader.get(id).info())

    info = situation.info
    if invocation.json:
        answer = {"replied": bool(replies), "reply": replies[0] if replies else None}
        invocation.out.write_json(asdict(info) | answer | {"request": request_id})
    elif replies:
        invocation.out.write_json(replies[0])
    else:
        invocation.err.write([[(f"no reply yet; {stop.advice}", "yellow")]])
        invocation.err.write(runs.outcome(situation, invocation.command_line))
    if replies:
        return exits.DONE
    if stop.signal:
        return exits.of_signal(stop.signal)
    return exits.HALTED if info.status == "halted" else exits.WAITING


async def _converse(
    client: "Client", id: str, request: "Signal", stop: Stop, is_remote: bool
) -> list[Any]:
    """Send the request, and give a list of its reply. The list is empty if none is on its way."""
    from ripresa import OperationFailed

    async with client, AsyncExitStack() as stack:
        run = await client.get(id)
        drives = not is_remote and await can_drive(client, run)
        reply_to_come = run.ask(request.name, request.payload, id=request.id)
        asking = await stack.enter_async_context(meanwhile(reply_to_come))
        watch = run.drive() if drives else _until_unattended(run)
        watching = await stack.enter_async_context(meanwhile(watch))
        while not (asking.done() or watching.done() or stop.signal):
            await asyncio.wait(
                [asking, watching], timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        if watching.done():
            watching.result()
        # A reply from another process arrives a little after the run has come to rest.
        await asyncio.wait([asking], timeout=3 * TICK_SECONDS)
        if not asking.done():
            return []
        if not isinstance(asking.exception(), OperationFailed):
            asking.result()  # After any other error, the run has nothing to do.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (drives or is_remote) and not stop.signal and time.monotonic() < deadline:
            if (await run.info()).status not in ("pending", "running"):
                break
            await asyncio.sleep(TICK_SECONDS / 10)
        return [asking.result()]


async def _until_unattended(run: "Run") -> object:
    """Return once the run has been idle for a while, or has waited that long for a worker."""
    seen, since = None, time.monotonic()
    while time.monotonic() < since + _PATIENCE_SECONDS:
        await asyncio.sleep(TICK_SECONDS)
        info = await run.info()
        kinds = {wait.kind for wait in info.waiting_for}
        is_busy = "worker" not in kinds and kinds - {"signal", "request", "approval", "repair"}
        if is_busy or info.updated_at != seen:
            seen, since = info.updated_at, time.monotonic()
    return None
