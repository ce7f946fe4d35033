"""Runs a lowered JavaScript program, each run in a QuickJS context of its own."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import msgspec
import quickjs  # type: ignore[import-untyped]

from ripresa.guests.javascript import prelude
from ripresa.guests.javascript.services import Services
from ripresa.guests.javascript.stacks import Stacks
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Begin, Command, Completion, Event, Raise
from ripresa.protocol.limits import MIB, Limits
from ripresa.protocol.values import Json

# Well inside the usual 8 MiB, as the engine counts afresh while it loads a part of the prelude.
_STACK_BYTES = 3 * MIB

# With no room for the error, QuickJS throws null, or the binding cannot get its text.
_OUT_OF_MEMORY = ("InternalError: out of memory", "null", "(Failed obtaining")

_decode_commands = msgspec.json.Decoder(list[Command]).decode
_DIGITS = bytes(48 if 48 <= byte <= 57 else byte if byte == 46 else 32 for byte in range(256))
_LONG_NUMBER = b" " + b"0" * 16


class Program(msgspec.Struct):
    """What the compiler's `lower` writes."""

    style: prelude.Style
    scripts: list[tuple[str, str]]  # path and text, in the order of evaluation


class Engine:
    def __init__(self, code: bytes, limits: Limits) -> None:
        self.limits = limits
        self.program = msgspec.json.decode(code, type=Program)
        self.stacks = Stacks(frozenset(path for path, _ in self.program.scripts))
        self.prelude = prelude.build(self.program.style, limits)
        self._spare: tuple[Services, Any] | None = None
        quickjs.Context().eval("new Date(0).getHours()")  # the C library reads the time zone once

    @cached_property
    def scripts(self) -> list[bytes] | Failure:
        """Compiled at the first run, so that the parser meets the program only when confined."""
        context = self.new_context()
        scripts = []
        for path, text in self.program.scripts:
            try:
                scripts.append(context.compile(text, path))
            except quickjs.JSException as error:
                failure = self.stacks.failure_of_engine(str(error))
                if failure.place:
                    return failure
                # The engine gives no place for these.
                message = f"{failure.message} (look at the regular expressions)"
                return msgspec.structs.replace(failure, message=message, place=path)
        return scripts

    def new_context(self) -> Any:
        context = quickjs.Context()
        context.set_memory_limit(self.limits.guest_memory_bytes)
        context.set_max_stack_size(_STACK_BYTES)
        return context

    def open(self) -> Execution:
        return Execution(self)

    def prepare(self) -> None:
        if self._spare is None:
            self._spare = self.fresh_realm()

    def fresh_realm(self) -> tuple[Services, Any]:
        """A context that has run the prelude and nothing else, and its entry function."""
        spare, self._spare = self._spare, None
        if spare is not None:
            return spare
        context = self.new_context()
        scripts = [] if isinstance(self.scripts, Failure) else self.scripts
        services = Services(context, self.prelude.lazy, scripts, self.stacks)
        context.add_callable(prelude.HOST, services.answer)
        return services, context.eval_bytecode(self.prelude.eager)


class Execution:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._services: Services | None = None
        # Functions of the prelude and the context, from `Begin` until `close`.
        self._entry: Any = None
        self._complete: Any = None
        self._poll: Any = None
        self._run_job: Any = None

    def feed(self, event: Event) -> list[Command]:
        stacks = self._engine.stacks
        if isinstance(scripts := self._engine.scripts, Failure):
            return [Raise(scripts)]
        try:
            self._deliver(event, scripts)
            commands = _decode_commands(self._drain())
        except quickjs.JSException as error:
            # Only what no program can catch gets this far.
            if str(error).startswith(_OUT_OF_MEMORY):
                raise MemoryError from None
            return [Raise(stacks.failure_of_engine(str(error)))]
        if commands and type(last := commands[-1]) is Raise:
            last.error = stacks.located(last.error)
        return commands

    def close(self) -> None:
        # Freeing a context runs none of its code.
        if self._services is not None:
            self._services.context = None
        self._services = self._complete = self._poll = self._entry = self._run_job = None

    def _deliver(self, event: Event, scripts: list[bytes]) -> None:
        if isinstance(event, Completion):
            if (error := event.error) is None:
                self._complete(event.key, event.at, event.value, _has_long_integer(event.value))
            else:
                data = (error.data, _has_long_integer(error.data))
                self._complete(event.key, event.at, *data, error.kind, error.type, error.message)
        elif isinstance(event, Begin):
            self._start()
            params = (event.params, _has_long_integer(event.params))
            begin = self._entry("begin")
            begin(event.run_id, *params, event.seed, event.at, event.transient, len(scripts))
        else:
            self._entry("cancel")(event.at)

    def _start(self) -> None:
        self._services, self._entry = self._engine.fresh_realm()
        self._complete = self._entry("complete")
        self._poll = self._entry("poll")
        self._run_job = self._services.context.execute_pending_job

    def _drain(self) -> str:
        run_job = self._run_job
        commands: str | None = None
        while commands is None:
            while run_job():
                pass
            commands = self._poll()
        return commands


def _has_long_integer(text: Json) -> bool:
    """Whether 16 digits start a number, or seem to. If not, plain `JSON.parse` is exact."""
    return len(text) > 15 and _LONG_NUMBER in (b" " + text.encode()).translate(_DIGITS)
