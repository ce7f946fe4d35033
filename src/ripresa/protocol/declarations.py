"""A declaration is what a workflow keeps of a capability, machine, entity or other workflow.

The compiler and the guest both bind a call's arguments with this, so `check` and a run agree.
"""

from collections.abc import Collection, Container, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ripresa.protocol.operations import OPERATIONS

Argument = TypeVar("Argument")

# The operations that take each kind of declaration as their target.
TAKEN_BY = {
    "capability": ("call",),
    "machine": ("call",),
    "entity": ("call_entity", "signal_entity", "lock"),
    "workflow": ("spawn",),
}


class Parameters(NamedTuple):
    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    open_ended: bool = False  # It has `**keywords`.

    @classmethod
    def of_machine(cls, fields: Collection[str], with_values: Container[str]) -> "Parameters":
        """A machine's params fill its fields, in order, as for a dataclass."""
        return cls(tuple(fields), (), tuple(name for name in fields if name in with_values))


class Declaration:
    """For an entity's operation, `name` is the entity's."""

    __slots__ = ("kind", "name", "operation", "parameters")

    def __init__(self, kind: str, name: str, parameters: Parameters, operation: str = "") -> None:
        self.kind = kind
        self.name = name
        self.parameters = parameters
        self.operation = operation

    def __repr__(self) -> str:
        return f"{self.name}.{self.operation}" if self.operation else self.name

    def usage(self) -> str:
        if self.kind == "entity":
            return f"ctx.call_entity({self.name}.{self.operation or 'operation'}, key, ...)"
        return f"ctx.{TAKEN_BY[self.kind][0]}({self.name}, ...)"

    def require_taken_by(self, op: str) -> None:
        """Raise `TypeError` unless this can be the operation's target."""
        needs_operation = op in ("call_entity", "signal_entity")
        if op not in TAKEN_BY[self.kind] or needs_operation != bool(self.operation):
            raise TypeError(f"ctx.{op} cannot take the {self.kind} {self}; write {self.usage()}")

    def bind(
        self,
        op: str,
        positional: Sequence[Argument],
        keywords: Mapping[str, Argument],
        complete: bool = True,
    ) -> tuple[dict[str, Argument], dict[str, Argument]]:
        """Split a call into the target's arguments by name, and the options of the operation.

        It raises `TypeError` for a call that does not fit. One that is not `complete` may have
        further arguments.
        """
        in_order, keyword_only, optional, open_ended = self.parameters
        names = in_order + keyword_only
        if len(positional) > len(in_order):
            raise self._misuse(f"takes {len(in_order)} by position, but is given {len(positional)}")
        arguments, options = dict(zip(in_order, positional, strict=False)), {}
        operation = OPERATIONS[op]
        for name, value in keywords.items():
            if name in arguments:
                raise self._misuse(f"is given `{name}` twice")
            if name not in names and name in operation.__struct_fields__[operation.positional :]:
                options[name] = value
            elif name in names or open_ended:
                arguments[name] = value
            else:
                raise self._misuse(f"has no parameter {name!r:.60}")
        for name in names if complete else ():
            if name not in arguments and name not in optional:
                raise self._misuse(f"needs `{name}`")
        return arguments, options

    def _misuse(self, problem: str) -> TypeError:
        taken = ", ".join(self.parameters.positional + self.parameters.keyword_only)
        return TypeError(f"{self} {problem}; it takes: {taken or 'nothing'}")
