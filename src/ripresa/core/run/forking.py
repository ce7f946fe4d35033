"""Forking a run: the part of its journal that a new run begins with, or why there can be none.

The fork's journal is a `Started` of its own, the copied records at their first times, and `Forked`.
Every copied step has ended, so the fork holds nothing and owes nothing to any other instance.

A step is *earlier* if its key was first requested before that of the step to fork from. With
branches, an earlier step may still have been under way at that point. If it acts, the outcome that
it had later is copied, so that its effect is not repeated. If it only waits, it starts afresh,
since what ended the wait may have followed from a step that the fork takes again.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from ripresa.core.run import requests
from ripresa.core.run.state import RunState
from ripresa.core.run.step import WAITS
from ripresa.core.run.voided import Generation, generations_in, without_void
from ripresa.protocol import journal
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import name_of
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry, Record, Requested, Started
from ripresa.protocol.operations import Agent, JoinRun, ReplaceSession, Spawn
from ripresa.protocol.policy import Budget
from ripresa.util.spelling import closest

_ONLY_WAIT = WAITS | {"join", "lock"}
# The other records of a step tell of permits and workers, which are the original's affair.
_OF_STEPS = (
    Requested,
    journal.Delegated,
    journal.Launched,
    journal.Attempted,
    journal.Progressed,
    journal.Retrying,
    journal.Crashed,
    journal.Withdrawn,
    journal.Taken,
    journal.Answered,
    journal.Settled,
    journal.Abandoned,
)
_OF_THE_RUN = (journal.Noted, journal.Unlocked, journal.Replied)


class _Outcome(NamedTuple):
    request: Requested
    settled: journal.Settled


class Cut:
    """The latest generation of a run, cut before one of its steps."""

    def __init__(self, run_id: str, log: Sequence[Entry], step: int | str) -> None:
        """Raises `Refused` if the run cannot be forked there, whatever the program."""
        self._run_id = run_id
        *earlier, generation = generations_in(log)
        if not generation:
            raise NotFound(f"there is no run {run_id}")
        began_at, started = generation[0]
        assert isinstance(started, Started)
        self.started, self._began_at = started, began_at
        if not started.source:
            raise Refused(
                f"run {run_id} is a machine's, with no history to replay; fork its caller"
            )
        if started.profile == "transient":
            raise Refused(f"run {run_id} is transient, so it cannot be replayed; start a new run")
        self._requests = {r.step: r for _, r in generation if type(r) is Requested}
        self._callers = {
            r.step: r.machine_step for _, r in generation if type(r) is journal.Delegated
        }
        # A retry asks for a step again under a new number, at the same place in the program.
        self._first = {each.key: each for each in reversed(self._requests.values())}
        self.step = self._named(step)

        point = next(n for n, (_, r) in enumerate(generation) if r is self._first[self.step.key])
        later = {id(record) for _, record in generation[point:]}
        records = without_void(generation)
        self._before = [each for each in records if id(each[1]) not in later]
        self._after = records[len(self._before) :]
        self._taken: dict[int, journal.Signalled] = {}  # by the step that took it
        self.state = self._state_at_the_point(chain.from_iterable(map(without_void, earlier)))
        if self.state.cleanup is not None:
            raise self.refusal("it was cleaning up after a cancel; fork it from an earlier step")
        for lock in self.state.locks.values():
            raise self._too_late(lock.request, "holds a lock there")
        self._numbers = {old: new for new, old in enumerate(self._steps_to_copy())}
        for request, _ in chain(self._outcomes(Agent.op), self._outcomes(ReplaceSession.op)):
            if not request.input.startswith("{"):  # It could not be parsed, and never started.
                continue
            operation = requests.parse(request.op, request.input)
            if isinstance(operation, Agent | ReplaceSession) and operation.session is not None:
                raise self._too_late(request, "began a session, which stays with the original")

    def refusal(self, why: str) -> Refused:
        return Refused(f"run {self._run_id} cannot be forked from step {self.step.step}: {why}")

    def require_no_approval(self) -> None:
        """Refuse to copy a `wait_approval` that passed, since it may cover any later step.

        An approval that policy asks for covers one call, so the fork asks again for its own.
        """
        for request, settled in self._outcomes("wait_approval"):
            if settled.error is None:
                raise self.refusal(
                    f"the approval at step {request.step} was given to that run alone; fork from"
                    f" step {request.step} to ask again, or use keep_approvals (--keep-approvals)"
                )

    def unjoined_children(self) -> list[str]:
        """The detached children whose ids the fork's program has, but not their outcomes."""
        peers = {r.step: r.peer for _, r in self._copied() if type(r) is journal.Launched}
        detached = [
            peers[request.step]
            for request, settled in self._outcomes(Spawn.op)
            if settled.error is None
            and getattr(requests.parse(request.op, request.input), "detach", False)
        ]
        joined = {
            peers.get(request.step)
            for request, settled in self._outcomes(JoinRun.op)
            if settled.error is None or settled.error.kind != "TimeoutError"
        }
        return [name_of(peer) for peer in detached if peer not in joined]

    def spent(self, of_tree: Budget) -> Budget:
        """What the fork has used of its budget as it begins.

        A tree does not keep who spent what, or when. So if other runs had drawn on it by then, all
        that it has now counts, less the steps of the original that the fork takes again.
        """
        own = Counter(self.started.carried.spent if self.started.carried else {})
        for _, record in self._copied():
            if isinstance(record, Requested | journal.Retrying):
                own.update(record.charges)
        shared = Counter(of_tree if self.state.tree else {})
        for _, record in self._after:
            if type(record) is journal.Settled and record.step not in self._numbers:
                # A step that was refused may have been refused its charges, too.
                shared.subtract(self._requests[record.step].charges if not record.error else ())
        return dict(own | shared)

    def log(self, started: Started, spent: Budget, now: float) -> list[Entry]:
        """The journal that the fork begins with."""
        # With nothing to replay, the program need not be told an old time.
        records: Generation = [(self._began_at if self._numbers else now, started)]
        for at, record in self._copied():
            if type(record) is journal.Taken:
                records.append((at, self._taken[record.step]))
            records.append((at, self._adapted(record)))
        log = [
            Entry(JOURNAL_FORMAT, at, [record for _, record in group])
            for at, group in groupby(records, itemgetter(0))
        ]
        unread = self.state.mailbox.unread()
        last: list[Record] = [r for r in unread if type(r) is journal.Signalled and not r.asker]
        last.append(journal.Forked(self._run_id, self.started.seed, spent))
        # The program asks for the step before it is told of the outcomes that came later.
        late = [r.step for _, r in self._after if type(r) is journal.Settled]
        if unseen := sum(step in self._numbers and step not in self._callers for step in late):
            last.append(journal.Backlog(unseen))
        return [*log, Entry(JOURNAL_FORMAT, max(now, log[-1].at), last)]

    def _named(self, step: int | str) -> Requested:
        found = self._requests.get(step) if isinstance(step, int) else self._first.get(step)
        if found is None:
            hint = f"its steps are numbered from 0 to {len(self._requests) - 1:,}"
            if not self._requests:
                hint = "it has taken none since it started or continued as new"
            elif isinstance(step, str) and (close := closest(step, list(self._first)[:1000])):
                hint = f"did you mean {close!r}?"
            raise Refused(f"run {self._run_id} has no step {step!r:.200}; {hint}")
        if found.step in self._callers:
            raise Refused(
                f"step {found.step} of run {self._run_id} was taken for an agent or a machine,"
                f" which cannot be forked halfway; fork from step {self._callers[found.step]}"
            )
        return found

    def _too_late(self, request: Requested, problem: str) -> Refused:
        return self.refusal(f"step {request.step} ({request.key}) {problem}; fork from that step")

    def _state_at_the_point(self, earlier: Iterable[tuple[float, Record]]) -> RunState:
        state = RunState.fold(self._run_id, chain(earlier, self._before[:1]))
        assert state is not None
        for at, record in self._before[1:]:
            if type(record) is journal.Taken:
                self._taken[record.step] = state.mailbox.oldest(self._requests[record.step])
            state.apply(record, at)
        return state

    def _steps_to_copy(self) -> list[int]:
        point = self._first[self.step.key].step
        ended = {
            r.step for _, r in self._before if isinstance(r, journal.Settled | journal.Abandoned)
        }
        settled_later = {r.step for _, r in self._after if type(r) is journal.Settled}
        copied: dict[int, None] = {}
        for _, request in chain(self._before, self._after):
            if type(request) is not Requested:
                continue
            number = request.step
            if number in self._callers:
                if self._callers[number] not in copied:
                    continue
            elif self._first[request.key].step >= point:
                continue
            elif number not in ended:
                if request.op in _ONLY_WAIT:
                    continue
                if number not in settled_later:
                    raise self._too_late(request, "was under way there, and has no outcome to keep")
            copied[number] = None
        return list(copied)

    def _copied(self) -> Generation:
        """An earlier `Forked` always stays, since it says whose steps those before it were."""
        return [
            (at, record)
            for part, of_the_run in ((self._before, _OF_THE_RUN), (self._after, ()))
            for at, record in part
            if isinstance(record, (journal.Forked, *of_the_run))
            or (isinstance(record, _OF_STEPS) and record.step in self._numbers)
        ]

    def _outcomes(self, op: str) -> list[_Outcome]:
        """The copied steps of one operation that the program itself asked for, and that settled."""
        return [
            _Outcome(self._requests[record.step], record)
            for _, record in chain(self._before, self._after)
            if type(record) is journal.Settled and self._requests[record.step].op == op
            if record.step in self._numbers and record.step not in self._callers
        ]

    def _adapted(self, record: Record) -> Record:
        """The record as the fork has it. Readers count on steps being numbered without gaps."""
        if type(record) is journal.Forked:
            return replace(record, spent={})  # The fork's own record has the count.
        if not isinstance(record, _OF_STEPS):
            return record
        record = replace(record, step=self._numbers[record.step])
        if type(record) is Requested:
            # A step of release 0.1.0 that was retried keeps its old key through its first record.
            return replace(record, key_format=self._first[record.key].key_format)
        if type(record) is journal.Launched:
            # The child is attached to the original, and must not be deleted along with the fork.
            return replace(record, incarnation="")
        if type(record) is journal.Delegated:
            return replace(record, machine_step=self._numbers[record.machine_step])
        return record
