"""What instances receive. A message sent in a turn is stored with that turn's commit."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from ripresa.protocol.artifact import Profile
from ripresa.protocol.errors import Failure, StoreError
from ripresa.protocol.values import Json


class Address(Struct, frozen=True, array_like=True):
    """Where an answer goes: an instance or a worker, and a token that tells it to what."""

    key: str
    token: str


class Letter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A message that can wait in a store's inbox."""

    reply_to: Address | None = None


class Reply(Letter, frozen=True, tag="reply"):
    token: str
    value: Json = "null"
    error: Failure | None = None


class Start(Letter, frozen=True, tag="start"):
    """Create a run. The same input again attaches to it; other input is refused."""

    source: str  # its hash
    workflow: str
    params: Json
    profile: Profile
    seed: str
    # Begin in the turn that creates the run: one commit less, but a later answer.
    eager: bool = False


class CancelRun(Letter, frozen=True, tag="cancel"):
    force: bool = False


class Visit(Letter, frozen=True, tag="visit"):
    """Take a turn, and so settle whatever a dead worker left behind."""


StoredMessage: TypeAlias = Reply | Start | CancelRun | Visit


class Ticket(Struct, frozen=True, array_like=True):
    """Names one attempt at one effect."""

    step: int
    attempt: int
    idempotency_key: str


class Finished(Struct, frozen=True):
    """An attempt ended. Never stored: if it is lost, the attempt counts as cut off."""

    ticket: Ticket
    value: Json = "null"
    error: Failure | None = None
    # The names that a retry policy matches: the error's class and its bases. Empty: never retry.
    error_types: tuple[str, ...] = ()
    timed_out: bool = False
    interrupted: bool = False  # by a graceful stop


class Progress(Struct, frozen=True):
    """A chunk that a running attempt streamed."""

    ticket: Ticket
    value: Json


Message: TypeAlias = StoredMessage | Finished | Progress

encode_message = msgspec.msgpack.Encoder().encode
_decoder: "msgspec.msgpack.Decoder[StoredMessage]" = msgspec.msgpack.Decoder(StoredMessage)


def decode_message(data: bytes, key: str) -> StoredMessage:
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the inbox of {key} is damaged: {error}") from None
