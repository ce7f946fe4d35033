"""Run a program under plain CPython and in a real guest, on the same virtual clock.

`ctx.call(name, {"value": v, "after": seconds})` gives `v`. The capability "fail" raises.
"""

import asyncio
import inspect
import io
import json
import selectors
import sys
from contextvars import Context
from functools import partial
from itertools import count
from types import ModuleType

from ripresa.compiler import compile_source, source_from_text
from ripresa.program import StepError
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Abandon, Begin, Completion, Feed, Note, Raise, Request, Return


class _Clock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "the program is stuck"
        self.now += timeout
        return []


def _answer(name, args):
    if name == "fail":
        raise StepError("no funds", type="Declined")
    return json.loads(json.dumps(args.get("value")))


class _BlockingContext:
    def call(self, name, args=None):
        return _answer(name, args or {})


class _AsyncContext:
    async def call(self, name, args=None):
        await asyncio.sleep((args or {}).get("after", 0.001))
        return _answer(name, args or {})


def _virtual_loop():
    clock = _Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    return loop


def printed_by_cpython(text):
    output = io.StringIO()
    module = sys.modules["__program__.program"] = ModuleType("__program__.program")
    module.print = partial(print, file=output)

    def main():
        exec(compile(text, "program.py", "exec"), vars(module))
        if not inspect.iscoroutinefunction(module.run):
            return module.run(_BlockingContext())
        with asyncio.Runner(loop_factory=_virtual_loop) as runner:
            return runner.run(module.run(_AsyncContext()))

    try:
        Context().run(main)
    finally:
        del sys.modules[module.__name__]
    return output.getvalue().splitlines()


async def printed_by_guest(pool, text):
    artifact = compile_source(source_from_text(text, "python"))
    assert not artifact.errors("durable")
    session = pool.open(artifact)
    event, due, order, lines = Begin("r", "null", "seed", 0.0, False), {}, count(), []
    while True:
        for command in (await session.send(Feed([event]))).commands:
            match command:
                case Request(key):
                    due[key] = (_completion(command, event.at), next(order))
                case Abandon(key):
                    del due[key]
                case Note(_, line) if not line.startswith("WARNING: "):
                    lines += line.split("\n")
                case Raise(error):
                    return [*lines, str(error)]
                case Return():
                    return lines
        assert due, f"the program is stuck after {lines}"
        event, _ = min(due.values(), key=lambda entry: (entry[0].at, entry[1]))
        del due[event.key]


def _completion(request, now):
    fields = json.loads(request.input)
    args = fields.get("args", {})
    at = now + fields.get("duration", args.get("after", 0.001))
    error = Failure("StepError", "Declined", "no funds") if fields.get("name") == "fail" else None
    return Completion(request.key, at, json.dumps(args.get("value")), error)
