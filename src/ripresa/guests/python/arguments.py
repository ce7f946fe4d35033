"""Turns the arguments of a call of `ctx` into the fields of an operation."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from ripresa.protocol import operations
from ripresa.protocol.operations import Operation

Fields: TypeAlias = dict[str, Any]

_MAY_BE_DICT = (Raw, Any, operations.TakenRequest)


def binder(operation: type[Operation]) -> Callable[[tuple[Any, ...], Fields], Fields]:
    """Return a function that turns the arguments of a call into the operation's fields."""
    names = operation.__struct_fields__[: operation.positional]
    # These positions take a dict as their value. In any other, a final dict holds the remaining
    # fields.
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


def validated(operation: type[Operation], fields: Fields) -> Any:
    """Validate the fields of an operation that stays in the guest, since the host never will."""
    try:
        return msgspec.convert(fields, operation)
    except msgspec.ValidationError as error:
        raise TypeError(f"ctx.{operation.op}: {error}") from None
