"""Content with images, in the form of MCP's content blocks. No URL is ever fetched."""

from base64 import b64decode
from typing import Any, TypeAlias

from ripresa.protocol import values
from ripresa.protocol.errors import Refused

Block: TypeAlias = dict[str, Any]

# The kinds that both OpenAI and Anthropic take. Any other would fail every later request.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def holds_an_image(value: Any) -> bool:
    """Whether a tool's result is an image block, or a list of blocks that has one."""
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, dict) and "type" in item for item in items) and any(
        item["type"] == "image" and "data" in item and "mimeType" in item for item in items
    )


def of_result(value: Any) -> list[Block]:
    """The blocks of a result that holds an image. What a model cannot see becomes text."""
    blocks = []
    for item in value if isinstance(value, list) else [value]:
        try:
            blocks.append(_checked(item))
        except Refused as problem:
            is_image = item["type"] == "image"
            text = f"[an image is left out: {problem}]" if is_image else values.encode(item)
            blocks.append({"type": "text", "text": text})
    return blocks


def of_prompt(prompt: Any) -> list[Block]:
    """Raises `Refused`, with the place of a block that is wrong."""
    if isinstance(prompt, str | dict):
        prompt = [prompt]
    blocks = []
    for place, item in enumerate(prompt):
        try:
            blocks.append(_checked(item))
        except Refused as problem:
            raise Refused(f"prompt[{place}]: {problem}") from None
    return blocks


def text_of(blocks: list[Block]) -> str:
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")


def _checked(item: Any) -> Block:
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image", "data": str(data), "mimeType": str(kind)}:
            if kind not in IMAGE_TYPES:
                raise Refused(f"its mimeType {kind!r:.60} is not one of {', '.join(IMAGE_TYPES)}")
            try:
                if b64decode(data := "".join(data.split()), validate=True):
                    return {"type": "image", "data": data, "mimeType": kind}
            except ValueError:
                pass
            raise Refused("its data is empty, or is not base64")
    raise Refused(
        'a block is {"type": "text", "text": ...} or'
        ' {"type": "image", "data": BASE64, "mimeType": ...}; no URL is fetched'
    )
