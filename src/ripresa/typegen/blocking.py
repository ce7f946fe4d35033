"""The blocking classes, generated so that type checkers and editors see each of their methods.

The client's modules are read as text, so this works even while the generated file is out of date.
"""

import ast
import re
from pathlib import Path
from textwrap import indent

_CLIENT = Path(__file__).parents[1] / "client"

_OPENING = '''\
"""The blocking form of each method. `python -m ripresa.typegen` writes this file."""
# ruff: noqa
# fmt: off
# mypy: disable-error-code="misc"

from typing import TYPE_CHECKING, Generic

from ripresa.client.entity import Entity
from ripresa.client.facade import Facade, blocking, blocking_handle
from ripresa.client.methods import ClientMethods
from ripresa.client.run import Run
from ripresa.client.typed import E, R

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, TypeVarTuple, Unpack, overload

    from ripresa.client.arguments import Policies
    from ripresa.client.keywords import RunKeywords, ScheduleKeywords, StartKeywords
    from ripresa.client.request import Program, Untyped
    from ripresa.client.starting import Signal
    from ripresa.client.typed import Async
    from ripresa.client.schedules import ScheduleInfo
    from ripresa.protocol.artifact import Profile
    from ripresa.protocol.durations import Duration
    from ripresa.worker.handlers.entity import EntityContext

    A = TypeVar("A")
    P = ParamSpec("P")
    T = TypeVar("T")
    Ts = TypeVarTuple("Ts")
'''
_RUN_ID = """\
    @property
    def id(self) -> str:
        return str(self._target.id)

"""


def blocking_methods() -> str:
    return "\n\n".join(
        [
            _OPENING,
            _class("BlockingRun(Facade, Generic[R])", "run.py", "Run", _RUN_ID),
            _class("BlockingEntity(Facade, Generic[E])", "entity.py", "Entity"),
            _class("BlockingMethods(Facade)", "methods.py", "ClientMethods"),
        ]
    )


def _class(head: str, file: str, original: str, members: str = "") -> str:
    module = ast.parse((_CLIENT / file).read_text("utf-8"))
    (definition,) = (
        each for each in module.body if isinstance(each, ast.ClassDef) and each.name == original
    )
    methods: dict[str, list[ast.AsyncFunctionDef]] = {}
    for method in definition.body:
        if isinstance(method, ast.AsyncFunctionDef) and not method.name.startswith("_"):
            methods.setdefault(method.name, []).append(method)
    body = "".join(_method(original, forms) for forms in methods.values())
    return f'class {head}:\n    """`{original}`, blocking."""\n\n{members}{indent(body, "    ")}'


def _method(original: str, forms: list[ast.AsyncFunctionDef]) -> str:
    """`forms` are the method's overloads, if it has any, and then its implementation."""
    name, gives = forms[-1].name, _result(forms[-1])
    is_own_kind = gives == "BlockingRun[R]"  # The class has no name yet while its body runs.
    if is_own_kind:
        assignment = f"{name} = blocking_handle({original}.{name})\n"
    elif gives == "BlockingRun":
        assignment = f"{name} = blocking_handle({original}.{name}, BlockingRun)\n"
    else:
        assignment = f"{name} = blocking({original}.{name})\n"
    # The type of `blocking` keeps neither overloads nor the type parameter of the class.
    if not forms[1:] and gives != "R" and not is_own_kind:
        return assignment
    declared = indent("".join(map(_declaration, forms)), "    ")
    return f"if TYPE_CHECKING:\n{declared}else:\n    {assignment}"


def _declaration(method: ast.AsyncFunctionDef) -> str:
    head = f"def {method.name}({ast.unparse(method.args)}) -> {_result(method)}:"
    if method.decorator_list:
        return f"@overload\n{head} ...\n"
    return f"{head}\n    {ast.get_docstring(method)!r}\n    ...\n"


def _result(method: ast.AsyncFunctionDef) -> str:
    declared = ast.unparse(method.returns).strip("'") if method.returns else ""
    return re.sub(r"^Run\b", "BlockingRun", declared)
