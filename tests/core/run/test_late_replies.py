"""A reply that comes after its step has stopped waiting for it."""

import asyncio
from types import SimpleNamespace

from ripresa.core.kinds import load_instance
from ripresa.core.run import replay
from ripresa.core.turn import Turn
from ripresa.protocol import journal
from ripresa.protocol.errors import Failure
from ripresa.protocol.limits import DEFAULT_LIMITS
from ripresa.protocol.messages import Reply


def log_of(records):
    return [journal.Entry(journal.JOURNAL_FORMAT, 1.0, records)]


def test_a_permit_that_a_halted_run_gave_up_is_not_the_result_of_its_call():
    asking = [
        journal.Started("source", "flow", "{}", "durable", "seed"),
        journal.Requested(0, "key", "call", "scarce", b"", '{"name":"scarce"}', "main.py:2"),
        journal.Blocked(0, "queue/capability/scarce", "holder"),
    ]
    state, _ = replay.load("r", log_of(asking))
    grant = Reply(state.address(state.pending[0]).token)
    halting = [journal.Halted(Failure("Error", "CrashLoop", "")), journal.Released(0)]
    host = SimpleNamespace(
        drives=True, stopping=False, limits=DEFAULT_LIMITS, policies=(), fair_by=""
    )

    turn = Turn(2.0, host)
    asyncio.run(load_instance("run/r", log_of(asking + halting)).take(turn, [grant]))
    assert turn.records == []
