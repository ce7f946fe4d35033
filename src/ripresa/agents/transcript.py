"""A conversation as it is stored: a list of parts, tied to no client library."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from ripresa.agents.blocks import Block

_OUTCOME_UNKNOWN = (
    "The task was interrupted before the result of this call came. It may have taken effect."
)
_INTERRUPTED = (
    "[This task was interrupted. What its tool calls did stands, except that edits to a"
    " repository may not have been committed.]"
)


class Part(TypedDict):
    """The model says `text`, `thought` and `call`. A `result` or an `error` answers a call.

    Any other part is kept whole in `echo`: as `native` if the model said it, or else as `context`.
    """

    kind: Literal["prompt", "text", "thought", "call", "result", "error", "native", "context"]
    text: str  # for a call, its arguments as the model wrote them
    tool: NotRequired[str]
    call_id: NotRequired[str]
    blocks: NotRequired[list[Block]]  # in place of `text`, if there are images
    is_json: NotRequired[bool]  # `text` is the JSON of a value that is no string
    # Fields that the provider needs sent back with this part, such as the signature of a thought.
    echo: NotRequired[dict[str, Any]]
    # On the first part of a message, the fields of that message, such as the model's name.
    message: NotRequired[dict[str, Any]]


def is_from_model(part: Part) -> bool:
    return part["kind"] in ("text", "thought", "call", "native")


def is_answer(part: Part) -> bool:
    return part["kind"] in ("result", "error")


def is_system_prompt(part: Part) -> bool:
    return part["kind"] == "context" and part["echo"]["part_kind"] == "system-prompt"


def answer_to(call: Part, text: str, *, failed: bool = False) -> Part:
    kind: Literal["result", "error"] = "error" if failed else "result"
    return Part(kind=kind, text=text, tool=call["tool"], call_id=call["call_id"])


def latest_reply(parts: list[Part]) -> range:
    """Where the model's latest reply is. It is empty, and at the start, if there is none."""
    end = len(parts)
    while end and not is_from_model(parts[end - 1]):
        end -= 1
    start = end
    while start and is_from_model(parts[start - 1]):
        start -= 1
    return range(start, end)


def open_calls(parts: list[Part]) -> list[Part]:
    """The calls of the latest reply that have no answer yet."""
    reply = latest_reply(parts)
    answered = {part["call_id"] for part in parts[reply.stop :] if is_answer(part)}
    calls = (parts[place] for place in reply if parts[place]["kind"] == "call")
    return [call for call in calls if call["call_id"] not in answered]


def interrupted(parts: list[Part]) -> list[Part]:
    """The transcript of a task that never finished, closed so that a prompt can follow it.

    Providers refuse a call that has no result, and some refuse two turns of the user in a row.
    """
    answers = [answer_to(call, _OUTCOME_UNKNOWN, failed=True) for call in open_calls(parts)]
    return [*parts, *answers, Part(kind="text", text=_INTERRUPTED)]


@dataclass
class Usage:
    turns: int = 0
    input_tokens: int = 0  # without those that were read from the provider's cache or written to it
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        """Those that a role's `max_tokens` counts. One that is read from the cache is not new."""
        return self.input_tokens + self.cache_write_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def shown(self) -> dict[str, int]:
        """As a program gets it, with the counts for the cache only if that was used."""
        was_cached = self.cache_read_tokens or self.cache_write_tokens
        return {n: count for n, count in vars(self).items() if was_cached or "cache" not in n}
