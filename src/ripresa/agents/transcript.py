"""A conversation as it is stored: an append-only list of parts, tied to no client library."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

_OUTCOME_UNKNOWN = (
    "The task was interrupted before the result of this call came. It may have taken effect."
)
_NOT_RUN = "The task was interrupted before this call, so it did not run."
_INTERRUPTED = (
    "[This task was interrupted. What its tool calls did stands, except that edits to a"
    " repository may not have been committed.]"
)


class Part(TypedDict):
    """The model says `text`, `thought` and `call`. A `result` or an `error` answers a call."""

    kind: Literal["prompt", "text", "thought", "call", "result", "error"]
    text: str  # for a call, its arguments as the model wrote them
    tool: NotRequired[str]
    call_id: NotRequired[str]
    # Fields that the provider needs sent back with this part, such as the signature of a thought.
    echo: NotRequired[dict[str, Any]]


def is_from_model(part: Part) -> bool:
    return part["kind"] in ("text", "thought", "call")


def answer_to(call: Part, text: str, *, failed: bool = False) -> Part:
    kind: Literal["result", "error"] = "error" if failed else "result"
    return Part(kind=kind, text=text, tool=call["tool"], call_id=call["call_id"])


def interrupted(parts: list[Part]) -> list[Part]:
    """The transcript of a task that never finished, closed so that a prompt can follow it.

    Providers refuse a call that has no result, and some refuse two turns of the user in a row.
    """
    calls = [part for part in parts if part["kind"] == "call"]
    # Calls run one at a time and in order, so only the first without an answer can have begun.
    answered = sum(part["kind"] in ("result", "error") for part in parts)
    answers = [
        answer_to(call, _NOT_RUN if place else _OUTCOME_UNKNOWN, failed=True)
        for place, call in enumerate(calls[answered:])
    ]
    return [*parts, *answers, Part(kind="text", text=_INTERRUPTED)]


@dataclass
class Usage:
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.turns + other.turns,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
        )
