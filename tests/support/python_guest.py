"""Feed events to the Python engine, in this process or in a real guest."""

import ast
import asyncio
import json
from contextlib import contextmanager
from itertools import count
from textwrap import dedent

from ripresa.compiler import compile_source, source_from_text
from ripresa.compiler.plan import FilePlan, Plan
from ripresa.compiler.python.lower import lower
from ripresa.guests.pool import GuestPool
from ripresa.guests.python.engine import Engine
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import (
    Abandon,
    Begin,
    Cancel,
    Completion,
    Feed,
    Note,
    Raise,
    Request,
    Return,
)
from ripresa.protocol.limits import Limits

_tenants = count()


def plan(text, siblings=None):
    files = {}
    for path, source in {"main.py": text, **(siblings or {})}.items():
        source = dedent(source).lstrip("\n")
        files[path] = FilePlan(path, source, ast.parse(source))
    return Plan("main.py", files)


def engine(text, siblings=None, **limits):
    return Engine(lower(plan(text, siblings)), Limits(**limits))


@contextmanager
def guests(packages=()):
    """Gives a function like `engine`, each of whose results has a new guest process."""

    async def open_pool():
        return GuestPool(
            Limits(guest_cpu_seconds=60), sandbox=True, packages={"pydantic", *packages}
        )

    with asyncio.Runner() as runner:
        pool = runner.run(open_pool())
        try:
            yield lambda text: _Guest(runner, pool, text)
        finally:
            runner.run(pool.close())


class _Guest:
    def __init__(self, runner, pool, text):
        self.runner, self.pool = runner, pool
        self.artifact = compile_source(source_from_text(dedent(text).lstrip("\n"), "python"))
        assert not self.artifact.errors("durable")
        self.tenant = str(next(_tenants))

    def open(self):
        return _Execution(self.runner, self.pool.open(self.artifact, tenant=self.tenant))


class _Execution:
    def __init__(self, runner, session):
        self.runner, self.session = runner, session

    def feed(self, event):
        async def send():
            return await self.session.send(Feed([event]))

        return self.runner.run(send()).commands

    def close(self):
        async def close():
            self.session.close()

        self.runner.run(close())


class Run:
    """Steps are named by their capability, or by their operation if they have none."""

    def __init__(self, program, params=None, *, seed="seed", transient=False):
        self.execution = (engine(program) if isinstance(program, str) else program).open()
        self.pending = {}
        self.held = {}
        self.requests = []
        self.abandoned = []
        self.logs = []
        self.ending = None
        self.feed(Begin("r-1", json.dumps(params), seed, 100.0, transient))

    def feed(self, event):
        commands = self.execution.feed(event)
        for command in commands:
            match command:
                case Request():
                    self.pending[command.key] = command
                    self.requests.append(command)
                case Abandon():
                    request = self.pending.pop(command.key, None) or self.held.pop(command.key)
                    self.abandoned.append(name(request))
                case Note("log"):
                    self.logs.append(command.text)
                case Return() | Raise():
                    self.ending = command
                    self.execution.close()
        return commands

    @property
    def waiting(self):
        return [name(request) for request in self.pending.values()]

    def complete(self, step, value=None, *, error=None, at=100.0):
        key = next(key for key, request in self.pending.items() if name(request) == step)
        return self._answer(key, value, error, at)

    def _answer(self, key, value, error=None, at=100.0):
        request = self.pending.pop(key)
        if request.op == "lock" and error is None:
            self.held[key] = request
        self.feed(Completion(key, at, json.dumps(value), error))
        return self

    def fail(self, step, kind="StepError"):
        return self.complete(step, error=Failure(kind, "Declined", "no funds", '{"code":51}'))

    def cancel(self):
        self.feed(Cancel(100.0))
        return self

    def finish(self):
        """Answer each step with its own `args`, oldest first."""
        while self.pending and self.ending is None:
            for key in list(self.pending):
                if self.ending is None and (request := self.pending.get(key)):
                    self._answer(key, json.loads(request.input).get("args"))
        return self

    @property
    def result(self):
        assert isinstance(self.ending, Return), self.ending or self.waiting
        return json.loads(self.ending.value)

    @property
    def error(self):
        assert isinstance(self.ending, Raise), self.ending or self.waiting
        return self.ending.error


def name(request):
    return json.loads(request.input).get("name", request.op)
