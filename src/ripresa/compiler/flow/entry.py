"""Finds the entry function's second parameter, also behind decorators."""

from typing import NamedTuple

from ripresa.compiler import ir


class Second(NamedTuple):
    parameter: ir.Parameter
    is_wrapped: bool  # A decorator stands before it, and could be called with `ctx` alone.


def second_parameter(entry: ir.Module, functions: list[ir.Function]) -> Second | None:
    """`functions` are those that a call of the entry may go to first."""
    outer = next(filter(None, map(_second, functions)), None)
    written = decorated(entry)
    inner = _second(written) if written else None
    forwards = any(each.kind == "rest" for function in functions for each in function.parameters)
    if inner and (outer or forwards or not functions):
        return Second(inner, is_wrapped=outer is None or outer.default is not None)
    return Second(outer, is_wrapped=False) if outer else None


def has_telling_default(parameter: ir.Parameter) -> bool:
    """Whether its default may be a name that the manifest grants.

    The analysis then takes the parameter for that value alone. The host denies any other name.
    """
    match parameter.default:
        case None | ir.Const(value=None) | ir.Items(items=[]) | ir.Record(entries=[]):
            return False
    return True


def _second(function: ir.Function) -> ir.Parameter | None:
    positional = [each for each in function.parameters if each.kind == "positional"]
    return positional[1] if len(positional) > 1 else None


def decorated(entry: ir.Module) -> ir.Function | None:
    """The entry function as it is written, if it has decorators."""
    for node in reversed(entry.body):
        match node:
            case ir.Assign(target=ir.Name(variable=name), value=ir.CallExpr() as call):
                value: ir.Node = call
                while isinstance(value, ir.CallExpr) and len(value.arguments) == 1:
                    value = value.arguments[0]
                if name is entry.run and isinstance(value, ir.Function):
                    return value
    return None
