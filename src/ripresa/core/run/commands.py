"""Acting on what a guest says."""

from collections.abc import Iterable

from ripresa.core.run import steps
from ripresa.core.run.ledger import Ledger
from ripresa.protocol import values
from ripresa.protocol.artifact import Manifest
from ripresa.protocol.errors import BadValue, Failure
from ripresa.protocol.hostapi import Abandon, Command, Note, Raise, Request, Return
from ripresa.protocol.journal import Noted

# These go into the head, which is written on every turn and read by every listing.
_STATUS_CHARS = 16_384
_MESSAGE_CHARS = 4096
_NAME_CHARS = 200
_FRAMES = 50


def obey(ledger: Ledger, manifest: Manifest, commands: Iterable[Command]) -> None:
    for command in commands:
        if ledger.state.is_over:
            return
        try:
            match command:
                case Request():
                    steps.begin(ledger, manifest, command)
                case Return():
                    values.verify(command.value, "the result", ledger.turn.host.limits)
                    ledger.end("completed", command.value)
                case Note():
                    _note(ledger, command)
                case Abandon() if command.key in ledger.state.by_key:
                    ledger.abandon(ledger.state.by_key[command.key])
                case Abandon() if command.key in ledger.state.locks:
                    ledger.unlock(command.key)
                case Raise():
                    ledger.end("failed", error=_bounded(ledger, command.error))
        except BadValue as error:
            ledger.fail("BadValue", str(error))


def _note(ledger: Ledger, note: Note) -> None:
    state, host = ledger.state, ledger.turn.host
    if note.op == "log":
        room = host.limits.log_bytes - state.log_bytes
        if room > 0:
            kept = host.redact(note.text)[:room].encode()[:room].decode(errors="ignore")
            ledger.record(Noted("log", kept))
            if state.log_bytes >= host.limits.log_bytes:
                ledger.record(Noted("log", "[the log ends here, at the limit log_bytes]"))
    elif state.journal_bytes >= host.limits.journal_bytes:
        ledger.exceed("journal_bytes", "the journal is full")
    elif note.op == "phase":
        ledger.record(Noted("phase", note.text[:_NAME_CHARS]))
    elif note.op == "set_status":
        if len(note.text) > _STATUS_CHARS:
            raise BadValue(f"a status is at most {_STATUS_CHARS:,} characters of JSON")
        values.verify(note.text, "the status", host.limits)
        ledger.record(Noted("set_status", note.text))


def _bounded(ledger: Ledger, error: Failure) -> Failure:
    host = ledger.turn.host
    data = error.data if len(error.data) <= _STATUS_CHARS else "null"
    values.verify(data, "the error's data", host.limits)
    return Failure(
        error.kind,
        error.type[:_NAME_CHARS],
        host.redact(error.message)[:_MESSAGE_CHARS],
        values.map_text(data, host.redact),
        error.place[-_NAME_CHARS:],
        tuple(frame[-_NAME_CHARS:] for frame in error.trace[-_FRAMES:]),
        error.step[:_MESSAGE_CHARS],
    )
