"""One connection to an MCP server, which is opened again whenever it has ended.

It has an event loop of its own, since an app may serve several runtimes, and may outlive them.
"""

import asyncio
import atexit
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from mcp import Client, ClientSession
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import CallToolResult, Tool, ToolListChangedNotification
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from ripresa.agents import mcp_errors, mcp_transports
from ripresa.agents.mcp_settings import McpServer
from ripresa.protocol.durations import seconds
from ripresa.worker.handlers.base import RetryAfter, StepContext

T = TypeVar("T")

log = logging.getLogger("ripresa")
_CLOSE_SECONDS = 5.0
_CRASH_SECONDS = 0.25
_PING_SECONDS = 10.0
_SHORTEST_PAUSE_SECONDS = 0.1


class _Session:
    """One run of a server's process, or one session over HTTP."""

    def __init__(self) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.Event()
        self.requests = 0  # how many are under way
        self.is_expired = False  # It takes no new request, and ends with its last one.
        self.ping: asyncio.Task[None] | None = None  # the one after the latest cancellation

    async def ping_soon(self, server: ClientSession) -> None:
        """Older Python servers crash at a cancellation, but exit only at the next line of input.

        Until then their other calls hang. And that line is better a ping than a new call, whose
        outcome would be unknown.
        """
        await asyncio.sleep(_CRASH_SECONDS)
        with suppress(MCPError, ValidationError), anyio.move_on_after(_PING_SECONDS):
            try:
                await server.send_ping()
            except ConnectionClosedError:
                self.ended.set()


