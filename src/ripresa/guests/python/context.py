"""`ctx`, with one method for each row of the operation table."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ripresa import program
from ripresa.guests import draws
from ripresa.guests.python.failures import clipped
from ripresa.guests.python.forks import Fork, Race, require_function
from ripresa.guests.python.locks import Section
from ripresa.guests.python.run import SCOPE, ConsumingStep, GuestRun, GuestStep, IdleStep
from ripresa.protocol import operations
from ripresa.protocol.errors import BadValue
from ripresa.protocol.hostapi import Begin
from ripresa.protocol.limits import Limits
from ripresa.protocol.operations import OPERATIONS, Operation
from ripresa.protocol.values import decode, encode

Fields: TypeAlias = dict[str, Any]
Method: TypeAlias = Callable[..., Any]

_LONGEST_TARGET = 200
_MAY_BE_DICT = (Raw, Any, operations.TakenRequest)
_INPUT = "the step's input"  # left out of a path, which starts at the field


class Context(program.Context):
    def __init__(self, run: GuestRun, begin: Begin) -> None:
        self._run = run
        self.run_id = begin.run_id
        self.params = decode(begin.params)

    def __repr__(self) -> str:
        return f"<ctx of {self.run_id}>"


def context_class(limits: Limits) -> type[Context]:
    input_limits = replace(limits, value_depth=limits.value_depth + 1)
    methods = {}
    for op, operation in OPERATIONS.items():
        if operation is operations.Lock:
            methods[op] = _lock(input_limits)
        elif operation.mode == "step":
            methods[op] = _step(operation, input_limits)
        elif operation.mode == "note":
            methods[op] = _note(operation, limits)
        elif operation.mode == "scopes":
            methods[op] = _fork(operation)
        else:
            methods[op] = _LOCAL[op]
    return type("Context", (Context,), methods)


def carried(value: object, name: str, limits: Limits) -> str:
    """`value` as JSON; for a misfit, an error that programs know how to catch."""
    try:
        return encode(value, name, limits)
    except BadValue as error:
        raise TypeError(str(error).replace(f"{_INPUT}.", "", 1)) from None


def _binder(operation: type[Operation]) -> Callable[[tuple[Any, ...], Fields], Fields]:
    names = operation.__struct_fields__[: operation.positional]
    # At any other position, a last dict holds the remaining fields.
    takes_dict = {
        position
        for position, field in enumerate(msgspec.structs.fields(operation), 1)
        if position <= len(names) and field.type in _MAY_BE_DICT and field.name != "fn"
    }
    aliases = {"op": "operation"} if "operation" in names else {}

    def bind(args: tuple[Any, ...], keywords: Fields) -> Fields:
        last: Fields = {}
        if args and len(args) not in takes_dict and isinstance(args[-1], dict):
            args, last = args[:-1], args[-1]
        if len(args) > len(names):
            raise TypeError(
                f"ctx.{operation.op} takes ({', '.join(names)}) by position and the rest by name,"
                f" but was given {len(args)} by position"
            )
        fields = dict(zip(names, args))  # noqa: B905 (the host reports what is missing)
        if last or keywords:
            for given, value in (*last.items(), *keywords.items()):
                name = aliases.get(given, given)
                if name in fields:
                    raise TypeError(f"ctx.{operation.op} was given {name!r} twice")
                fields[name] = value
        return fields

    return bind


def _checked(operation: type[Operation], fields: Fields) -> Any:
    """For the operations whose fields the host never sees."""
    try:
        return msgspec.convert(fields, operation)
    except msgspec.ValidationError as error:
        raise TypeError(f"ctx.{operation.op}: {error}") from None


def _step(operation: type[Operation], limits: Limits) -> Method:
    op = operation.op
    bind = _binder(operation)
    idles = operation in (operations.Sleep, operations.JoinRun, operations.Spawn)
    kind = ConsumingStep if operation.consumes else IdleStep if idles else GuestStep
    spawns = operation is operations.Spawn
    target = next(iter(operation.targets), "")
    # Elsewhere, as in an entity's address, a positional `key` does not name the step.
    keyed = "key" in operation.__struct_fields__[operation.positional :]

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        fields = bind(args, keywords)
        text = carried(fields, _INPUT, limits)
        scope = SCOPE.get(run.root)
        function, place, _ = run.sites.of_call(sys._getframe(1))
        if keyed and isinstance(own := fields.get("key"), str):
            key = _own_key(run, own)
        elif isinstance(name := fields.get(target), str):
            key = scope.next_key(f"{function}/{op}:{name[:_LONGEST_TARGET]}")
        else:
            key = scope.next_key(f"{function}/{op}")
        detached = spawns and fields.get("detach")
        step = (GuestStep if detached else kind)(run, scope, key, op, place or scope.place)
        step.input = text
        return run.style.perform(step)

    return method


def _lock(limits: Limits) -> Method:
    bind = _binder(operations.Lock)

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        fields = bind(args, keywords)
        fn = fields.pop("fn", None)
        text = carried(fields, _INPUT, limits)
        function, place, _ = run.sites.of_call(sys._getframe(1))
        place = place or SCOPE.get(run.root).place
        if fn is not None:
            require_function("the section of ctx.lock", fn)
        section = Section(run, f"{function}/{Section.op}", place, text)
        return section if fn is None else section.around(fn)

    return method


def _own_key(run: GuestRun, own: str) -> str:
    key = "@" + own  # No key that a scope makes starts with "@".
    if key in run.own_keys:
        raise ValueError(f"another step of this run has the key {own!r}")
    run.own_keys.add(key)
    return key


def _fork(operation: type[Operation]) -> Method:
    bind = _binder(operation)
    kind = Race if operation is operations.Race else Fork

    def method(self: Context, /, *args: Any, **keywords: Any) -> Any:
        run = self._run
        given = _checked(operation, bind(args, keywords))
        scope = SCOPE.get(run.root)
        function, place, old_site = run.sites.of_call(sys._getframe(1))
        key = scope.next_key(f"{function}/{operation.op}")
        if run.old_keys is not None:
            key = run.old_keys.for_fork(key, operation.op, old_site)
        return run.style.perform(kind(run, scope, key, place or scope.place, given))

    return method


def _note(operation: type[Operation], limits: Limits) -> Method:
    bind = _binder(operation)
    (field,) = operation.__struct_fields__

    def method(self: Context, /, *args: Any, **keywords: Any) -> None:
        value = getattr(_checked(operation, bind(args, keywords)), field)
        if operation is operations.SetStatus:
            self._run.note(operation.op, carried(value, "status", limits))
        else:
            self._run.note(operation.op, clipped(str(value)))

    return method


def _next_draw(run: GuestRun) -> tuple[str, str, int]:
    scope = SCOPE.get(run.root)
    scope.draws += 1
    return run.seed, scope.path, scope.draws


def now(self: Context) -> float:
    return self._run.now


def uuid(self: Context) -> str:
    return draws.uuid(*_next_draw(self._run))


def random(self: Context) -> float:
    return draws.random(*_next_draw(self._run))


_LOCAL: dict[str, Method] = {"now": now, "uuid": uuid, "random": random}
