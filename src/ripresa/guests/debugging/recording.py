"""A stored run, read out of its store, and its replay under a debugger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ripresa.core.run import replay
from ripresa.core.run.state import RunState
from ripresa.guests.debugging.pool import DebugPool
from ripresa.guests.errors import Evicted, Exhausted
from ripresa.guests.wire import Debug, ends_run
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Command, Feed, Reaction
from ripresa.protocol.journal import Entry
from ripresa.protocol.limits import Limits


@dataclass(frozen=True)
class Recording:
    """All that a replay needs. It has no store and no handlers, so a replay has no effects."""

    id: str
    log: list[Entry]
    artifact: Artifact
    limits: Limits
    file: Path | None  # This is where its program's file would be now, if the run says.

    def load(self) -> tuple[RunState, replay.Replay]:
        loaded = replay.load(self.id, self.log)
        assert loaded is not None
        return loaded

    def count_events(self) -> int:
        state, seen = self.load()
        return seen.remaining + len(state.events)

    async def play(self, guest: replay.Guest) -> list[Command] | Failure:
        """Feed every event. Give the last commands, or the reason why the code cannot go on."""
        state, seen = self.load()
        outcome = await seen.run(guest)
        # These events were recorded while no worker drove the run.
        while state.events and not isinstance(outcome, Failure) and not ends_run(outcome):
            outcome = await replay.feed_some(guest, state.events, quiet=True)
        if isinstance(outcome, Failure):
            return replay.explained(outcome, state, self.artifact.versions)
        return outcome

    async def play_confined(self, debug: Debug, **options: Any) -> list[Command] | Failure | None:
        """Replay under pdb, in a guest. The result is None if the person quits."""
        pool = DebugPool(self.limits, replay=debug, **options)
        conversation = pool.open(self.artifact)

        async def guest(feed: Feed) -> Reaction | Failure:
            try:
                return await conversation.send(feed)
            except Exhausted as exhausted:
                return exhausted.failure

        try:
            return await self.play(guest)
        except Evicted:
            return None
        finally:
            await pool.close()
