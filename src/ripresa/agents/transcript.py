"""A conversation as it is stored: a flat list that only grows, and owes nothing to any client."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class Part(TypedDict):
    """The model says `text`, `thought` and `call`. A `result` or an `error` answers a call."""

    kind: Literal["prompt", "text", "thought", "call", "result", "error"]
    text: str  # of a call, its arguments as the model wrote them
    tool: NotRequired[str]
    call_id: NotRequired[str]
    # What the provider wants back with this part, such as the signature of a thought.
    echo: NotRequired[dict[str, Any]]


def is_from_model(part: Part) -> bool:
    return part["kind"] in ("text", "thought", "call")


def answer_to(call: Part, text: str, *, failed: bool = False) -> Part:
    kind: Literal["result", "error"] = "error" if failed else "result"
    return Part(kind=kind, text=text, tool=call["tool"], call_id=call["call_id"])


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
