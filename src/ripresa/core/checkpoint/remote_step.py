"""A remote step: the instance through which a run has a step attempted on another worker.

    the run                              the remote step
    `Routed`          ────Assign───────▶ waits in the store for a worker that offers the handler
                                         commits its intent, and then starts the effect
    `Attempted`       ◀───Report──────── if the attempt lasts a while, or has progress
    `Settled`, ...    ◀───Report──────── the attempt has ended, and the instance deletes itself
    `Stopping`        ────Recall───────▶ cancels the attempt, and replies once it has stopped

The run still decides on retries, permits and halts. `core/run/routing.py` is its side of this.

All the attempts at one step go through the same instance. That stays held for as long as the code
of an attempt executes, even one that timed out, so the next attempt cannot overlap it.

If no live worker can take the step, the instance is *stranded*: it tells the run why, and will
never start the effect. The first worker that fits hands the step back, and the run sends it afresh.
So a stranded step needs no permit, and an upgrade can drop it with no risk that it starts.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ripresa.core import placement
from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import CallOptions, Effect, Host, Turn, oversize
from ripresa.protocol.checkpoints import PhaseCall, builtin_handler
from ripresa.protocol.instances import Head, Status, Wait
from ripresa.protocol.interfaces import offer_name
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import (
    Address,
    Assign,
    Finished,
    Message,
    Progress,
    Recall,
    Report,
    Survived,
    Ticket,
    Use,
)

# An attempt that ends sooner than this reports its beginning along with its end, which saves the
# run and this instance a commit each.
_ANNOUNCE_SECONDS = 0.1
# A worker that has claimed the step and has no room for it leaves it alone for this long.
_NO_ROOM_SECONDS = 0.05
# An attempt's end pokes only the instance that last asked about it. That can be a retried run, so
# this one also looks for itself.
_RECHECK_SECONDS = 5.0

_decode_effect = msgspec.msgpack.Decoder(Effect).decode


class _Intent(Struct, frozen=True):
    """The attempt that is running. If nobody reports its end, its process has died."""

    ticket: Ticket
    report: Report  # What every report of the attempt says.
    announced: bool = False


class RemoteStep(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._assigned: Table[Assign] = self.table("assigned", Assign)
        self._intent: Table[_Intent] = self.table("intent", _Intent)
        self._stranded: Table[str] = self.table("stranded", str)  # Why no worker can take it.
        # The workers whose version of the handler does not fit, by id, each with its reason.
        self._refused: Table[str] = self.table("refused", str)
        # The idempotency key of an attempt that timed out or was recalled, and may still execute.
        self._stopping: Table[str] = self.table("stopping", str)
        # Those who wait to hear that it has stopped, by token.
        self._recalls: Table[Address] = self.table("recalls", Address)
        self._effect: Effect | None = None  # A cache of the assigned effect.
        self._is_fresh = False  # The assignment arrived in this turn.
        self._status: Status = "pending"
        self._needs = ""

    def receive(self, turn: Turn, message: Message) -> None:
        intent = self._intent.get("")
        match message:
            case Assign():
                self._call_off(turn)
                self._assigned[""], self._is_fresh = message, True
            case Recall():
                self._call_off(turn)
                if message.reply_to is not None:
                    self._recalls[message.reply_to.token] = message.reply_to
            case Progress() if intent is not None and message.ticket == intent.ticket:
                self._announce(turn, intent, replace(intent.report, progress=message))
            case Survived() if intent is not None and message.ticket == intent.ticket:
                self._announce(turn, intent, replace(intent.report, survived=message))
            case Finished() if intent is not None and message.ticket == intent.ticket:
                self._stopping[""] = intent.ticket.idempotency_key
                self._conclude(turn, replace(intent.report, finished=message))
            case _:
                self.unexpected(turn, message)

    async def look_up(self, turn: Turn) -> None:
        """Placing the step needs the store, so all the work is done here and not in `advance`."""
        host, intent = turn.host, self._intent.get("")
        self._status, self._needs, self.wake_at = "running", "", None
        if intent is not None and not host.will_report(intent.ticket):
            self._conclude(turn, replace(intent.report, crashed=True))
        if self._stopping and host.is_running(self._stopping[""]):
            self.wake_at = turn.now + _RECHECK_SECONDS
            return
        self._stopping.clear()
        while self._recalls:
            turn.reply(self._recalls.popitem()[1])
        if self._assigned and not self._intent:
            await self._place(turn, self._assigned[""])

    def advance(self, turn: Turn) -> None:
        intent = self._intent.get("")
        if intent is not None and not intent.announced:
            due = (intent.report.began_at or 0) + _ANNOUNCE_SECONDS
            if turn.now >= due:
                self._announce(turn, intent, intent.report)
            else:
                self.wake_at = due
        self.busy = bool(self._intent or self._stopping)
        self._is_fresh = False

    def describe(self) -> Head | None:
        if not self._assigned:
            return self.make_head("running", name="stopping") if self._stopping else None
        effect = self._assigned_effect()
        waits = [Wait("worker", effect.name, detail=self._stranded.get("", ""))]
        head = self.make_head(self._status, () if self.busy else waits, name=effect.name)
        # With no steps it would count as a new start, and queue behind its group's whole backlog.
        return replace(
            head, steps=1, priority=effect.priority, group=effect.group, needs=self._needs
        )

    async def _place(self, turn: Turn, assign: Assign) -> None:
        """Start the attempt here, hand the step back to its run, or leave it to another worker."""
        host, effect = turn.host, self._assigned_effect()
        options = host.options(effect.name)
        self._status, self._needs, self.wake_at = "pending", effect.name, turn.now
        # Whether any worker offers the handler is asked only if none takes the step for a while.
        if host.stopping or not host.drives or (options is None and self._is_fresh):
            return
        if options is None:
            self._leave(turn, await placement.for_handler(turn, effect.name))
        elif misfit := await _misfit(host, assign, effect):
            self._refused[host.worker] = misfit
            self._leave(turn, await placement.for_misfit(turn, effect.name, misfit, self._refused))
            self._status = "waiting"
        elif self._stranded or not _is_cleared(host, assign, options):
            self._conclude(turn, Report(effect.ticket, options.terms))
        else:
            await self._start(turn, assign, options.applied_to(effect), options)

    async def _start(
        self, turn: Turn, assign: Assign, effect: Effect, options: CallOptions
    ) -> None:
        host = turn.host
        interface = "" if assign.manifest is None else await host.deploys.keep(assign.manifest)
        if host.is_running(effect.ticket.idempotency_key) or not host.admit(effect):
            self.wake_at = turn.now if self._is_fresh else turn.now + _NO_ROOM_SECONDS
            return
        report = Report(effect.ticket, options.terms, turn.now, interface, options.retry)
        self._intent[""] = _Intent(effect.ticket, report)
        turn.effects.append(effect)
        for permit in assign.rate_permits:
            turn.ask(permit.key, Use(permit.token))
        # If this worker dies, any other may take the instance and tell the run of the crash.
        self._status, self._needs, self.wake_at = "running", "", None

    def _leave(self, turn: Turn, place: placement.Placement) -> None:
        self._needs, self.wake_at = place.needs, place.wake_at
        if not place.obstacle:
            return
        self._status = "waiting"
        if place.obstacle != self._stranded.get(""):
            self._stranded[""] = place.obstacle
            report = Report(self._assigned_effect().ticket, obstacle=place.obstacle)
            turn.send(self._assigned[""].run, report)

    def _announce(self, turn: Turn, intent: _Intent, report: Report) -> None:
        turn.send(self._assigned[""].run, report)
        if not intent.announced:
            self._intent[""] = replace(intent, announced=True)

    def _conclude(self, turn: Turn, report: Report) -> None:
        turn.send(self._assigned[""].run, report)
        self._forget()

    def _call_off(self, turn: Turn) -> None:
        intent = self._intent.get("")
        if intent is not None:
            turn.cancels.append(intent.ticket)
            self._stopping[""] = intent.ticket.idempotency_key
        self._forget()

    def _forget(self) -> None:
        for table in (self._assigned, self._intent, self._stranded, self._refused):
            table.clear()
        self._effect = None

    def _assigned_effect(self) -> Effect:
        if self._effect is None:
            self._effect = _decode_effect(self._assigned[""].effect)
        return self._effect


def _is_cleared(host: Host, assign: Assign, options: CallOptions) -> bool:
    """Whether the run has done all that this worker's handler asks for before an attempt."""
    if options.machine is not None or (options.quota is not None and assign.terms.quota is None):
        return False
    if not options.at_most_once:
        return True
    # The store that a backup was made of may have gone on and run the step: see `run/restores.py`.
    return assign.terms.at_most_once and assign.restores >= host.restores.times


async def _misfit(host: Host, assign: Assign, effect: Effect) -> str | None:
    """Why the step needs a worker with another version of the app, if it does."""
    if assign.interfaces is None:
        return None
    comparison = await host.deploys.compare(assign.interfaces)
    if unmet := next(filter(None, map(comparison.misfit, assign.needs)), None):
        return unmet
    if "#" not in effect.name:
        name = offer_name("capabilities", effect.name)
        return oversize(len(effect.args), host) or comparison.misfit(name, effect.args)
    machine = effect.name.rpartition("#")[0]
    if not machine:  # It is a hosted operation, whose arguments are the same in every app.
        return None
    call = msgspec.json.decode(effect.args, type=PhaseCall)
    is_built_in = machine.startswith(builtin_handler(""))
    if not is_built_in and (too_large := oversize(len(call.state), host)):
        return too_large
    if call.from_params:
        return comparison.misfit(offer_name("capabilities", machine), bytes(call.state))
    return host.deploys.state_misfit(effect.name, bytes(call.state))
