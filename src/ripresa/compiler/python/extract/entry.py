"""Finds a workflow's own definition in its module, or in the factory that made it."""

import ast
from collections.abc import Callable
from contextlib import suppress
from inspect import unwrap
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ripresa.compiler.python.extract.modules import Branching, Module, NoSource, Scope, Statement
from ripresa.compiler.python.extract.uses import Function, dotted

EDITED = "has been edited since it was imported"


class Entry(NamedTuple):
    statement: Statement
    node: Function
    decorators: list[ast.expr]  # those that are part of the workflow
    frames: list[ast.stmt]  # the statements around it, if it is not at the top level


def find_entry(function: Callable[..., Any], module: Module) -> Entry:
    """Raises `NoSource` if the module's text does not hold the function."""
    inner = unwrap(function)
    if module.is_edited(inner.__code__):
        raise NoSource(f"{module.file.path} {EDITED}")
    *frames, node = module.nodes_around(inner.__code__) or [ast.Pass()]
    if not isinstance(node, Function):
        raise NoSource(f"there is no `def` for it in {module.file.path}")
    if node in module.top.statements and all(isinstance(each, Branching) for each in frames):
        scope, frames = module.top, []
    else:
        scope = module.factory(frames, _closed_over(inner))
    # Decorators above the app's own did not touch what it registered.
    decorators = [] if function is inner else node.decorator_list
    own = [number for number, each in enumerate(decorators) if _is_the_apps(each, scope)]
    return Entry(scope.statements[node], node, decorators[own[-1] + 1 if own else 0 :], frames)


def _is_the_apps(decorator: ast.expr, scope: Scope) -> bool:
    path = dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
    value = scope.values_along(path)[-1] if path else None
    return (value.__name__ if type(value) is MethodType else "".join(path[-1:])) == "workflow"


def _closed_over(function: Callable[..., Any]) -> dict[str, Any]:
    """The values of the factory's variables, as far as its functions still hold them."""
    values: dict[str, Any] = {function.__name__: function}
    factory = function.__qualname__.partition(".<locals>.")[0] + ".<locals>."
    found: list[Any] = [function]
    for each in found:
        if issubclass(type(each), type) and each.__qualname__.startswith(factory):
            found += (member for member in vars(each).values() if type(member) is FunctionType)
        elif type(each) is FunctionType and (each := unwrap(each)).__qualname__.startswith(factory):
            for name, cell in zip(each.__code__.co_freevars, each.__closure__ or (), strict=True):
                if name not in values:
                    with suppress(ValueError):  # The factory has not set it yet.
                        values[name] = cell.cell_contents
                        found.append(values[name])
    return values
