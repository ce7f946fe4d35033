"""The tools over stdio.

This is the SDK's low-level server. The other one drops arguments that it does not know, and reads
text that looks like JSON as JSON.
"""

import logging
from inspect import cleandoc
from typing import Any, TextIO, get_args

import anyio
import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ripresa.protocol.errors import NotFound, Refused, RipresaError
from ripresa.protocol.spelling import nearest
from ripresa.protocol.values import printable
from ripresa.server.mcp import requests
from ripresa.server.mcp.desk import Desk, Unfit

log = logging.getLogger("ripresa")

_INSTRUCTIONS = (
    "Runs your Python or JavaScript programs in a sandbox, where they can call the operator's"
    " capabilities many times and return only what you need. Call `discover` first."
)
_TOOLS = {kind.__name__.lower(): kind for kind in get_args(requests.Request)}
_READ_ONLY = (requests.Discover, requests.Check)


async def serve(desk: Desk, wire: TextIO) -> None:
    """Until stdin ends. `wire` is the real stdout, which nothing else may reach."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(name, kind) for name, kind in _TOOLS.items()])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _result(await desk.answer(_request(call)))
        except RipresaError as error:
            more = error.verdict if isinstance(error, Unfit) else {}
            kind = "InvalidProgram" if more else type(error).__name__
            return _failure(kind, str(error), more)
        except Exception:
            log.exception("the tool %s failed", call.name)
            return _failure("InternalError", "the tool failed; the server's log says why", {})

    server = Server(
        "ripresa", instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _tool(name: str, kind: type) -> types.Tool:
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return types.Tool(
        name=name,
        description=cleandoc(kind.__doc__ or "").replace("\n", " "),
        input_schema={k: v for k, v in schema.items() if k not in ("title", "description")},
        annotations=types.ToolAnnotations(read_only_hint=kind in _READ_ONLY),
    )


def _request(call: types.CallToolRequestParams) -> requests.Request:
    if call.name not in _TOOLS:
        raise NotFound(f"there is no tool {call.name!r:.60}; {nearest(call.name, tuple(_TOOLS))}")
    try:
        request: requests.Request = msgspec.convert(call.arguments or {}, _TOOLS[call.name])
    except msgspec.ValidationError as error:
        raise Refused(f"bad arguments for {call.name}: {error}".replace("`$.", "`")) from None
    return request


def _failure(kind: str, message: str, more: dict[str, Any]) -> types.CallToolResult:
    error = {"type": kind, "message": printable(message[:2000])}
    return _result({"error": error, **more}, is_error=True)


def _result(value: dict[str, Any], is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=msgspec.json.encode(value).decode())
    return types.CallToolResult(content=[text], structured_content=value, is_error=is_error)
