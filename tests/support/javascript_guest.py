"""Drives the JavaScript engine in process, as a host would."""

import json
from unittest.mock import patch

from ripresa.compiler import compile_source
from ripresa.guests.errors import Evicted
from ripresa.guests.javascript.engine import Engine
from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Abandon, Begin, Completion, Note, Raise, Request, Return
from ripresa.protocol.limits import DEFAULT_LIMITS

BOOM = Failure("StepError", "Boom", "it broke", '{"code":7}')


def compiled(text, files=None):
    return compile_source(Source("javascript", "main.js", {"main.js": text, **(files or {})}))


def engine_for(text, files=None, limits=DEFAULT_LIMITS):
    # The guest must cope with the mistakes that `check` misses, so here it is to miss them all.
    with patch("ripresa.compiler.pipeline.check_program", return_value=([], ())):
        artifact = compiled(text, files)
    assert artifact.code, artifact.diagnostics
    return Engine(artifact.code, limits, excuse_run=lambda: None)


def in_style(style, text):
    """`text` is in the async style; without its keywords it is in the blocking one."""
    return text if style == "async" else text.replace("async ", "").replace("await ", "")


class Run:
    def __init__(self, program, params="null", *, seed="seed", transient=False, **options):
        engine = program if isinstance(program, Engine) else engine_for(program, **options)
        self.engine = engine
        self.execution = engine.open()
        self.events = []
        self.evictions = 0
        self.commands = []
        self.pending = {}
        self.held = {}
        self.feed(Begin("r-1", params, seed, 100.0, transient))

    def feed(self, event):
        try:
            commands = self.execution.feed(event)
        except Evicted:
            self.replay()
            commands = self.execution.feed(event)
        self.events.append(event)
        self.commands += commands
        for command in commands:
            if isinstance(command, Request):
                assert command.key not in self.pending
                self.pending[command.key] = command
            elif isinstance(command, Abandon):
                del (self.held if command.key in self.held else self.pending)[command.key]
        return commands

    def replay(self):
        self.evictions += 1
        self.execution.close()
        self.execution = self.engine.open()
        again = [command for event in self.events for command in self.execution.feed(event)]
        assert again == self.commands

    def waiting(self):
        """The capability, or else the operation, of each pending step."""
        return [_name(request) for request in self.pending.values()]

    def answer(self, name, value="null", error=None, at=100.0):
        key = next(key for key, request in self.pending.items() if _name(request) == name)
        request = self.pending.pop(key)
        if request.op == "lock" and error is None:
            self.held[key] = request
        return self.feed(Completion(key, at, value, error))

    def finish(self):
        """Answers steps in order: "fail" with an error, any other with its argument `v`."""
        while self.pending and not self.ended:
            request = next(iter(self.pending.values()))
            value = json.dumps(json.loads(request.input).get("args", {}).get("v"))
            self.answer(_name(request), value, BOOM if _name(request) == "fail" else None)
        return self

    def of(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    @property
    def ended(self):
        return bool(self.commands) and isinstance(self.commands[-1], Return | Raise)

    @property
    def result(self):
        assert isinstance(self.commands[-1], Return), self.commands[-1]
        return json.loads(self.commands[-1].value)

    @property
    def error(self):
        assert isinstance(self.commands[-1], Raise), self.commands[-1]
        return self.commands[-1].error

    @property
    def logs(self):
        return [note.text for note in self.of(Note) if note.op == "log"]


def _name(request):
    return json.loads(request.input).get("name", request.op)
