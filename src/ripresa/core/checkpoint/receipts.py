"""What an entity remembers of operations that came with an id, so that none applies twice."""

from hashlib import blake2b

from msgspec import Struct

from ripresa.core.checkpoint.base import Table
from ripresa.protocol import values
from ripresa.protocol.checkpoints import CallOutcome
from ripresa.protocol.errors import Failure
from ripresa.protocol.messages import Operate

# An id is forgotten only when it is older than the first limit and also not among the latest that
# the second allows. Outcomes can be large, so they have a limit of their own.
_KEPT_SECONDS = 3600.0
_KEPT_IDS = 10_000
_KEPT_OUTCOME_BYTES = 1 << 20


class Receipt(Struct, frozen=True, array_like=True):
    at: float
    args: bytes  # The digest of the arguments.


class Receipts:
    def __init__(self, receipts: Table[Receipt], outcomes: Table[CallOutcome]) -> None:
        self._receipts = receipts
        self._outcomes = outcomes

    def __bool__(self) -> bool:
        return bool(self._receipts)

    def __contains__(self, id: str) -> bool:
        return id in self._receipts

    def add(self, operate: Operate, now: float) -> None:
        self._receipts[operate.id] = Receipt(now, _digest(operate.args))
        while len(self._receipts) > _KEPT_IDS and self._receipts.first().at < now - _KEPT_SECONDS:
            oldest = next(iter(self._receipts))
            del self._receipts[oldest]
            self._outcomes.pop(oldest, None)

    def clear(self) -> None:
        self._receipts.clear()
        self._outcomes.clear()

    def keep_outcome(self, id: str, outcome: CallOutcome) -> None:
        self._outcomes[id] = CallOutcome(outcome.value, outcome.error)
        while self._outcomes.size > _KEPT_OUTCOME_BYTES and len(self._outcomes) > 1:
            del self._outcomes[next(iter(self._outcomes))]

    def conflict(self, repeat: Operate) -> Failure | None:
        """The error for a known id that comes with other arguments.

        To treat that as a repeat would silently lose an operation.
        """
        receipt = self._receipts.get(repeat.id)
        if receipt is None or receipt.args == _digest(repeat.args):
            return None
        return _refusal(f"{repeat.op} was sent with this id before, and with other arguments")

    def outcome(self, repeat: Operate) -> CallOutcome:
        gone = _refusal(f"{repeat.op} has run under this id, and its result is no longer kept")
        return self._outcomes.get(repeat.id) or CallOutcome(error=gone)


def _refusal(message: str) -> Failure:
    # The operation's own errors have the kind `StepError`, so a caller can tell the two apart.
    return Failure("Error", "Refused", message)


def _digest(args: values.Json) -> bytes:
    return blake2b(values.canonical(args), digest_size=8).digest()
