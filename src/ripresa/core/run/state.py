"""A run's state, as a fold over its journal. Live turns and recovery share one `apply`."""

from collections import deque
from collections.abc import Iterable

from ripresa.core.attempts import CRASHES_BEFORE_ALONE, derive
from ripresa.core.run.mailbox import Mailbox
from ripresa.core.run.step import PendingStep, Timers
from ripresa.core.run.stragglers import Stragglers
from ripresa.protocol import journal
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Begin, Cancel, Completion, Event
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Ended, Record, Requested, Signalled, Started
from ripresa.protocol.messages import Address, Ticket
from ripresa.protocol.policy import Policy
from ripresa.protocol.values import byte_size

APPROVAL = "approval"
# Steps that only wait. Every other kind acts, and so has to be launched.
WAITS = frozenset({"sleep", "wait_signal", "wait_request", "wait_approval"})
_TAKE_MAIL = ("wait_signal", "wait_request")
# Their results were held to `value_bytes` as they are. Other steps put a wrapping around theirs.
_GIVE_VALUES = frozenset({"call", "call_entity", "spawn", "join"})
# Keys of the steps by which a machine runs its own phases, which policy does not govern.
HOUSEKEEPING = "#"

# Roughly what a record costs in the store, apart from the text that it carries.
_RECORD_BYTES = 32
_REMEMBERED_CHILDREN = 10_000


def incarnation_of(seed: str) -> str:
    return derive(seed, "birth")


