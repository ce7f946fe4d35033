"""Putting a summary in place of the older part of a stored conversation.

`compactor.py` decides when, and has the model write the summary.
"""

import json
from dataclasses import dataclass

from ripresa.agents.history import FILE_DATA
from ripresa.agents.transcript import Part, is_from_model

BYTES_PER_TOKEN = 4
_PART_TOKENS = 4
FILE_TOKENS = 1600  # Providers scale an image down to about this.
_HEADING = (
    "[Earlier turns of this conversation have been replaced by the summary below. It is a record"
    " of what was said and done, and not a new request.]\n\n"
)
# These fields of a reply describe the conversation as it was before it was compacted.
_OUTDATED = ("usage", "provider_response_id")


@dataclass
class Summary:
    text: str
    cut: int  # It stands for this many parts of the conversation, counting the session's.


def tokens_of(part: Part) -> int:
    """An estimate, for which no tokenizer is needed."""
    text, files = part["text"], 0
    if part["kind"] in ("native", "context"):
        text, files = FILE_DATA.subn("", json.dumps(part["echo"], ensure_ascii=False))
    elif part.get("is_json"):
        text, files = FILE_DATA.subn("", text)
    for block in part.get("blocks", ()):
        text, files = text + block.get("text", ""), files + (block["type"] == "image")
    return _PART_TOKENS + len(text.encode()) // BYTES_PER_TOKEN + files * FILE_TOKENS


def is_summary(part: Part) -> bool:
    return part["kind"] == "prompt" and part["text"].startswith(_HEADING)


def reply_starts(parts: list[Part]) -> list[int]:
    """The places at which a conversation can be cut without parting a call from its result."""
    return [
        place
        for place, part in enumerate(parts)
        if is_from_model(part) and not (place and is_from_model(parts[place - 1]))
    ]


def opening(transcript: list[Part]) -> list[Part]:
    """A task's own prompt, with any system prompt. This is never summarised."""
    end = next((n for n, part in enumerate(transcript) if is_from_model(part)), len(transcript))
    first = next(n for n, part in enumerate(transcript) if part["kind"] == "prompt")
    return [part for n, part in enumerate(transcript[:end]) if n == first or not is_summary(part)]


def compacted(
    earlier: list[Part], transcript: list[Part], summary: Summary
) -> tuple[list[Part], list[Part]]:
    """The session's earlier conversation and the task's own, with the summary in one of them."""
    note = Part(kind="prompt", text=_HEADING + summary.text)
    cut = summary.cut
    if cut <= len(earlier):
        earlier = [note, *earlier[cut:]]
    else:
        earlier, transcript = [], [*opening(transcript), note, *transcript[cut - len(earlier) :]]
    return [*map(_up_to_date, earlier)], [*map(_up_to_date, transcript)]


def _up_to_date(part: Part) -> Part:
    if "message" not in part:
        return part
    fresh = part.copy()
    fresh["message"] = {n: value for n, value in part["message"].items() if n not in _OUTDATED}
    return fresh
