"""An MCP server: over stdio, or with an argument over loopback HTTP on that port."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ImageContent

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int = 1) -> dict[str, int]:
    """Add two numbers."""
    return {"sum": a + b}


@server.tool(structured_output=False)
def say(text: str) -> str:
    return text


@server.tool(structured_output=False)
def picture():
    return ImageContent(type="image", data="AAAA", mime_type="image/png")


@server.tool()
def refuse() -> str:
    raise ToolError(f"out of stock for {os.environ.get('SHOP_KEY')}")


@server.tool()
def about() -> dict[str, int | list[str]]:
    given = Path("/proc/self/environ").read_text().split("\0")[:-1]
    return {"pid": os.getpid(), "env": sorted(each.partition("=")[0] for each in given)}


@server.tool()
async def die_once(ctx: Context) -> dict[str, list[str]]:
    with open("keys", "a") as file:
        print(ctx.request_context.meta["ripresa/idempotency-key"], file=file)
    keys = Path("keys").read_text().split()
    if len(keys) == 1:
        os._exit(1)
    return {"keys": keys}


@server.tool()
async def hang(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "halfway")
    try:
        await asyncio.sleep(600)
    finally:
        Path("stopped").touch()
    return "late"


async def guarded(scope, receive, send):
    if (
        scope["type"] == "http"
        and (b"authorization", b"Bearer open-sesame") not in scope["headers"]
    ):
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})
    else:
        await web(scope, receive, send)


if __name__ == "__main__":
    if sys.argv[1:]:
        web = server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])
    else:
        server.run()
        if Path("linger").exists():  # as a server does that takes no notice of its input's end
            time.sleep(600)
