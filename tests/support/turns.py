"""Turns taken by hand: one instance of the core, with no store, worker or guest process."""

import asyncio
import json
from types import SimpleNamespace

import msgspec

from ripresa.core.kinds import load_instance
from ripresa.core.turn import CallOptions, Restores, Turn
from ripresa.protocol.artifact import Manifest, ParamsUse
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Begin, Completion, Raise, Reaction, Request, Return
from ripresa.protocol.journal import JOURNAL_FORMAT, Entry, decode_entry, encode_entry
from ripresa.protocol.limits import DEFAULT_LIMITS
from ripresa.protocol.messages import Address, Finished, Start
from ripresa.protocol.operations import OPERATIONS

CLIENT = Address("client", "token")
_MANIFEST = Manifest(operations=tuple(OPERATIONS), capabilities=("*",), signals=("*",))


class OneVersion:
    """The deploys of an app that has only ever had one version."""

    async def keep(self, manifest):
        return "interface"

    async def compare(self, digests):
        return SimpleNamespace(
            is_unchanged=False, had=lambda name: False, misfit=lambda *_, **__: None
        )

    def state_misfit(self, handler, state):
        return None


class FakeHost:
    """In place of a guest it has `program`, a function from one event to a list of commands."""

    limits, deploys, policies = DEFAULT_LIMITS, OneVersion(), ()
    worker, others = "me", ()
    drives, adopted, stopping, has_room = True, False, False, True
    restores, fair_by = Restores(), ""

    def __init__(self, program):
        self.program = program
        self.handlers = {"work": CallOptions()}
        self.log = []
        self.reporting = set()  # the tickets of attempts whose end is still to come
        self.executing = set()  # the idempotency keys of attempts that have yet to stop

    def options(self, name):
        return self.handlers.get(name)

    def app_has(self, name):
        return name in self.handlers

    def admission(self, workflow):
        return None

    def redact(self, text):
        return text

    def is_running(self, key):
        return key in self.executing

    def will_report(self, ticket):
        return ticket in self.reporting

    def admit(self, effect):
        return self.has_room

    async def finish_hooks(self):
        return ()

    async def peers(self, fresh=False):
        return self.others

    async def journal(self):
        return list(self.log)

    async def artifact(self, source):
        return SimpleNamespace(
            manifest=_MANIFEST,
            versions="",
            imports=(),
            packages=(),
            params=ParamsUse(),
            label_params=(),
            requests=("*",),
        )

    async def feed(self, artifact, feed, tenant, isolated):
        said = [command for event in feed.events for command in self.program(event)]
        return Reaction(said, len(feed.events))


class ByHand:
    """An instance, and the little that a worker does for it: keep its log and note its effects."""

    def __init__(self, key="run/r", program=None):
        self.key, self.now, self.host = key, 1000.0, FakeHost(program)
        self.instance = load_instance(key, [])

    @property
    def status(self):
        return self.instance.head.status

    def take(self, *mail):
        host, turn = self.host, Turn(self.now, self.host)
        asyncio.run(self.instance.take(turn, mail))
        if turn.records:
            stored = encode_entry(Entry(JOURNAL_FORMAT, turn.now, turn.records))
            host.log = [*([] if turn.restart else host.log), decode_entry(stored, self.key)]
        host.reporting -= {each.ticket for each in mail if isinstance(each, Finished)}
        for effect in turn.effects:
            host.reporting.add(effect.ticket)
            host.executing.add(effect.ticket.idempotency_key)
        return turn

    def start(self, **fields):
        return self.take(Start("flow", "{}", "seed", "source", eager=True, **fields))

    def finish(self, effect, value=None, **fields):
        self.host.executing.discard(effect.ticket.idempotency_key)
        return self.take(Finished(effect.ticket, msgspec.json.encode(value).decode(), **fields))

    def fail(self, effect, type="Broken", **fields):
        error = Failure("StepError", type, "it broke")
        return self.finish(effect, error=error, error_types=(type,), **fields)

    def wake(self):
        """Move the clock to the time that the instance asked for, and give it a turn."""
        self.now = self.instance.wake_at
        return self.take()

    def crash(self):
        """Lose everything but the log."""
        self.host.reporting.clear()
        self.host.executing.clear()
        self.instance = load_instance(self.key, self.host.log)


def request(key, op, **fields):
    return Request(key, op, json.dumps(fields), "main.py:1")


def one_step(op, **fields):
    """A program that takes one step, and returns its result or raises its error."""

    def program(event):
        if isinstance(event, Begin):
            return [request("only", op, **fields)]
        if not isinstance(event, Completion):
            return [Raise(Failure("Cancelled", "Cancelled", "cancelled"))]
        error = event.error
        if error is None:
            return [Return(event.value)]
        return [Raise(Failure(error.kind, error.type, error.message, step=event.key))]

    return program


def written(turn):
    return [type(record).__name__ for record in turn.records]


def sent(turn, kind):
    return [message for _, message in turn.sends if isinstance(message, kind)]
