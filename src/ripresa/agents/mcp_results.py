"""An MCP tool's result, as the value that a program or a model gets."""

import json
from typing import Any

from mcp.types import CallToolResult, TextContent

from ripresa.worker.handlers.base import CapabilityError

Block = dict[str, Any]


def raise_failure(result: CallToolResult) -> None:
    if result.result_type != "complete":
        message = f"the tool's result is of the type {result.result_type!r:.60}, and is not final"
        raise CapabilityError(message, type="McpError")
    if result.is_error:
        message = "\n".join(_texts(result)) or "the tool failed"
        raise CapabilityError(message, type="ToolError", data=result.structured_content)


def for_program(result: CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    texts = _texts(result)
    return "\n".join(texts) if len(texts) == len(result.content) else _blocks(result)


def for_model(result: CallToolResult) -> Any:
    """As for a program, but each image is an image block, and no base64 is left to read as text."""
    if len(_texts(result)) == len(result.content):
        return for_program(result)
    blocks = _blocks(result)
    structured = result.structured_content
    if structured is not None and not any(_is_json_of(structured, t) for t in _texts(result)):
        blocks.insert(0, _text(json.dumps(structured, ensure_ascii=False)))
    # Structured content often repeats the bytes of the blocks beside it.
    for data in filter(None, map(_base64_in, blocks)):
        for block in blocks:
            if block["type"] == "text":
                block["text"] = block["text"].replace(f'"{data}"', '"[binary data]"')
    return [each for block in blocks for each in _readable(block)]


def _readable(block: Block) -> list[Block]:
    data = _base64_in(block)
    if data is None:
        return [block]
    holder = block.get("resource", block)
    kind, uri = holder.get("mimeType", "binary data"), holder.get("uri")
    if block["type"] == "image" or kind.startswith("image/"):
        image = {"type": "image", "data": data, "mimeType": kind}
        return [_text(f"{uri}:"), image] if uri else [image]
    return [_text(f"[{uri or block['type']}: {kind}, which cannot be shown]")]


def _base64_in(block: Block) -> str | None:
    is_resource = block["type"] == "resource"
    data: str | None = block["resource"].get("blob") if is_resource else block.get("data")
    return data


def _is_json_of(value: Any, text: str) -> bool:
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _texts(result: CallToolResult) -> list[str]:
    return [each.text for each in result.content if isinstance(each, TextContent)]


def _blocks(result: CallToolResult) -> list[Block]:
    return [
        each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content
    ]
