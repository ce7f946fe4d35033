"""One connection to an MCP server, which is opened again whenever it has ended.

It has an event loop of its own, since an app may serve several runtimes, and may outlive them.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, Tool

from ripresa.agents.mcp_settings import McpServer
from ripresa.protocol.durations import seconds
from ripresa.worker.handlers.base import CapabilityError, StepContext

T = TypeVar("T")

_KEEPER = Path(__file__).with_name("mcp_keeper.py")
_CONNECT_SECONDS = 30.0


class Connection:
    def __init__(self, name: str, server: McpServer, variables: Mapping[str, str]) -> None:
        self._name = name
        self._server = server
        self._variables = variables
        self._ready: asyncio.Future[Client] | None = None
        self._ended = asyncio.Event()
        self._holders: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="ripresa-mcp", daemon=True).start()
        atexit.register(self.close)

    def tools(self) -> list[Tool]:
        return self._submit(self._list()).result()

    async def call(self, tool: str, arguments: dict[str, Any], step: StepContext) -> CallToolResult:
        return await asyncio.wrap_future(self._submit(self._call(tool, arguments, step)))

    def close(self) -> None:
        """Stop the server. A later call starts it again."""
        self._submit(self._close()).result()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _list(self) -> list[Tool]:
        client = await self._client()
        try:
            async with asyncio.timeout(seconds(self._server.start_timeout)):
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
        except Exception as error:
            raise self._unavailable("did not list its tools", error) from None
        return tools

    async def _call(self, tool: str, arguments: dict[str, Any], step: StepContext) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            step.progress({"progress": progress, "total": total, "message": message})

        async def send() -> CallToolResult:
            meta: Any = {"ripresa/idempotency-key": step.idempotency_key}
            client, ended = await self._client(), self._ended
            try:
                return await client.call_tool(tool, arguments, progress_callback=report, meta=meta)
            except SessionNotFoundError:
                ended.set()
                raise

        try:
            # The server has restarted and has not acted on the call, so it is safe to send it
            # again.
            with suppress(SessionNotFoundError):
                return await send()
            return await send()
        except ConnectionClosedError as error:
            raise self._unavailable("did not answer, and may have acted", error) from None
        except MCPError as error:
            data = {"code": error.code, "data": error.data}
            raise CapabilityError(error.message, type="McpError", data=data) from None

    async def _client(self) -> Client:
        if self._ready is None or self._ended.is_set():
            self._ready, self._ended = self._loop.create_future(), asyncio.Event()
            holder = asyncio.create_task(self._hold(self._ready, self._ended))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._ready)

    async def _hold(self, ready: asyncio.Future[Client], ended: asyncio.Event) -> None:
        """Keep one connection open until `ended`. The SDK must be opened and closed by one task."""
        transport = self._http() if self._server.url else self._stdio(ended)
        try:
            with anyio.fail_after(seconds(self._server.start_timeout)) as starting:
                # `ToolSignature` checks results, against the schemas that programs were shown.
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    starting.deadline = float("inf")
                    ready.set_result(client)
                    await ended.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(self._unavailable("did not start", error))
        finally:
            ended.set()

    async def _close(self) -> None:
        self._ended.set()
        await asyncio.gather(*self._holders)

    @asynccontextmanager
    async def _stdio(self, ended: asyncio.Event) -> AsyncIterator[Any]:
        names = " ".join(self._variables)
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", str(_KEEPER), str(os.getpid()), names, *(self._server.command or ())],
            env=dict(self._variables),
            cwd=self._server.cwd,
        )
        async with (
            stdio_client(parameters, sys.__stderr__ or sys.stderr) as (incoming, outgoing),
            _watched(incoming, ended.set) as relayed,
        ):
            yield relayed, outgoing

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        token = self._variables.get(self._server.token_env or "")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)  # a call has a timeout of its own
        async with (
            httpx2.AsyncClient(headers=headers, timeout=timeout) as http,
            streamable_http_client(
                self._server.url or "",
                http_client=http,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _unavailable(self, what: str, error: BaseException) -> CapabilityError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        why = "its start_timeout passed" if isinstance(error, TimeoutError) else str(error)
        return CapabilityError(f"the MCP server {self._name} {what}: {why}", type="McpUnavailable")


@asynccontextmanager
async def _watched(incoming: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Relay a server's messages, and call `on_end` as soon as they end.

    The SDK reveals that a server has exited only by failing the next request.
    """
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def relay() -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
        on_end()

    with receiver:
        async with anyio.create_task_group() as group:
            group.start_soon(relay)
            yield receiver
            group.cancel_scope.cancel()
