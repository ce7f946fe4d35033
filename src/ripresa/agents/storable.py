"""Making what a user's agent gives fit to be stored, without changing what its model reads."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ModelResponse, RunContext, TextPart, ThinkingPart, ToolCallPart, ToolReturn
from pydantic_ai.messages import is_multi_modal_content, tool_return_ta
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from ripresa.protocol.values import printable


@dataclass
class StorableResults(WrapperToolset[Any]):
    """The library stores a result in another form than it sends: no aliases, and bytes as text."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if isinstance(result, ToolReturn):
            return replace(result, return_value=_as_sent(result.return_value))
        return _as_sent(result)


def make_printable(response: ModelResponse) -> None:
    """Replace the halves of surrogate pairs, which a server's JSON can hold and UTF-8 cannot."""
    for part in response.parts:
        if isinstance(part, TextPart | ThinkingPart):
            part.content = printable(part.content)
        elif isinstance(part, ToolCallPart) and isinstance(part.args, str):
            part.args = printable(part.args)


def _as_sent(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [_as_sent(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_sent(each) for key, each in value.items()}
    if (
        value is None
        or isinstance(value, int | float | ToolReturn)
        or is_multi_modal_content(value)
    ):
        return value
    return tool_return_ta.dump_python(value, mode="json", by_alias=True)
