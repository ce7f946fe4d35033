"""The JavaScript that runs before each program, compiled once, in the fork server.

The files in `realm/` set up the built-ins, once for each realm. Those in `run/` hold a run's state,
and are evaluated for each run. Each file has a scope of its own. It reads what earlier files gave
from `realm` or `shared`, and ends by giving its own names to `provide`. Those of a lazy file are
the result of `load(name)`.
"""

import os
import re
from typing import Any, Literal, get_args

import msgspec
import quickjs  # type: ignore[import-untyped]

from ripresa.protocol.operations import OPERATIONS, JoinRun, Operation, Sleep, TakenRequest

Style = Literal["blocking", "async"]

# The globals that hold the engine's callables, until the prelude takes them.
HOST = "host"
ON_ERROR = "onError"

STACK_FRAMES = 64  # the most that QuickJS records

_LAZY = (
    "branches",
    "callbacks",
    "clone",
    "console",
    "inspect",
    "kinds",
    "locks",
    "misfits",
    "report",
    "waits",
)
_FILE = "<prelude>"
# Indentation and comment lines. Bytecode holds the text of each function, and a realm copies it.
_LAYOUT = re.compile(r"^ *(?://.*|/?\*[* /].*)?", re.MULTILINE)


def build(style: Style) -> bytes:
    """Evaluates to `(limits, frozen) => openRun`."""
    rows = {name: msgspec.json.encode(_row(each)).decode() for name, each in OPERATIONS.items()}
    return _compile(
        _text("boot")
        .replace("OPERATION_ROWS", msgspec.json.encode(rows).decode())
        .replace("REALM_PARTS", _blocks("realm", "builtins", "operations", "globals", style))
        .replace("RUN_PARTS", _blocks("run", "values", "errors", "steps", "context", style, "main"))
        .replace("STACK_FRAMES", str(STACK_FRAMES))
    )


def _compile(text: str) -> bytes:
    bytecode: bytes = quickjs.Context().compile(f'"use strict"; {{{text}}}', _FILE)
    return bytecode


def _blocks(folder: str, *names: str) -> str:
    # Blocks cost less than functions would, whose text the bytecode would hold once more.
    return "".join(f"{{{_text(f'{folder}/{name}')}}}" for name in names)


def _text(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), f"{name}.js"), encoding="utf-8") as file:
        return _LAYOUT.sub("", file.read())


def _row(operation: type[Operation]) -> dict[str, Any]:
    fields = msgspec.structs.fields(operation)
    positional, options = fields[: operation.positional], fields[operation.positional :]
    return {
        "name": operation.op,
        "mode": operation.mode,
        "positional": [field.name for field in positional],
        # At any other position, a last object holds the options.
        "takesObject": [field.type in (msgspec.Raw, Any, TakenRequest) for field in positional],
        "target": next(iter(operation.targets), None),
        # A positional `key`, as in an entity's address, does not name the step.
        "keyed": any(field.name == "key" for field in options),
        # It does nothing to the world, so nothing is lost when the program goes on without it.
        "idle": operation.consumes or operation in (Sleep, JoinRun),
        "consumes": operation.consumes,
    }


EAGER = {style: build(style) for style in get_args(Style)}
# Parts that are loaded when they are first needed.
LAZY = {name: _compile(f"(shared, provide) => {_blocks('run', name)}") for name in _LAZY}
LAZY["freeze"] = _compile(f"(realm, onError) => {_blocks('realm', 'freeze')}")
