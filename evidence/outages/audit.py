"""Holds what the witness saw against what the store has in the end."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evidence.crashes.witness import Failed, Witness
from evidence.outages.events import Acknowledged, Entered, Leftover, Step, Stored


def violations(witness: Witness, has_partial_nodes: bool) -> Iterator[str]:
    runs = {each.run: each for each in witness.saw(Stored)}
    entered = Counter(name for each in witness.saw(Entered) for name in each.names)
    steps = witness.saw(Step)
    yield from _losses(witness.saw(Acknowledged), runs, entered)
    yield from _repeats(steps)
    yield from _misfits(steps, runs, entered)
    if has_partial_nodes and not any(run.remote_attempts for run in runs.values()):
        yield "no step was remote: the workers had different offers"
    for leftover in witness.saw(Leftover):
        yield f"a remote step outlived its run: {leftover.key}"
    yield from failures(witness)


def failures(witness: Witness) -> Iterator[str]:
    for failed in witness.saw(Failed):
        yield f"a client failed: {failed.error}: {failed.message}"


def _losses(
    acknowledged: Sequence[Acknowledged], runs: dict[str, Stored], entered: Counter[str]
) -> Iterator[str]:
    for each in acknowledged:
        run = runs.get(each.run)
        result = run.result if run and run.result else {}
        is_kept = {
            "start": run is not None,
            "signal": result.get("item") == f"item of {each.run}",
            "operation": f"for {each.run}" in entered,
            "result": result == each.value,
        }
        if not is_kept[each.input]:
            yield f"an acknowledged {each.input} was lost: {each.run}"


def _repeats(steps: Sequence[Step]) -> Iterator[str]:
    """From outside alone: a step's result was recorded by the time the next one began.

    A worker that wakes from a pause may still begin an attempt that has been given up for cut.
    """
    latest: dict[tuple[str, int], Step] = {}
    for step in steps:
        before = latest.setdefault((step.run, step.number), step)
        if before.idempotency_key != step.idempotency_key:
            yield f"an idempotency key changed: step {step.number} of {step.run}"
        if before is not step and step.attempt >= before.attempt:
            latest[step.run, step.number] = step
            if (step.run, step.number + 1) in latest:
                yield f"a recorded step ran again: step {step.number} of {step.run}"
    for (run, number, _), times in Counter((s.run, s.number, s.attempt) for s in steps).items():
        if times > 1:
            yield f"one attempt ran twice: step {number} of {run}"


def _misfits(
    steps: Sequence[Step], runs: dict[str, Stored], entered: Counter[str]
) -> Iterator[str]:
    """Each step gives the number of its attempt, so a result names those that counted."""
    began = {(step.run, step.number, step.attempt) for step in steps}
    for run, number, attempt in sorted(began):
        outcomes = runs[run].outcomes if run in runs else []
        if number >= len(outcomes) or attempt > len(outcomes[number]):
            yield f"an attempt is in no journal: step {number} of {run}"
    for id, run in runs.items():
        if run.status != "completed":
            yield f"a run did not complete: {id} is {run.status}"
            continue
        if f"by {id}" not in entered:
            yield f"a run's operation was lost: {id}"
        for number, attempt in enumerate(run.result["attempts"]):
            # An intent that went stale in an outage is withdrawn, which spends no attempt.
            spent = [outcome for outcome in run.outcomes[number] if outcome != "withdrawn"]
            if (id, number, attempt) not in began or attempt != len(spent):
                yield f"a result is not that of the last attempt: step {number} of {id}"
    for name, times in entered.items():
        if times > 1:
            yield f"an operation was applied twice: {name}"
