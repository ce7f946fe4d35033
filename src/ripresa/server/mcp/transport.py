"""Serving the tools over stdio.

This uses the SDK's low-level server. Its high-level one drops arguments that it does not know, and
parses any text that looks like JSON.
"""

import logging
from importlib.metadata import version
from inspect import cleandoc
from itertools import starmap
from typing import Any, TextIO, get_args

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ripresa.protocol.errors import Refused, RipresaError
from ripresa.protocol.values import printable
from ripresa.server.mcp import requests
from ripresa.server.mcp.tools import ProgramHasErrors, Tools
from ripresa.util.spelling import nearest

log = logging.getLogger("ripresa")

_INSTRUCTIONS = (
    "Runs your Python, JavaScript or TypeScript programs in a sandbox, where they can call the"
    " operator's capabilities many times and return only what you need. Call `discover` first,"
    " with your language."
)
_TOOLS = {kind.__name__.removesuffix("Tool").lower(): kind for kind in get_args(requests.Request)}
_ONLY_IN_PROGRAMS = "what `discover` lists is called by a program, which you give to `run`"
_READ_ONLY = (requests.DiscoverTool, requests.CheckTool)


async def serve(tools: Tools, wire: TextIO) -> None:
    """Serve until stdin ends. `wire` is the real stdout, to which nothing else may write."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(name, kind) for name, kind in _TOOLS.items()])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in _TOOLS:  # The MCP specification makes this an error of the protocol.
            advice = nearest(call.name, tuple(_TOOLS))
            raise MCPError(
                types.INVALID_PARAMS,
                f"there is no tool {call.name!r:.60}; {advice} ({_ONLY_IN_PROGRAMS})",
            )
        try:
            return _result(await tools.answer(_request(call)))
        except RipresaError as error:
            more = error.verdict if isinstance(error, ProgramHasErrors) else {}
            kind = "InvalidProgram" if more else type(error).__name__
            return _failure(kind, str(error), more)
        except Exception:
            log.exception("the tool %s failed", call.name)
            return _failure("InternalError", "the tool failed; the server's log says why", {})

    server = Server(
        "ripresa",
        version=version("ripresa"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _schema(kind: type) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


def _tool(name: str, kind: type) -> types.Tool:
    return types.Tool(
        name=name,
        description=cleandoc(kind.__doc__ or "").replace("\n", " "),
        input_schema=_schema(kind),
        annotations=types.ToolAnnotations(read_only_hint=kind in _READ_ONLY),
    )


def _request(call: types.CallToolRequestParams) -> requests.Request:
    kind = _TOOLS[call.name]
    # Models fill in null for what they mean to leave out.
    given = {name: value for name, value in (call.arguments or {}).items() if value is not None}
    try:
        request: requests.Request = msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        taken = ", ".join(starmap(_spelt_out, _schema(kind)["properties"].items()))
        raise Refused(
            f"bad arguments for {call.name}: {problem:.500} (it takes: {taken})"
        ) from None
    return request


def _spelt_out(name: str, schema: dict[str, Any]) -> str:
    choices = [value for each in schema.get("anyOf", [schema]) for value in each.get("enum", ())]
    return f"{name} as {' or '.join(choices)}" if choices else name


def _failure(kind: str, message: str, more: dict[str, Any]) -> types.CallToolResult:
    error = {"type": kind, "message": printable(message[:2000])}
    return _result({"error": error, **more}, is_error=True)


def _result(value: dict[str, Any] | str, is_error: bool = False) -> types.CallToolResult:
    if isinstance(value, str):  # As JSON, a model would read it with its lines and quotes escaped.
        return types.CallToolResult(content=[types.TextContent(text=value)], is_error=is_error)
    text = types.TextContent(text=msgspec.json.encode(value).decode())
    return types.CallToolResult(content=[text], structured_content=value, is_error=is_error)
