"""Finding another worker for an entity or a remote step that this worker cannot run.

The store does most of it: an instance whose head `needs` a handler is claimed only by a worker that
offers that handler. A name cannot say whether a worker's version of the handler fits, though. So a
worker that has the name and does not fit passes the instance to one particular peer, and so on
until one fits or all have refused. The instance then rests until a new worker looks at it, which
`runtime/fleet.py` sees to.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ripresa.core.turn import REOFFER_SECONDS, Host, Peer, Turn
from ripresa.protocol.instances import NO_WORKER, key_of


class Placement(NamedTuple):
    needs: str  # For the instance's head.
    wake_at: float | None
    obstacle: str  # Why no live worker can take the instance. It is empty if one may.


async def peers_offering(host: Host, handler: str, refused: Collection[str] = ()) -> list[Peer]:
    """The other live workers that offer a handler, without those whose ids are in `refused`."""

    def suitable(peers: Sequence[Peer]) -> list[Peer]:
        return [peer for peer in peers if handler in peer.handlers and peer.id not in refused]

    # A worker may have started a moment ago, so the store is asked before the answer is "none".
    return suitable(await host.peers()) or suitable(await host.peers(fresh=True))


async def for_handler(turn: Turn, handler: str) -> Placement:
    """Where an instance goes from a worker that lacks its handler."""
    obstacle = "" if await peers_offering(turn.host, handler) else NO_WORKER
    return Placement(handler, turn.now, obstacle)


async def for_misfit(turn: Turn, handler: str, misfit: str, refused: Collection[str]) -> Placement:
    """Where an instance goes from a worker whose version of the handler does not fit."""
    if peers := await peers_offering(turn.host, handler, refused):
        return Placement(key_of("worker", peers[0].id), turn.now, "")
    # The timer is only for a worker that fits, and is not listed or was too busy to look.
    return Placement(handler, turn.now + REOFFER_SECONDS, misfit)
