"""How a command's signature says what it takes, and what Click is told of that."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import click


class Argument(NamedTuple):
    """In `Annotated`, marks a parameter that is given by position."""

    metavar: str
    help: str


class Option(NamedTuple):
    """In `Annotated`, marks a parameter that is given by a flag, by default its own name."""

    metavar: str | None = None
    help: str = ""
    flags: tuple[str, ...] = ()
    bounds: tuple[int, int] | None = None


def parameters_of(function: Callable[..., object]) -> list[click.Parameter]:
    """Click's parameters for all of a function's but the first, which is the invocation."""
    _, *own = inspect.signature(function).parameters.values()
    return [_parameter(each) for each in own]


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    kind, mark = get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        kind, _none = get_args(kind)
    if repeats := get_origin(kind) is list:
        (kind,) = get_args(kind)

    required = parameter.default is parameter.empty
    settings: dict[str, Any] = {"help": mark.help, "required": required}
    if not required and parameter.default is not None:
        settings["default"] = parameter.default
    if repeats:
        settings["callback"] = lambda _context, _parameter, given: list(given) or None

    if isinstance(mark, Argument):
        metavar = (mark.metavar if required else f"[{mark.metavar}]") + "..." * repeats
        count = -1 if repeats else 1
        return click.Argument(
            [parameter.name], type=_type(kind), metavar=metavar, nargs=count, **settings
        )
    flags = mark.flags or (f"--{parameter.name.replace('_', '-')}",)
    if kind is bool:
        return click.Option([*flags, parameter.name], is_flag=True, **settings)
    return click.Option(
        [*flags, parameter.name],
        type=click.IntRange(*mark.bounds) if mark.bounds else _type(kind),
        metavar=mark.metavar,
        multiple=repeats,
        show_default=bool(settings.get("default")),
        **settings,
    )


def _type(kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    return click.Path(path_type=Path) if kind is Path else kind
