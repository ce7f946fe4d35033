"""Checks an operation's literal arguments, with the decoders that the host uses at run time."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import Raw, structs
from msgspec.structs import FieldInfo

from ripresa.compiler.analysis import fields_of
from ripresa.compiler.checks.binding import Binding, usage
from ripresa.protocol import values
from ripresa.protocol.artifact import Diagnostic, Known, KnownCall
from ripresa.protocol.durations import epoch_seconds, positive_seconds, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.operations import OPERATIONS, Retry, time_kind
from ripresa.util.spelling import nearest

_MOST_TARGETS = 16  # Each possible target costs one validation of the arguments.
_RETRY_FIELDS = {field.name: field for field in structs.fields(Retry)}
_RETRY = 'write it as in {"attempts": 3, "backoff": "2s", "on": ["OSError"]}'
_TIMES = {
    "duration": (seconds, "bad-duration", "give seconds, from 0 to 1,000 years"),
    "moment": (epoch_seconds, "bad-moment", "give epoch seconds"),
}
_NEVER_ZERO = ("deadline", "heartbeat_timeout")
_CARRY = "pass text, numbers, booleans, null, lists and objects with text keys"


def check_arguments(binding: Binding) -> Iterator[Diagnostic]:
    yield from binding.problems
    op = binding.use.op
    for field in fields_of(op):
        # A bad capability name is reported with the manifest, so it is skipped here.
        is_capability = OPERATIONS[op].targets.get(field.name) == "capabilities"
        if not is_capability and (known := binding.fields.get(field.name)):
            if field.type is not Any or op in ("set_status", "set_labels"):
                yield from _check_carried(binding, field.name, known)
            yield from _check_field(binding, field, known)
    yield from _check_deadline(binding)


def _check_carried(binding: Binding, path: str, known: Known) -> Iterator[Diagnostic]:
    if known.kind == "invalid":
        reason, _, fix = known.text.partition("; ")
        message = f"{path:.120} cannot be carried: {reason}"
        yield binding.problem(known.at, "bad-value", message, fix or _CARRY)
    for name, part in known.parts.items():
        step = f"[{name}]" if known.kind == "list" else f".{name:.60}"
        yield from _check_carried(binding, path + step, part)


def _check_field(binding: Binding, field: FieldInfo, known: Known) -> Iterator[Diagnostic]:
    op = binding.use.op
    if Retry in get_args(field.type) and known.kind == "object":
        yield from _check_retry(binding, known)
    elif field.type not in (Raw, Any):
        fix = _RETRY if Retry in get_args(field.type) else usage(op)
        yield from _check_type(binding, field, known, fix)
    elif field.name == "args" and known.kind in ("scalar", "list"):
        message = f"the `args` of ctx.{op} are passed by name, so they must be an object"
        yield binding.problem(known.at, "bad-option", message, 'write them as in {"id": 7}')


def _check_retry(binding: Binding, policy: Known) -> Iterator[Diagnostic]:
    for name, part in policy.parts.items():
        if name in _RETRY_FIELDS:
            yield from _check_type(binding, _RETRY_FIELDS[name], part, _RETRY)
        else:
            message, fix = f"`retry` has no option {name!r:.60}", nearest(name, (*_RETRY_FIELDS,))
            yield binding.problem(part.key or part.at, "unknown-option", message, fix)
    attempts, deadline = policy.parts.get("attempts"), policy.parts.get("deadline")
    has_deadline = not policy.complete if deadline is None else deadline.text != "null"
    if attempts is not None and attempts.text == "null" and not has_deadline:
        message, fix = "unlimited attempts need a `deadline`", 'add one, as in "deadline": "1h"'
        yield binding.problem(attempts.at, "bad-option", message, fix)


def _check_type(binding: Binding, field: FieldInfo, known: Known, fix: str) -> Iterator[Diagnostic]:
    if not known.is_whole():
        return
    try:
        value = _decoder(field.type).decode(known.json())
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$", f"`{field.name}")
        message = (
            f"bad `{field.name}` for ctx.{binding.use.op}: {reason[:1].lower()}{reason[1:200]}"
        )
        yield binding.problem(known.at, "bad-option", message, fix)
        return
    if value is not None and (kind := time_kind(field.name, field.type)):
        read, code, fix = _TIMES[kind]
        try:
            read(value)
            if field.name in _NEVER_ZERO:
                positive_seconds(value, field.name)
        except Refused as error:
            message, _, advice = str(error).partition("; ")
            yield binding.problem(known.at, code, message, advice or fix)


@cache
def _decoder(hint: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(hint)


def _check_deadline(binding: Binding) -> Iterator[Diagnostic]:
    op, given = binding.use.op, binding.fields
    length = given.get("duration") or given.get("timeout")
    times = [known for known in (length, given.get("until")) if known and known.text != "null"]
    if len(times) == 2 and all(known.kind == "scalar" for known in times):
        message = f"ctx.{op} takes a duration or `until`, not both"
        yield binding.problem(times[1].key or times[1].at, "bad-arguments", message, "remove one")
    elif op == "sleep" and not times and binding.complete:
        message = "ctx.sleep needs a duration, or `until`"
        yield binding.problem(binding.at, "bad-arguments", message, usage(op))


def known_calls(bindings: Iterable[Binding]) -> Iterator[KnownCall]:
    """Yields the calls of capabilities and entities whose arguments are at least partly literal."""
    for binding in bindings:
        use, fields = binding.use, binding.fields
        targets = [name for name in use.targets.get("name") or () if name.isprintable()]
        if OPERATIONS[use.op].payload != "args" or not targets or len(targets) > _MOST_TARGETS:
            continue
        args = fields.get("args") or Known("object", binding.at, complete=binding.complete)
        if args.kind != "object" or not (args.parts or args.complete):
            continue
        operation = None
        if use.op != "call":
            named = fields.get("operation")
            if not named or not named.text.startswith('"'):
                continue
            operation = values.decode(named.text)
        yield KnownCall(use.op, tuple(sorted(targets)), operation, use.where.file.path, args)
