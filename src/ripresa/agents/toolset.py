"""Ripresa's tools, as a toolset of Pydantic AI."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from ripresa.agents.messages import content_of
from ripresa.agents.recorder import Recorder
from ripresa.agents.tools import Tool, parse_arguments
from ripresa.agents.transcript import Part
from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits


class Toolset(AbstractToolset[Any]):
    """A call that fails is reported to the model, and uses up none of the agent's retries."""

    def __init__(self, recorder: Recorder, tools: Iterable[Tool], limits: Limits) -> None:
        self._recorder = recorder
        validator: Any = _Validator(limits)
        self._tools: dict[str, ToolsetTool[Any]] = {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name,
                    description=tool.description or None,
                    parameters_json_schema=tool.schema(),
                ),
                max_retries=1,
                args_validator=validator,
            )
            for tool in tools
        }

    @property
    def id(self) -> str:
        return "ripresa"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return dict(self._tools)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert ctx.tool_call_id is not None
        call = Part(kind="call", text=values.encode(tool_args), tool=name, call_id=ctx.tool_call_id)
        answer = await self._recorder.use_tool(call)
        if answer["kind"] == "error":
            raise ToolFailed(answer["text"])
        return content_of(answer)


class _Validator:
    """Checks only that the arguments are an object that can be stored. The tool does the rest."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def validate_json(self, text: str, **_: object) -> dict[str, Any]:
        try:
            return parse_arguments(text, self._limits)
        except Refused as refusal:
            raise ToolFailed(str(refusal)) from None

    def validate_python(self, arguments: object, **_: object) -> dict[str, Any]:
        return self.validate_json(json.dumps(arguments))
