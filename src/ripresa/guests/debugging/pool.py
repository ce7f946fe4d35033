"""A pool whose guests may stop in a debugger, and talk to a terminal."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from msgspec.structs import replace

from ripresa.guests import wire
from ripresa.guests.debugging.terminal import Terminal, breakpoints_are_on, show
from ripresa.guests.forkserver import ForkServer
from ripresa.guests.pipe import Violation
from ripresa.guests.pool import Conversation, GuestPool
from ripresa.guests.process import Guest, Placement
from ripresa.guests.wire import Debug, Setup
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.hostapi import Feed, Note, Reaction


class DebugPool(GuestPool):
    """Runs stop at `breakpoint()`. With `replay`, every run stops as that says instead."""

    def __init__(
        self,
        *args: Any,
        terminal: Terminal | None = None,
        replay: Debug | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self.terminal = terminal or Terminal()
        self._may_stop = True
        self._replay = replay

    @contextmanager
    def without_stops(self) -> Iterator[None]:
        """The runs that begin in this block pass their breakpoints."""
        self._may_stop = False
        try:
            yield
        finally:
            self._may_stop = True

    def open(self, artifact: Artifact, *, tenant: str = "", isolated: bool = False) -> Conversation:
        # A run that stops holds up its whole process, so it gets one to itself.
        is_debugged = self._debug_for(artifact) is not None
        return super().open(artifact, tenant=tenant, isolated=isolated or is_debugged)

    def _new_guest(
        self, run: Conversation, server: ForkServer, setup: Setup, vacated: Callable[[Guest], None]
    ) -> Guest:
        debug = self._debug_for(run.artifact)
        if debug is None or run.sharing_limit > 1:
            return super()._new_guest(run, server, setup, vacated)
        return _DebuggedGuest(server, setup, vacated, debug, self.terminal)

    def _debug_for(self, artifact: Artifact) -> Debug | None:
        source = artifact.source
        if self._replay is not None:
            return self._replay
        if source.language != "python" or not self._may_stop or not breakpoints_are_on():
            return None
        has_breakpoint = any("breakpoint" in text for text in source.files.values())
        return Debug(source.files) if has_breakpoint else None


class _DebuggedGuest(Guest):
    """Answers the messages of the guest's debugger, which `wire.DEBUGGER` describes."""

    def __init__(
        self,
        server: ForkServer,
        setup: Setup,
        on_vacancy: Callable[[Guest], None],
        debug: Debug,
        terminal: Terminal,
    ) -> None:
        self._debug = debug
        self._terminal = terminal
        self._is_catching_up = False
        self._messages: asyncio.Queue[Note] = asyncio.Queue(1)
        super().__init__(server, replace(setup, debug=debug), 1, on_vacancy)
        self._relay = asyncio.create_task(self._relay_stops())
        if debug.breaks:
            self._lift_time_limit()

    def feed(self, run: Placement, feed: Feed, alone: bool = False) -> None:
        # A live run that is being replayed has stopped at these breakpoints before.
        self._is_catching_up = feed.quiet > 0 and not self._debug.events
        super().feed(run, feed, alone)

    def stop(self, *args: Any) -> None:
        self._relay.cancel()
        super().stop(*args)

    def _take_reply(self, number: int, reaction: Reaction) -> None:
        if number != wire.DEBUGGER:
            super()._take_reply(number, reaction)
            return
        match reaction.commands:
            case [Note() as message] if self._messages.empty():
                self._messages.put_nowait(message)
            case _:
                raise Violation("a message that no debugger would")

    async def _relay_stops(self) -> None:
        terminal = self._terminal
        while True:
            await self._messages.get()
            if self._is_catching_up or terminal.has_quit:
                self._pipe.send("")
                continue
            self._lift_time_limit()
            async with terminal.taken():
                await self._relay_prompts()
            if terminal.has_quit and self._debug.events:
                self.stop()
            else:
                self._pipe.send("")

    async def _relay_prompts(self) -> None:
        terminal = self._terminal
        if terminal.has_quit:  # That happened while this guest waited for the terminal.
            return
        self._pipe.send("granted")
        while (message := await self._messages.get()).op == "prompt":
            self._pipe.send(await terminal.ask(message.text))
        show(message.text)
        terminal.has_quit = message.op == "quit"

    def _lift_time_limit(self) -> None:
        """Waiting at a prompt counts as computing, and traced code is many times slower."""
        self._limits = replace(self._limits, guest_cpu_seconds=inf)