class RunState:
    def __init__(self, run_id: str, started: Started, at: float) -> None:
        carried, lineage = started.carried, started.lineage
        self.run_id = run_id
        self.key = key_of("run", run_id)
        self.started = started
        self.source = started.source
        self.interfaces = started.interfaces
        self.transient = started.profile == "transient"
        self.at = at
        self.created_at = carried.created_at if carried else at
        self.generation = carried.generation if carried else 0
        self.requested = 0
        self.journal_bytes = byte_size(started.params)
        # The size of the largest value that the program is given, and so may hand on.
        self.largest = 0 if started.first_phase else self.journal_bytes
        self.log_bytes = 0
        self.spent = dict(carried.spent) if carried else {}  # until a tree keeps the count
        self.tree = lineage.tree if lineage else ""

        self.pending: dict[int, PendingStep] = {}
        self.by_key: dict[str, PendingStep] = {}
        self.by_child: dict[str, PendingStep] = {}  # by the incarnation of an attached child
        self.running: dict[int, PendingStep] = {}
        # Steps that could start now: calls by handler, and all others under "". One that has
        # ended meanwhile is skipped, not removed.
        self.ready: dict[str, deque[PendingStep]] = {}
        # Steps that this driver's app does not fit, with the reason. This is not stored, so
        # whichever driver loads the run next finds them ready, and judges for itself.
        self.misfits: dict[int, str] = {}
        self.outside: dict[int, PendingStep] = {}  # waiting for a signal, a request or an approval
        self.locks: dict[str, PendingStep] = {}
        self.timers = Timers(self.pending)
        self.stragglers = Stragglers()

        self.mailbox = Mailbox(carried)
        self.watchers: dict[Address, None] = {}
        self.children: list[str] = []
        self.cancelled_children: list[journal.Launched] = []  # with this run; a force follows them
        self.queues: list[str] = []
        self.queued = False

        self.events: deque[Event] = deque(
            [Begin(run_id, started.params, started.seed, at, self.transient)]
        )
        self.backlog = 0
        self.repaired = False  # and not replayed since
        self.retried = False  # after it failed, and not replayed since
        self.custom_status = "null"
        self.phase = ""
        self.cancelling = False
        self.cleanup: tuple[float, int] | None = None  # its deadline, and the steps before it
        self.halted: Failure | None = None
        self.ending: journal.Ending | None = None
        self.ended: Ended | None = None

    @classmethod
    def fold(cls, run_id: str, records: Iterable[tuple[float, Record]]) -> "RunState | None":
        state = None
        for at, record in records:
            if type(record) is Started:
                state = cls(run_id, record, at)
            elif state is not None:
                state.apply(record, at)
        if state is not None:
            state._requeue()
        return state

    @property
    def incarnation(self) -> str:
        """Tells this run, in all its generations, from any other that has had its id."""
        carried = self.started.carried
        return carried.incarnation if carried else incarnation_of(self.started.seed)

    @property
    def family(self) -> str:
        """The key of its tree, whether or not that exists yet."""
        return self.tree or key_of("tree", self.incarnation)

    @property
    def is_over(self) -> bool:
        """Whether its program has ended, even if the run has yet to."""
        return self.ended is not None or self.ending is not None

    def is_cleanup(self, request: Requested) -> bool:
        return self.cleanup is not None and request.step >= self.cleanup[1]

    def is_untrusted(self, today: Iterable[Policy]) -> bool:
        return any(policy.untrusted for policy in (*self.started.policies, *today))

    def idempotency_key(self, step: PendingStep) -> str:
        """From the step's identity, so it is the same when a failed run is retried."""
        if not step.identity:
            request = step.request
            step.identity = derive(self.started.seed, f"{request.key} {request.digest.hex()}")
        return step.identity

    def ticket(self, step: PendingStep) -> Ticket:
        return Ticket(step.request.step, step.attempt, self.idempotency_key(step))

    def address(self, step: PendingStep) -> Address:
        """For the reply to the step's latest message, and to no earlier one."""
        return Address(self.key, f"{step.request.step}:{step.asks}:{self.idempotency_key(step)}")

    def addressee(self, token: str) -> PendingStep | None:
        number = token.partition(":")[0]
        step = self.pending.get(int(number)) if number.isdecimal() else None
        # A permit may be granted after the step has stopped waiting for it.
        if step is None or not (step.prerequisite or step.launch):
            return None
        return step if self.address(step).token == token else None

    def is_housekeeping(self, key: str) -> bool:
        return bool(self.started.first_phase) and key.startswith(HOUSEKEEPING)

    def apply(self, record: Record, at: float) -> None:
        self.at = at
        self.journal_bytes += _RECORD_BYTES
        if type(record) is Requested:  # the common records, for which a `match` is too slow
            self._request(record)
        elif type(record) is journal.Attempted:
            step = self.running[record.step] = self.pending[record.step]
            step.attempt, step.at_most_once = record.attempt, record.at_most_once
            step.due = None
        elif type(record) is journal.Settled:
            step = self._drop(record.step)
            size = byte_size(record.value)
            self.journal_bytes += size + _size(record.error)
            if size > self.largest and step.request.op in _GIVE_VALUES:
                self._note_size(size)
            if step.asker is None:
                self.events.append(Completion(step.request.key, at, record.value, record.error))
            if step.request.op == "lock" and record.error is None:
                self.locks[step.request.key] = step
        elif type(record) is journal.Backlog:
            self.backlog = record.events
        elif type(record) is Ended:
            self.ended, self.ending, self.backlog = record, None, 0
            if self.stragglers.work and not self.stragglers.withheld:  # nothing can wait for them
                self.stragglers = Stragglers()
            self.locks.clear()
            for number in list(self.pending):
                self._drop(number)
        elif type(record) is journal.Noted:
            self._note(record)
        else:
            self._apply_to_step(record)
            self._apply_to_run(record, at)

    def _apply_to_step(self, record: Record) -> None:
        match record:
            case journal.Blocked():
                step = self.pending[record.step]
                step.prerequisite, step.asks, step.due = (
                    record.prerequisite,
                    step.asks + 1,
                    step.request.due,
                )
                if record.holder:
                    step.holds += (record,)
                if record.prerequisite == APPROVAL:
                    self.outside[record.step] = step
            case journal.Delegated():
                self.pending[record.step].asker = record.asker
                if owner := self.pending.get(record.owner):
                    owner.delegate = self.pending[record.step]
                    owner.delegate.owner = owner.request
            case journal.Unblocked():
                step = self.pending[record.step]
                step.passed, step.prerequisite = (*step.passed, step.prerequisite or ""), None
                self.outside.pop(record.step, None)
            case journal.Launched():
                step = self.pending[record.step]
                step.launch, step.asks, step.holds = record, step.asks + 1, ()
                if record.incarnation:
                    self.by_child[record.incarnation] = step
                if step.request.op == "spawn" and len(self.children) < _REMEMBERED_CHILDREN:
                    self.children.append(record.peer)
            case journal.Abandoned():
                launch = self._drop(record.step).launch
                if self.cancelling and launch is not None and launch.incarnation:
                    self.cancelled_children.append(launch)
            case journal.Retrying():
                step = self._reset(record.step)
                step.error = record.error
                self.journal_bytes += _size(record.error)
                self.timers.set(step, record.due)
                if record.charges:
                    self._charge(step, record.charges)
            case journal.Crashed():
                self._reset(record.step).crashes += 1
            case journal.Withdrawn():
                step = self._reset(record.step)
                step.attempt, step.withdrawn = step.attempt - 1, True
            case journal.Released():
                self._reset(record.step)
            case journal.Progressed():
                self.journal_bytes += byte_size(record.value)
            case journal.Unlocked():
                del self.locks[record.key]
            case journal.Taken():
                self.mailbox.take(self.pending[record.step].request)

    def _apply_to_run(self, record: Record, at: float) -> None:
        match record:
            case Signalled():
                self.mailbox.add(record, at)
                self.journal_bytes += byte_size(record.payload)
                self._note_size(byte_size(record.payload))
            case journal.AskedAgain():
                self.mailbox.requests[record.request].askers.append(record.asker)
            case journal.Replied():
                self.mailbox.answer(record.request, record.value)
                self.journal_bytes += byte_size(record.value or "")
            case journal.Watched():
                self.watchers[record.watcher] = None
            case journal.Unwatched():
                del self.watchers[record.watcher]
            case journal.JoinedTree():
                self.tree = key_of("tree", self.incarnation)
            case journal.Queued():
                self.queues = [record.queue] if record.afresh else [*self.queues, record.queue]
                self.queued = True
            case journal.Admitted():
                self.queued = False
            case journal.CancelRequested():
                self.cancelling, self.halted = True, None
            case journal.CancelDelivered():
                self.cleanup = (record.deadline, self.requested)
                self.events.append(Cancel(at))
            case journal.Stopping():
                self.stragglers.add(record)
            case journal.Withheld():
                self.stragglers.withheld[record.group].append(record)
            case journal.Stopped():
                self.stragglers.remove(record.token)
                for step in self.stragglers.held_back:
                    self.enqueue(step)
                self.stragglers.held_back.clear()
                if self.cleanup is not None and record.cleanup_deadline is not None:
                    self.cleanup = (record.cleanup_deadline, self.cleanup[1])
            case journal.Ending():
                self.ending = record
            case journal.Halted():
                self.halted = record.error
            case journal.Resumed():
                self.halted, self.repaired = None, True
                for step in self.pending.values():
                    step.crashes = min(step.crashes, CRASHES_BEFORE_ALONE)
            case journal.Rewound():
                # Its end had answered, or let go of, all of these.
                self.watchers, self.queues, self.backlog, self.repaired = {}, [], 0, True
                self.retried = True
                self.mailbox.forget_requests()
                self.stragglers = Stragglers()
                self.requested = max([self.requested, *(step + 1 for step in record.steps)])
            case journal.Upgraded():
                self.source, self.repaired = record.source, True
                self.interfaces = record.interfaces
                self.requested = max([self.requested, *(step + 1 for step in record.steps)])
            case journal.Served():
                self.interfaces = tuple(sorted({*self.interfaces, record.interface}))
            case journal.Replayed():
                self.repaired = self.retried = False

    def enqueue(self, step: PendingStep) -> None:
        lane = step.handler
        queue = self.ready.get(lane)
        if queue is None:
            queue = self.ready[lane] = deque()
        queue.append(step)

    def _request(self, record: Requested) -> None:
        step = self.pending[record.step] = self.by_key[record.key] = PendingStep(record)
        self.requested = record.step + 1
        self.journal_bytes += byte_size(record.key) + byte_size(record.input)
        if record.due is not None:
            self.timers.set(step, record.due)
        if record.op in WAITS and record.op != "sleep":
            self.outside[record.step] = step
        if record.op in _TAKE_MAIL:
            self.mailbox.open_wait(record)
        elif record.op == "continue_as_new":
            self.mailbox.holds += 1
        if record.charges:
            self._charge(step, record.charges)

    def _charge(self, step: PendingStep, charges: tuple[str, ...]) -> None:
        if self.tree:
            step.charges = charges
            step.passed = tuple(
                prerequisite for prerequisite in step.passed if prerequisite != self.tree
            )
        else:
            for allowance in charges:
                self.spent[allowance] = self.spent.get(allowance, 0) + 1

    def _requeue(self) -> None:
        for number, step in self.pending.items():
            under_way = step.prerequisite or step.launch or number in self.running
            backing_off = step.due is not None and step.due != step.request.due
            if not (under_way or backing_off or step.request.op in WAITS):
                self.enqueue(step)

    def _reset(self, number: int) -> PendingStep:
        """Between attempts a call holds no permit."""
        step = self.pending[number]
        self.running.pop(number, None)
        given_up = [held.prerequisite for held in step.holds]
        step.passed = tuple(
            prerequisite for prerequisite in step.passed if prerequisite not in given_up
        )
        step.prerequisite, step.holds = None, ()
        return step

    def _drop(self, number: int) -> PendingStep:
        step = self.pending.pop(number)
        request = step.request
        del self.by_key[request.key]
        self.running.pop(number, None)
        self.outside.pop(number, None)
        self.misfits.pop(number, None)
        if step.launch is not None:
            self.by_child.pop(step.launch.incarnation, None)
        if request.op in _TAKE_MAIL:
            self.mailbox.close_wait(request)
        elif request.op == "continue_as_new":
            self.mailbox.holds -= 1
        return step

    def _note_size(self, size: int) -> None:
        if not self.started.first_phase:  # a machine is judged by its state
            self.largest = max(self.largest, size)

    def _note(self, note: journal.Noted) -> None:
        self.journal_bytes += byte_size(note.text)
        if note.op == "log":
            self.log_bytes += byte_size(note.text) + _RECORD_BYTES
        elif note.op == "phase":
            self.phase = note.text
        else:
            self.custom_status = note.text


def _size(error: Failure | None) -> int:
    return 0 if error is None else byte_size(error.message) + byte_size(error.data)
