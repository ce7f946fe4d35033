"""Reading the journal of a run that was retried or upgraded.

A journal only grows, so a repair cannot delete the steps that it undoes. It appends a `Rewound` or
an `Upgraded` record that names them, and every reader skips their records from then on.
"""

from collections.abc import Iterator, Sequence

from ripresa.protocol.journal import Ended, Entry, Record, Rewound, Upgraded


def effective_records(log: Sequence[Entry]) -> Iterator[tuple[float, Record]]:
    """A log's records with their times, without those that a repair has made void."""
    kinds = (Rewound, Upgraded)
    repairs = [record for entry in log for record in entry.records if isinstance(record, kinds)]
    void_steps = {step for repair in repairs for step in repair.steps}
    # Each retry of a failed run also undoes the end that came before it.
    void_ends = sum(isinstance(repair, Rewound) for repair in repairs)
    for entry in log:
        for record in entry.records:
            if void_ends and isinstance(record, Ended):
                void_ends -= 1
            elif not void_steps or getattr(record, "step", None) not in void_steps:
                yield entry.at, record
