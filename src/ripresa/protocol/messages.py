"""What instances receive. A message sent in a turn is stored with that turn's commit."""

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ripresa.protocol.artifact import Manifest, Profile
from ripresa.protocol.checksums import sealed, unsealed
from ripresa.protocol.errors import Failure, StoreError
from ripresa.protocol.policy import Budget, Policy
from ripresa.protocol.run_options import DEFAULT_OPTIONS, RunOptions
from ripresa.protocol.values import Json


class Address(Struct, frozen=True, array_like=True, gc=False):
    """Where an answer goes: an instance or a worker, and a token that tells it to what."""

    key: str
    token: str


class InboxMessage(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A message that can wait in a store's inbox. Those of one sender arrive in order."""

    reply_to: Address | None = None
    within: str = ""  # from untrusted code: to a run of any other tree, it is as if never sent


class Reply(InboxMessage, frozen=True, tag="reply"):
    token: str
    value: Json = "null"
    error: Failure | None = None


class Visit(InboxMessage, frozen=True, tag="visit"):
    """Take a turn, and so settle whatever a dead worker left behind."""


# To runs


class Lineage(Struct, frozen=True):
    parent: str  # a run id
    tree: str  # the key of the tree that it draws on, if any
    depth: int
    callers: tuple[str, ...] = ()  # the keys of the runs that were waiting for it as it started


class Signal(InboxMessage, frozen=True, tag="signal"):
    name: str
    payload: Json
    id: str = ""  # the same id again is the same signal, or the same request
    request: bool = False  # `reply_to` gets the program's answer, rather than a receipt


class Start(InboxMessage, frozen=True, tag="start"):
    """Create a run. From a client, the same input again attaches to it; other input is refused."""

    workflow: str
    params: Json
    seed: str
    source: str = ""  # its hash; if empty, `workflow` is looked up
    any_version: bool = False  # attach to a run of this workflow, whatever its source
    first_phase: str = ""  # given for a machine, which has no source
    profile: Profile = "durable"
    policies: tuple[Policy, ...] = ()
    # Begin in the turn that creates the run: one commit less, but a later answer.
    eager: bool = False
    lineage: Lineage | None = None
    watcher: Address | None = None  # gets the outcome
    signal: Signal | None = None
    owner: str = ""  # who asks, if not the operator; only the same one attaches
    published: bool = False  # `source` is a version of `workflow`, which the sender looked up
    # A machine's params were meant for these interfaces, and its phases use these roles and repos.
    interfaces: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    other_options: RunOptions = DEFAULT_OPTIONS

    @property
    def options(self) -> RunOptions:
        """The inverse of `run_options.stored`."""
        return replace(
            self.other_options, profile=self.profile, policies=self.policies, owner=self.owner
        )


class CancelRun(InboxMessage, frozen=True, tag="cancel"):
    force: bool = False
    # If this is given, a run that merely has the same id is left alone.
    incarnation: str = field(default="", name="birth")


class Answer(InboxMessage, frozen=True, tag="answer"):
    approved: bool
    by: str
    note: str
    approval: str = ""  # may be left out when only one is open


class Watch(InboxMessage, frozen=True, tag="watch"):
    """`reply_to` gets the outcome."""


class Unwatch(InboxMessage, frozen=True, tag="unwatch"):
    watcher: Address


class TakeStep(InboxMessage, frozen=True, tag="take_step"):
    """From a machine to the run that called it. `reply_to` gets the step's result."""

    incarnation: str = field(name="birth")
    id: str
    op: str
    input: Json


class RetryRun(InboxMessage, frozen=True, tag="retry"):
    dry_run: bool = False
    # When the run had last changed, as the sender saw it. If it has changed since, it refuses.
    updated_at: float | None = None


class Upgrade(InboxMessage, frozen=True, tag="upgrade"):
    source: str
    policies: tuple[Policy, ...] = ()  # that the source was published under
    interface: str = ""  # of the sender's app


# To entities, queues and trees


class Operate(InboxMessage, frozen=True, tag="operate"):
    id: str
    op: str
    args: Json
    answer: bool = False  # `reply_to` gets the result, rather than a receipt
    lock: str = ""  # the holder, if the sender is in a critical section over this entity
    interfaces: tuple[str, ...] = ()  # the digests of those that it was sent with
    repeatable: bool = False  # the sender chose the id, and may send it again


class Quota(Struct, frozen=True):
    concurrency: int | None = None
    rate: int | None = None
    period_seconds: float = 1.0


class Acquire(InboxMessage, frozen=True, tag="acquire"):
    """Ask for an entity's lock, or a queue's permit.

    A queue grants one that names no quota at once. One with no `reply_to` only brings the
    `lenders` of an earlier one up to date.
    """

    holder: str
    quota: Quota = Quota()
    lenders: tuple[str, ...] = ()  # the keys of the runs that wait for the sender
    capabilities: tuple[str, ...] = ()  # by which to know the app that set a workflow's limit


class Use(InboxMessage, frozen=True, tag="use"):
    """The effect that the permit was for starts now."""

    holder: str


class Release(InboxMessage, frozen=True, tag="release"):
    """Give up a lock, a permit or a place in a tree, or the wait for one."""

    holder: str


class Join(InboxMessage, frozen=True, tag="join"):
    member: str
    spent: Budget  # before it had a tree


class Draw(InboxMessage, frozen=True, tag="draw"):
    charges: tuple[str, ...]
    budget: Budget
    member: str = ""  # a child that is about to start


# To workflows and schedules


class Publish(InboxMessage, frozen=True, tag="publish"):
    source: str
    manifest: Manifest
    policies: tuple[Policy, ...] = ()
    publisher: str = ""  # if given, only a version by the same publisher may be followed
    interface: str = ""  # of the publisher's app


class Timetable(Struct, frozen=True):
    workflow: str
    cron: str
    timezone: str
    params: Json
    missed: Literal["once", "skip"]
    overlap: Literal["skip", "allow"]
    first_phase: str = ""  # given for a machine


class SetSchedule(InboxMessage, frozen=True, tag="schedule"):
    timetable: Timetable | None  # None removes the schedule
    seed: str = ""


StoredMessage: TypeAlias = (
    Reply
    | Visit
    | Signal
    | Start
    | CancelRun
    | Answer
    | Watch
    | Unwatch
    | TakeStep
    | RetryRun
    | Upgrade
    | Operate
    | Acquire
    | Use
    | Release
    | Join
    | Draw
    | Publish
    | SetSchedule
)


class Ticket(Struct, frozen=True, array_like=True, gc=False):
    """Names one attempt at one effect."""

    step: int
    attempt: int
    idempotency_key: str


class Finished(Struct, frozen=True, gc=False):
    """An attempt ended. Never stored: if it is lost, the attempt counts as cut off."""

    ticket: Ticket
    value: Json = "null"
    error: Failure | None = None
    # The names that a retry policy matches: the error's class and its bases. Empty: never retry.
    error_types: tuple[str, ...] = ()
    timed_out: bool = False
    interrupted: bool = False  # by a graceful stop, or because its worker had been paused


class Progress(Struct, frozen=True):
    """A chunk that a running attempt streamed."""

    ticket: Ticket
    value: Json


Message: TypeAlias = StoredMessage | Finished | Progress

_encode = msgspec.msgpack.Encoder().encode
_decoder: "msgspec.msgpack.Decoder[StoredMessage]" = msgspec.msgpack.Decoder(StoredMessage)


def encode_message(message: InboxMessage) -> bytes:
    return sealed(_encode(message))


def decode_message(data: bytes, key: str) -> StoredMessage:
    try:
        return _decoder.decode(unsealed(data))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the inbox of {key} is damaged: {error}") from None