class Connection:
    def __init__(
        self,
        name: str,
        server: McpServer,
        variables: Mapping[str, str],
        redact: Callable[[str], str],
    ) -> None:
        self._title = f"the MCP server {name}"
        self._server = server
        self._variables = variables
        self._redact = redact
        self._probes = server.probe
        self._session: _Session | None = None
        self._holders: dict[asyncio.Task[None], _Session] = {}
        # By process id. A forked child has no thread for its parent's loop, and must leave it be.
        self._loops: dict[int, asyncio.AbstractEventLoop] = {}
        self._lock = threading.Lock()
        atexit.register(self.close)

    def tools(self) -> list[Tool]:
        """List the tools. A server that asks for a pause gets it, within `start_timeout`."""
        deadline = time.monotonic() + seconds(self._server.start_timeout)
        while True:
            try:
                return self._submit(self._list()).result()
            except RetryAfter as busy:
                pause = max(busy.seconds, _SHORTEST_PAUSE_SECONDS)
                if time.monotonic() + pause > deadline:
                    raise
                time.sleep(pause)

    async def call(self, tool: str, arguments: dict[str, Any], step: StepContext) -> CallToolResult:
        return await asyncio.wrap_future(self._submit(self._call(tool, arguments, step)))

    def close(self) -> None:
        """Stop the server. A later call starts it again."""
        if os.getpid() in self._loops:
            self._submit(self._close()).result()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if (loop := self._loops.get(os.getpid())) is None:
                loop = self._loops[os.getpid()] = asyncio.new_event_loop()
                self._session = None
                name = mcp_transports.THREAD_NAME
                threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, loop)

    async def _list(self) -> list[Tool]:
        async with self._in_session() as (_, client):
            try:
                async with asyncio.timeout(seconds(self._server.start_timeout)):
                    return await _all_tools(client)
            except Exception as error:
                raise mcp_errors.of_setup(f"{self._title} did not list its tools", error) from None

    async def _call(self, tool: str, arguments: dict[str, Any], step: StepContext) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            step.progress({"progress": progress, "total": total, "message": message})

        async def send() -> CallToolResult:
            meta: Any = {"ripresa/idempotency-key": step.idempotency_key}
            async with self._in_session() as (session, client):
                server = client.session
                try:
                    return await client.call_tool(
                        tool, arguments, progress_callback=report, meta=meta
                    )
                except asyncio.CancelledError:
                    if self._server.command and server.initialize_result is not None:
                        session.ping = asyncio.create_task(session.ping_soon(server))
                    raise
                except MCPError as error:
                    session.is_expired |= mcp_errors.is_expired_session(error)
                    raise

        if self._session and self._session.ping:
            await asyncio.shield(self._session.ping)
        try:
            try:
                return await send()
            except MCPError as error:
                if not mcp_errors.is_expired_session(error):
                    raise
            return await send()
        except (MCPError, ValidationError) as error:
            raise mcp_errors.of_call(self._title, error) from None

    @asynccontextmanager
    async def _in_session(self) -> AsyncIterator[tuple[_Session, Client]]:
        session = self._session
        if session is None or session.is_expired or session.ended.is_set():
            session = self._session = _Session()
            holder = asyncio.create_task(self._hold(session))
            self._holders[holder] = session
            holder.add_done_callback(self._holders.pop)
        session.requests += 1
        try:
            yield session, await asyncio.shield(session.client)
        finally:
            session.requests -= 1
            # To end it sooner would leave the other calls without their answers, and so in doubt.
            if session.is_expired and not session.requests:
                session.ended.set()

    async def _hold(self, session: _Session) -> None:
        """Keep a session open until it ends. The SDK must be opened and closed by one task."""
        try:
            try:
                await self._open(session, self._probes)
            except Exception as error:
                has_exited = isinstance(mcp_errors.innermost(error), ConnectionClosedError)
                may_be_old = has_exited and self._probes and self._server.command
                if session.client.done() or not may_be_old:
                    raise
                await self._open(session, probes=False)
        except Exception as error:
            if not session.client.done():
                failure = mcp_errors.of_setup(f"{self._title} did not start", error)
                session.client.set_exception(failure)
                session.client.exception()  # Its callers may all be gone, which is worth no log.
        finally:
            session.ended.set()

    async def _open(self, session: _Session, probes: bool) -> None:
        def on_exit() -> None:
            if session.client.done():
                session.ended.set()

        def expire() -> None:
            session.is_expired = True

        server = self._server
        if server.url:
            token = self._variables.get(server.token_env or "", "").strip()
            if not (token.isascii() and token.isprintable()):
                raise ValueError(f"{server.token_env} has a character that no token can have")
            transport = mcp_transports.http(server.url, token, self._redact, expire)
        else:
            transport = mcp_transports.stdio(server, self._variables, on_exit)
        client = Client(
            transport,
            mode="auto" if probes else "legacy",
            cache=None,
            # `ToolSignature` checks results, against the schemas that programs were shown.
            validate_tool_results=False,
            message_handler=self._on_message,
            middleware=[self._without_invalid_tools],
        )
        with anyio.fail_after(seconds(server.start_timeout)) as scope:
            async with client:
                scope.deadline = float("inf")
                if probes != self._probes:
                    self._probes = probes
                    advice = "set `probe = false` to start it sooner"
                    log.warning("%s exits when asked for its version: %s", self._title, advice)
                session.client.set_result(client)
                await session.ended.wait()
                scope.deadline = anyio.current_time() + _CLOSE_SECONDS

    async def _close(self) -> None:
        loop = asyncio.get_running_loop()
        own = {task: each for task, each in self._holders.items() if task.get_loop() is loop}
        for session in own.values():
            session.ended.set()
        await asyncio.gather(*own)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            log.warning("%s has changed its tools: restart the app to offer them", self._title)

    async def _without_invalid_tools(self, message: MCPMessage[Any], send: SendNext) -> Any:
        """The SDK would refuse a whole page of tools for one that breaks the specification."""
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        valid, version = [], message.context.protocol_version
        for tool in result["tools"]:
            try:
                validate_server_result("tools/list", version, {**result, "tools": [tool]})
            except ValidationError as error:
                if error.errors()[0]["loc"][0] != "tools":
                    return result
                name = tool.get("name") if isinstance(tool, dict) else None
                why = self._redact(mcp_errors.reason(error))
                log.warning("%s: the tool %.60r is left out: %s", self._title, name, why)
            else:
                valid.append(tool)
        return {**result, "tools": valid}


async def _all_tools(client: Client) -> list[Tool]:
    """An empty cursor is a valid one. But some servers mean the end by it, and then refuse it or
    start again from the first page.
    """
    page = await client.list_tools()
    tools, cursors = {tool.name: tool for tool in page.tools}, set()
    while (cursor := page.next_cursor) is not None:
        if cursor in cursors:
            if "" in cursors:
                break
            raise ValueError("its pages go round in a circle")
        cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor or isinstance(error, ConnectionClosedError):
                raise
            break
        tools |= {tool.name: tool for tool in page.tools}
    return list(tools.values())
