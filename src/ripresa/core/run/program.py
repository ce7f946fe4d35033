"""Moving a program on: catch up by replay, then exchange events for commands until it waits."""

from functools import partial

from ripresa.core.run import (
    calls,
    commands,
    generations,
    misfits,
    peers,
    prerequisites,
    requests,
    stopping,
    waits,
)
from ripresa.core.run.context import TurnContext
from ripresa.core.run.phases import Phases
from ripresa.core.run.replay import Guest, Replay, feed_some
from ripresa.core.run.state import RunState
from ripresa.core.turn import Comparison, Host
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.journal import CancelDelivered, Record, Replayed
from ripresa.protocol.operations import ContinueAsNew, Operation

# Exchanges with the guest in one turn, so that a program whose steps all end at once still commits.
_ROUNDS = 64


async def guest_for(state: RunState, host: Host, source: str) -> tuple[Guest, Manifest]:
    """A guest that has yet to begin."""
    if state.started.first_phase:
        return Phases(state.started), Manifest()
    artifact = await host.artifact(source)
    # A program that reads the real clock cannot replay, so no neighbour may evict it.
    isolated = state.is_untrusted(host.policies) or (
        state.transient and bool(artifact.errors("durable"))
    )
    # A process speaks for all its runs, so none of them may have more rights than another.
    own = [policy for policy in state.started.policies if policy not in host.policies]
    tenant = repr(own) if own else ""
    return partial(host.feed, artifact, tenant=tenant, isolated=isolated), artifact.manifest


class Program:
    """One generation's program. Its guest is started only when there is something to tell it."""

    def __init__(self, replay: Replay | None) -> None:
        self._replay = replay
        self._misfit: Failure | None = None  # why the replay failed; the guest is then of no use
        self._guest: Guest | None = None
        self._manifest = Manifest()
        self._comparison: Comparison | None = None
        self._interface = ""

    async def advance(self, context: TurnContext) -> list[Record] | None:
        """Gives the first records of the next generation, if the program continues as new."""
        state = context.state
        if self._guest is None:
            self._guest, self._manifest = await guest_for(state, context.turn.host, state.source)
            self._comparison = await context.turn.host.deploys.compare(state.interfaces)
            self._interface = await misfits.new_interface(context, self._manifest)
        context.comparison, context.interface = self._comparison, self._interface
        if self._replay is not None:
            await self._catch_up(context, self._guest, self._replay)
        if self._misfit is not None:
            context.halt(self._misfit)
            return None

        for _ in range(_ROUNDS):
            if "" in state.ready and not context.stopped and (new := await _launch(context)):
                return new
            if context.stopped or not _has_events(context):
                break
            said = await feed_some(self._guest, state.events, quiet=False)
            if isinstance(said, Failure):
                context.end("failed", error=said)
            else:
                commands.obey(context, self._manifest, said)
        else:
            return None

        if state.pending and not context.stopped:
            calls.dispatch(context, self._guest if isinstance(self._guest, Phases) else None)
        elif not context.stopped:
            context.fail("Deadlock", "the program waits, but for no operation, so it cannot go on")
        return None

    async def _catch_up(self, context: TurnContext, guest: Guest, replay: Replay) -> None:
        self._replay = None
        fresh = await replay.run(guest)
        if isinstance(fresh, Failure):
            self._misfit = fresh
            return
        if context.state.repaired:
            context.record(Replayed())
        commands.obey(context, self._manifest, fresh)


def _has_events(context: TurnContext) -> bool:
    """Whether there is something to tell the program. Whatever is next waits for earlier news."""
    state = context.state
    if state.events:
        return True
    if state.cancelling and state.cleanup is None:
        context.record(CancelDelivered(context.turn.now + context.turn.host.limits.cleanup_seconds))
        return True
    waits.fire_timers(context)
    if not state.events:
        waits.deliver_one(context)
    return bool(state.events)


async def _launch(context: TurnContext) -> list[Record] | None:
    """Start the ready steps that need no worker's room."""
    state = context.state
    if state.cancelling and state.cleanup is None:
        return None  # the program is about to abandon them
    for step in state.ready.pop(""):
        if step.request.step not in state.pending or stopping.holds_back(context, step):
            continue
        operation = requests.operation_of(step, Operation)
        if not isinstance(operation, ContinueAsNew):
            peers.launch(context, step, operation)
        elif state.cancelling:
            context.end("cancelled")
        elif not prerequisites.waits_for_tree(context, step):
            try:
                return await generations.next_generation(context, operation)
            except Refused as error:
                context.refuse(step, type(error).__name__, str(error))
    return None
