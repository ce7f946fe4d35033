"""The blocking classes, generated so that type checkers and editors see each of their methods.

The client's modules are read as text, so this works even while the generated file is out of date.
"""

import ast
from pathlib import Path

_CLIENT = Path(__file__).parents[1] / "client"

_OPENING = '''\
"""The blocking form of each method. `python -m ripresa.typegen` writes this file."""

from ripresa.client.entity import Entity
from ripresa.client.facade import Facade, blocking, blocking_handle
from ripresa.client.methods import ClientMethods
from ripresa.client.run import Run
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
            _class("BlockingRun", "run.py", "Run", _RUN_ID),
            _class("BlockingEntity", "entity.py", "Entity"),
            _class("BlockingMethods", "methods.py", "ClientMethods"),
        ]
    )


def _class(name: str, file: str, original: str, members: str = "") -> str:
    module = ast.parse((_CLIENT / file).read_text("utf-8"))
    (definition,) = (
        each for each in module.body if isinstance(each, ast.ClassDef) and each.name == original
    )
    text = f'class {name}(Facade):\n    """`{original}`, blocking."""\n\n{members}'
    for method in definition.body:
        if isinstance(method, ast.AsyncFunctionDef) and not method.name.startswith("_"):
            path = f"{original}.{method.name}"
            if method.returns and ast.unparse(method.returns) == "Run":
                text += f"    {method.name} = blocking_handle({path}, BlockingRun)\n"
            else:
                text += f"    {method.name} = blocking({path})\n"
    return text
