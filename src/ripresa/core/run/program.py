"""Moving a program on: catch up by replay, then exchange events for commands until it waits."""

from functools import partial

from ripresa.core.machine import Comparison, Host
from ripresa.core.run import births, calls, commands, gates, peers, requests, stopping, waits
from ripresa.core.run.ledger import Ledger
from ripresa.core.run.phases import Phases
from ripresa.core.run.replay import Guest, Replay, feed_some
from ripresa.core.run.state import RunState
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

    async def advance(self, ledger: Ledger) -> list[Record] | None:
        """Gives the first records of the next generation, if the program continues as new."""
        state = ledger.state
        if self._guest is None:
            self._guest, self._manifest = await guest_for(state, ledger.turn.host, state.source)
            self._comparison = await ledger.turn.host.deploys.compare(state.interfaces)
        ledger.comparison = self._comparison
        if self._replay is not None:
            await self._catch_up(ledger, self._guest, self._replay)
        if self._misfit is not None:
            ledger.halt(self._misfit)
            return None

        for _ in range(_ROUNDS):
            if "" in state.ready and not ledger.stopped and (new := await _launch(ledger)):
                return new
            if ledger.stopped or not _has_events(ledger):
                break
            said = await feed_some(self._guest, state.events, quiet=False)
            if isinstance(said, Failure):
                ledger.end("failed", error=said)
            else:
                commands.obey(ledger, self._manifest, said)
        else:
            return None

        if state.pending and not ledger.stopped:
            calls.dispatch(ledger, self._guest if isinstance(self._guest, Phases) else None)
        elif not ledger.stopped:
            ledger.fail("Deadlock", "the program waits, but for no operation, so it cannot go on")
        return None

    async def _catch_up(self, ledger: Ledger, guest: Guest, replay: Replay) -> None:
        self._replay = None
        fresh = await replay.run(guest)
        if isinstance(fresh, Failure):
            self._misfit = fresh
            return
        if ledger.state.repaired:
            ledger.record(Replayed())
        commands.obey(ledger, self._manifest, fresh)


def _has_events(ledger: Ledger) -> bool:
    """Whether there is something to tell the program. Whatever is next waits for earlier news."""
    state = ledger.state
    if state.events:
        return True
    if state.cancelling and state.cleanup is None:
        ledger.record(CancelDelivered(ledger.turn.now + ledger.turn.host.limits.cleanup_seconds))
        return True
    waits.fire_timers(ledger)
    if not state.events:
        waits.deliver_one(ledger)
    return bool(state.events)


async def _launch(ledger: Ledger) -> list[Record] | None:
    """Start the ready steps that need no worker's room."""
    state = ledger.state
    if state.cancelling and state.cleanup is None:
        return None  # the program is about to abandon them
    for step in state.ready.pop(""):
        if step.request.step not in state.pending or stopping.holds_back(ledger, step):
            continue
        operation = requests.operation_of(step, Operation)
        if not isinstance(operation, ContinueAsNew):
            peers.launch(ledger, step, operation)
        elif state.cancelling:
            ledger.end("cancelled")
        elif not gates.waits_for_tree(ledger, step):
            try:
                return await births.next_generation(ledger, operation)
            except Refused as error:
                ledger.refuse(step, type(error).__name__, str(error))
    return None
