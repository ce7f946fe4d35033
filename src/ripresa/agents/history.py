"""A conversation as a program reads and writes it: a list of plain messages."""

import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ripresa.agents import blocks
from ripresa.agents.transcript import Part, answer_to, is_answer, is_from_model
from ripresa.protocol import values
from ripresa.protocol.errors import Refused

Message = dict[str, Any]
_Word = Annotated[str, Meta(min_length=1)]

# The bytes of a file that is no image, as the library writes them into a part's JSON.
FILE_DATA = re.compile(r'(?<="data": ")[\w+/=-]{1000,}', re.ASCII)


class _Call(Struct, forbid_unknown_fields=True):
    id: _Word
    name: _Word
    arguments: str | dict[str, Any] = "{}"


class _User(Struct, tag="user", tag_field="role", forbid_unknown_fields=True):
    content: str | list[Any]


class _Assistant(Struct, tag="assistant", tag_field="role", forbid_unknown_fields=True):
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Tool(Struct, tag="tool", tag_field="role", forbid_unknown_fields=True):
    tool_call_id: _Word
    content: str | list[Any]
    is_error: bool = False


def messages_of(parts: list[Part]) -> list[Message]:
    """Thoughts, system prompts and all else that only one provider understands are left out."""
    messages: list[Message] = []
    # What a tool adds for the model to see may be stored between two results, and goes after them.
    prompts: list[Message] = []
    is_replying = False
    for part in map(_as_answer, parts):
        kind = part["kind"]
        if is_from_model(part) and (not is_replying or "message" in part):
            messages += [*prompts, {"role": "assistant", "content": ""}]
            prompts = []
        is_replying = is_from_model(part)
        if kind == "text":
            gap = "\n\n" if messages[-1]["content"] and part["text"] else ""
            messages[-1]["content"] += gap + part["text"]
        elif kind == "call":
            call = {"id": part["call_id"], "name": part["tool"], "arguments": part["text"]}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "prompt":
            prompts.append({"role": "user", "content": _content(part)})
        elif is_answer(part):
            answer = {"role": "tool", "tool_call_id": part["call_id"], "content": _content(part)}
            messages.append(answer | ({"is_error": True} if kind == "error" else {}))
    return [each for each in messages + prompts if not _is_empty(each)]


def parts_of(messages: list[Any]) -> list[Part]:
    """Raises `Refused`, with the place, for a conversation that a provider would refuse."""
    parts: list[Part] = []
    waiting: dict[str, tuple[str, Part]] = {}  # the calls with no result yet, and their places
    for number, given in enumerate(messages):
        place = f"messages[{number}]"
        message = _parsed(given, place)
        if isinstance(message, _Tool):
            if message.tool_call_id not in waiting:
                problem = f"no call with the id {message.tool_call_id!r:.80} waits for a result"
                raise Refused(f"{place}: {problem}")
            _, call = waiting.pop(message.tool_call_id)
            answer = answer_to(call, "", failed=message.is_error)
            parts.append(_filled(answer, message.content, place))
            continue
        _require_results(waiting)
        if isinstance(message, _User):
            own = [_filled(Part(kind="prompt", text=""), message.content, place)]
            own = own if own[0]["text"].strip() or "blocks" in own[0] else []
        else:
            text = message.content or ""
            own = [Part(kind="text", text=text)] if text.strip() else []
            for index, each in enumerate(message.tool_calls or ()):
                where = f"{place}.tool_calls[{index}]"
                if each.id in waiting:
                    raise Refused(f"{where}: another call has the id {each.id!r:.80}")
                written = each.arguments
                written = written if isinstance(written, str) else values.encode(written)
                own.append(Part(kind="call", text=written, tool=each.name, call_id=each.id))
                waiting[each.id] = where, own[-1]
            if own and parts and is_from_model(parts[-1]):
                own[0]["message"] = {}  # This keeps it apart from the reply before it.
        if not own:
            raise Refused(f"{place}: its content is empty")
        parts += own
    _require_results(waiting)
    return parts


def _parsed(given: Any, place: str) -> _User | _Assistant | _Tool:
    if isinstance(given, dict) and given.get("role") not in ("user", "assistant", "tool"):
        raise Refused(
            f'{place}: its role must be "user", "assistant" or "tool", and is'
            f" {given.get('role')!r:.40}; a system prompt belongs in the role's instructions"
        )
    try:
        message: _User | _Assistant | _Tool = msgspec.convert(given, _User | _Assistant | _Tool)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise Refused(f"{place}{path.rstrip('`')}: {problem:.200}") from None
    return message


def _require_results(waiting: dict[str, tuple[str, Part]]) -> None:
    for id, (place, _) in waiting.items():
        raise Refused(f'{place}: the call {id!r:.80} has no result; a "tool" message must follow')


def _filled(part: Part, content: str | list[Any], place: str) -> Part:
    try:
        checked = blocks.of_prompt(content)
    except Refused as problem:
        raise Refused(f"{place}.content{str(problem).removeprefix('prompt')}") from None
    if blocks.holds_an_image(checked):
        return part | {"blocks": checked}
    return part | {"text": blocks.text_of(checked)}


def _as_answer(part: Part) -> Part:
    """The library keeps its request to try again, which may answer a call, as a kind of its own."""
    if part["kind"] != "context" or (echo := part["echo"])["part_kind"] != "retry-prompt":
        return part
    content = echo["content"]
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    if "tool_name" not in echo:
        return Part(kind="prompt", text=text)
    return Part(kind="error", text=text, tool=echo["tool_name"], call_id=echo["tool_call_id"])


def _content(part: Part) -> str | list[blocks.Block]:
    if "blocks" in part:
        return part["blocks"]
    return FILE_DATA.sub("[left out]", part["text"]) if part.get("is_json") else part["text"]


def _is_empty(message: Message) -> bool:
    content = message["content"]
    is_blank = isinstance(content, str) and not content.strip()
    return is_blank and message["role"] != "tool" and "tool_calls" not in message
