"""Builds the class of `ctx`, with one method for each row of the table of operations."""

import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeAlias

from msgspec.structs import replace

from ripresa import program
from ripresa.guests import draws
from ripresa.guests.python.arguments import binder, validated
from ripresa.guests.python.failures import clipped
from ripresa.guests.python.forks import Fork, Race, require_function
from ripresa.guests.python.locks import Section
from ripresa.guests.python.run import SCOPE, ConsumingStep, GuestRun, GuestStep, IdleStep
from ripresa.guests.python.typed_calls import TYPED, entity_names
from ripresa.protocol import operations
from ripresa.protocol.errors import BadValue, Refused
from ripresa.protocol.hostapi import Begin
from ripresa.protocol.labels import checked_changes
from ripresa.protocol.limits import Limits
from ripresa.protocol.operations import OPERATIONS, Operation
from ripresa.protocol.values import decode, encode

Method: TypeAlias = Callable[..., Any]

_LONGEST_TARGET = 200
# This names a step's input in errors. It is left out when the error can name a field instead.
_INPUT = "the step's input"


class Context(program.Context):
    def __init__(self, run: GuestRun, begin: Begin) -> None:
        self._run = run
        self.run_id = run.run_id
        self.params = decode(begin.params)

    def __repr__(self) -> str:
        return f"<ctx of {self.run_id}>"


def context_class(limits: Limits) -> type[Context]:
    # A step's input wraps its values in one more object, which must not count against their depth.
    input_limits = replace(limits, value_depth=limits.value_depth + 1)
    methods = {}
    for op, operation in OPERATIONS.items():
        if operation is operations.Lock:
            methods[op] = _lock(input_limits)
        elif operation is operations.DefineQuery:
            methods[op] = _define_query()
        elif operation.mode == "step":
            methods[op] = _step(operation, input_limits)
        elif operation.mode == "note":
            methods[op] = _note(operation, limits)
        elif operation.mode == "scopes":
            methods[op] = _fork(operation)
        else:
            methods[op] = _LOCAL[op]
    return type("Context", (Context,), methods)


def encode_value(run: GuestRun, value: object, name: str, limits: Limits) -> str:
    """Encode `value` as JSON, or raise `TypeError`, which is what programs expect to catch."""
    try:
        text = encode(value, name, limits)
    except BadValue as error:
        raise TypeError(str(error).replace(f"{_INPUT}.", "", 1)) from None
    return run.unknown_fields.restore(value, text)


def _step(operation: type[Operation], limits: Limits) -> Method:
    op = operation.op
    bind = binder(operation)
    idles = operation in (operations.Sleep, operations.JoinRun, operations.Spawn)
    kind = ConsumingStep if operation.consumes else IdleStep if idles else GuestStep
    as_typed = TYPED.get(op)
    spawns = operation is operations.Spawn
    target = next(iter(operation.targets), "")
    # Only a `key` option names the step. A positional `key`, as in an entity's address, does not.
    keyed = "key" in operation.__struct_fields__[operation.positional :]

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        typed = as_typed and as_typed(run, args, keywords)
        fields, read = typed or (bind(args, keywords), None)
        text = encode_value(run, fields, _INPUT, limits)
        scope = SCOPE.get(run.root)
        function, place, _ = run.sites.of_call(sys._getframe(1))
        if keyed and isinstance(own := fields.get("key"), str):
            key = _own_key(run, own)
        elif isinstance(name := fields.get(target), str):
            key = scope.next_key(f"{function}/{op}:{name[:_LONGEST_TARGET]}")
        else:
            key = scope.next_key(f"{function}/{op}")
        # An async program may build several steps before it awaits any, and draw for the next one.
        if run.inheritance is not None and run.old_keys is None:
            run.inheritance.asked(key)
        detached = spawns and fields.get("detach")
        step = (GuestStep if detached else kind)(run, scope, key, op, place or scope.place)
        step.input = text
        step.read = None if read is None else _in_this_context(read)
        return run.style.perform(step)

    return method


def _in_this_context(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Let validators see the caller's context variables, such as the precision of `Decimal`."""
    context = copy_context()
    return lambda text: context.run(read, text)


def _lock(limits: Limits) -> Method:
    bind = binder(operations.Lock)

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        fields = bind(args, keywords)
        fn = fields.pop("fn", None)
        if "entities" in fields:
            fields["entities"] = entity_names(fields["entities"])
        text = encode_value(run, fields, _INPUT, limits)
        function, place, _ = run.sites.of_call(sys._getframe(1))
        place = place or SCOPE.get(run.root).place
        if fn is not None:
            require_function("the section of ctx.lock", fn)
        section = Section(run, f"{function}/{Section.op}", place, text)
        return section if fn is None else section.around(fn)

    return method


def _define_query() -> Method:
    bind = binder(operations.DefineQuery)

    def method(self: Context, /, *args: Any, **keywords: Any) -> None:
        given = validated(operations.DefineQuery, bind(args, keywords))
        require_function("the second argument of ctx.query", given.fn)
        self._run.queries[given.name] = given.fn, copy_context()

    return method


def _own_key(run: GuestRun, own: str) -> str:
    key = "@" + own  # No key that a scope makes starts with "@".
    if key in run.own_keys:
        raise ValueError(f"another step of this run has the key {own!r}")
    run.own_keys.add(key)
    return key


def _fork(operation: type[Operation]) -> Method:
    bind = binder(operation)
    kind = Race if operation is operations.Race else Fork

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        given = validated(operation, bind(args, keywords))
        scope = SCOPE.get(run.root)
        function, place, old_site = run.sites.of_call(sys._getframe(1))
        key = scope.next_key(f"{function}/{operation.op}")
        if run.old_keys is not None:
            key = run.old_keys.for_fork(key, operation.op, old_site)
        return run.style.perform(kind(run, scope, key, place or scope.place, given))

    return method


def _note(operation: type[Operation], limits: Limits) -> Method:
    bind = binder(operation)
    (field,) = operation.__struct_fields__

    def method(self: Context, /, *args: Any, **keywords: Any) -> None:
        value = getattr(validated(operation, bind(args, keywords)), field)
        if operation is operations.SetStatus:
            self._run.note(operation.op, encode_value(self._run, value, "status", limits))
        elif operation is operations.SetLabels:
            try:
                changes = checked_changes(value)
            except Refused as error:
                raise ValueError(f"ctx.set_labels: {error}") from None
            self._run.note(operation.op, encode_value(self._run, changes, "labels", limits))
        else:
            self._run.note(operation.op, clipped(str(value)))

    return method


def next_draw(run: GuestRun) -> tuple[str, str, int]:
    scope = SCOPE.get(run.root)
    scope.draws += 1
    return run.seed, scope.path, scope.draws


def now(self: Context) -> float:
    return self._run.now


def uuid(self: Context) -> str:
    return draws.uuid(*next_draw(self._run))


def random(self: Context) -> float:
    return draws.random(*next_draw(self._run))


_LOCAL: dict[str, Method] = {"now": now, "uuid": uuid, "random": random}
