"""Tells the app's `on_finish` hooks that a run has ended or halted. See `checkpoint/notice.py`."""

from msgspec.structs import replace

from ripresa.core.attempts import derive
from ripresa.core.checkpoint.notice import hooks_for, post
from ripresa.core.run.context import TurnContext
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Ended, Halted
from ripresa.protocol.messages import Notify


async def send(context: TurnContext, head: Head) -> None:
    state, turn, host = context.state, context.turn, context.turn.host
    handlers = await hooks_for(host, head)
    if not (handlers or host.drives or await host.peers()):
        handlers = [""]  # This process may lack the app, so the next worker has to decide.
    if handlers and any(isinstance(each, Ended | Halted) for each in turn.records):
        result = "null" if state.ended is None else state.ended.value
        head = replace(head, error=state.halted if state.ended is None else state.ended.error)
        id = derive(state.incarnation, f"finished {turn.now}")
        post(turn, Notify(id, "", state.run_id, head, result), handlers)
