"""Converting between a stored transcript and Pydantic AI's messages."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any, cast

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelMessagesTypeAdapter

from ripresa.agents.blocks import Block
from ripresa.agents.transcript import Part, is_from_model

_LIBRARY_KINDS = {
    "prompt": "user-prompt",
    "text": "text",
    "thought": "thinking",
    "call": "tool-call",
    "result": "tool-return",
    "error": "tool-return",
}
_KINDS = {theirs: ours for ours, theirs in _LIBRARY_KINDS.items()}
# The names in `Part.echo` that differ from the library's.
_LIBRARY_NAMES = {"provider": "provider_name", "details": "provider_details"}
_NAMES = {theirs: ours for ours, theirs in _LIBRARY_NAMES.items()}
# No model is sent these. The instructions are, but they are made afresh for each request.
_UNKEPT = {"instructions", "timestamp", "request_timestamp", "duration"}
_UNKEPT |= {"run_id", "conversation_id", "failed_attempts"}


def to_messages(parts: Sequence[Part]) -> list[ModelMessage]:
    messages: list[dict[str, Any]] = []
    for part in parts:
        kind = "response" if is_from_model(part) else "request"
        if not messages or messages[-1]["kind"] != kind or "message" in part:
            messages.append({**part.get("message", {}), "kind": kind, "parts": []})
        messages[-1]["parts"].append(_library_part(part))
    return ModelMessagesTypeAdapter.validate_json(json.dumps(messages))


def to_parts(messages: list[ModelMessage]) -> list[Part]:
    parts: list[Part] = []
    dumped = ModelMessagesTypeAdapter.dump_python(messages, mode="json", exclude_none=True)
    for message, fields in zip(messages, dumped, strict=True):
        from_model = fields.pop("kind") == "response"
        pairs = zip(message.parts, fields.pop("parts"), strict=True)
        own = [_part(part, each, from_model) for part, each in pairs]
        if from_model:
            own = own or [Part(kind="text", text="")]
            fields["usage"] = {name: value for name, value in fields["usage"].items() if value}
        kept = {n: v for n, v in fields.items() if v and v != "complete" and n not in _UNKEPT}
        if own and kept:
            own[0]["message"] = kept
        parts += own
    return parts


def content_of(part: Part) -> Any:
    """What a prompt or an answer says, as the library takes it."""
    if "blocks" in part:
        return [_library_item(block) for block in part["blocks"]]
    return json.loads(part["text"]) if part.get("is_json") else part["text"]


def _library_item(block: Block) -> str | BinaryContent:
    if block["type"] == "text":
        return cast(str, block["text"])
    return BinaryContent(b64decode(block["data"]), media_type=block["mimeType"])


def _library_part(part: Part) -> dict[str, Any]:
    kind = part["kind"]
    if kind not in _LIBRARY_KINDS:
        return part["echo"]
    fields: dict[str, Any] = {"part_kind": _LIBRARY_KINDS[kind]}
    if "blocks" in part:
        fields["content"] = [
            {"kind": "binary", "data": block["data"], "media_type": block["mimeType"]}
            if block["type"] == "image"
            else block["text"]
            for block in part["blocks"]
        ]
    else:
        fields["args" if kind == "call" else "content"] = content_of(part)
    if "tool" in part:
        fields |= {"tool_name": part["tool"], "tool_call_id": part["call_id"]}
    if kind == "error":
        fields["outcome"] = "failed"
    return fields | {_LIBRARY_NAMES.get(n, n): v for n, v in part.get("echo", {}).items()}


def _part(original: Any, fields: dict[str, Any], from_model: bool) -> Part:
    fields.pop("timestamp", None)
    if fields["part_kind"] not in _KINDS:
        return Part(kind="native" if from_model else "context", text="", echo=fields)
    kind: Any = _KINDS[fields.pop("part_kind")]
    if kind in ("result", "error"):
        kind = "result" if fields["outcome"] in ("success", "skipped") else "error"
        if fields["outcome"] in ("success", "failed"):
            del fields["outcome"]
    content = fields.pop("args", "") if kind == "call" else fields.pop("content", None)
    if isinstance(content, str):
        part = Part(kind=kind, text=content)
    elif blocks := kind != "call" and _blocks(original.content):
        part = Part(kind=kind, text="", blocks=blocks)
    else:
        part = Part(kind=kind, text=json.dumps(content, ensure_ascii=False), is_json=True)
    if "tool_name" in fields:
        part["tool"], part["call_id"] = fields.pop("tool_name"), fields.pop("tool_call_id")
    if fields:
        part["echo"] = {_NAMES.get(name, name): value for name, value in fields.items()}
    return part


def _blocks(content: Any) -> list[Block] | None:
    """The blocks for a list of texts and images, or None for any other content."""
    if not isinstance(content, list) or all(isinstance(item, str) for item in content):
        return None
    blocks: list[Block] = []
    for item in content:
        if isinstance(item, str):
            blocks.append({"type": "text", "text": item})
        elif isinstance(item, BinaryContent) and item.is_image and not item.vendor_metadata:
            data = b64encode(item.data).decode()
            blocks.append({"type": "image", "data": data, "mimeType": item.media_type})
        else:
            return None
    return blocks
