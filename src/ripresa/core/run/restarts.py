"""Gives a finished run's id to a new run, for a start with `restart`.

A signal that comes with such a start is never lost. If the run ends without reading it, the next
turn replaces the journal with that of a *successor*, whose mailbox has it. Until then the head says
"pending", so that nobody takes the id for finished or deletes it.

A program that never reads the signal would be restarted for ever. So a successor has none of its
own until it takes some signal, or is sent another. A backlog would likewise outlast any number of
cancels, so the second of two in a row leaves it for the next start.
"""

from msgspec.structs import replace

from ripresa.core.attempts import derive
from ripresa.core.run.context import TurnContext
from ripresa.core.run.mailbox import signal_id
from ripresa.core.run.state import RunState
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import Head, Wait
from ripresa.protocol.journal import Inherited, Noted, Record, Signalled, Started, Successor
from ripresa.protocol.messages import Start


def expect_signal(context: TurnContext, start: Start) -> None:
    """Remember how to start the run that takes this start's signal, should this one not."""
    successor = Successor(_bare(start))
    if context.state.ended is None and context.state.successor != successor:
        context.record(successor)


def due(state: RunState) -> Start | None:
    """The start of the successor, if the run has ended and needs one."""
    successor = state.successor
    if successor is None or state.ended is None or not (successor.is_wanted and _unread(state)):
        return None
    if successor.follows_cancel and state.ended.status == "cancelled":
        return None
    # A later start must not clear the doubt about signals that came from a backup.
    restores = min(successor.start.restores, state.restores)
    return replace(successor.start, seed=derive(state.started.seed, "successor"), restores=restores)


def upgraded(state: RunState, source: str) -> list[Record]:
    """An upgrade also moves the successor, if that was to start on the source being replaced."""
    successor = state.successor
    if successor is None or successor.start.source != state.source:
        return []
    start = replace(successor.start, source=source, has_checked_params=False)
    return [replace(successor, start=start)]


def awaiting_successor(head: Head) -> Head:
    waits = head.waiting_for or (Wait("worker"),)
    return replace(head, status="pending", waiting_for=waits, error=None)


def give_up(context: TurnContext, start: Start, reason: Refused) -> None:
    context.record(Successor(_bare(start), is_wanted=False))
    context.record(Noted("log", f"WARNING: no new run could take the unread signals: {reason}"))


def is_asked_for(state: RunState, start: Start) -> bool:
    """Whether this start replaces the run. It raises `Refused` if it would, and may not."""
    if not start.restart or state.ended is None:
        return False
    signal = start.signal
    if signal and signal.id and signal_id(signal) in state.mailbox.ids:
        return False
    # A parent may yet ask for its child's outcome.
    if start.owner != state.started.owner or state.started.lineage is not None:
        raise Refused(f"the run id {state.run_id} is taken")
    if state.stragglers.work:
        raise Refused(f"run {state.run_id} has finished, but a step has yet to stop; try again")
    return True


def opening(earlier: RunState, started: Started, start: Start) -> list[Record]:
    """The first records of the run that takes the place of `earlier`."""
    assert earlier.ended is not None
    error = f": {earlier.ended.error!s:.500}" if earlier.ended.error else ""
    note = Noted("log", f"the run that had this id before has {earlier.ended.status}{error}")
    ids = Inherited(list(earlier.mailbox.latest_ids))
    follows_cancel = earlier.ended.status == "cancelled"
    successor = Successor(_bare(start), is_wanted=False, follows_cancel=follows_cancel)
    return [started, note, ids, successor, *_unread(earlier)]


def _bare(start: Start) -> Start:
    return replace(start, seed="", signal=None, reply_to=None, eager=False)


def _unread(state: RunState) -> list[Record]:
    return [each for each in state.mailbox.unread() if type(each) is Signalled and each.restarts]
