"""A run can fail while it waits for a place, since a refusal of its budget may come late."""

from ripresa.core.run.state import Lifecycle, RunState
from ripresa.core.run.voided import without_void
from ripresa.protocol import journal
from ripresa.protocol.errors import Failure


def test_a_run_that_failed_in_a_queue_is_in_none_when_it_is_retried():
    records = [
        journal.Started("source", "flow", "{}", "durable", "seed"),
        journal.Queued("queue/workflow/flow"),
        journal.Ended("failed", "null", Failure("Error", "BudgetExceeded", "it is used up")),
        journal.Rewound(()),
    ]
    state = RunState.fold("r", without_void([(0.0, record) for record in records]))
    assert (state.lifecycle, state.queues) == (Lifecycle.ACTIVE, [])
