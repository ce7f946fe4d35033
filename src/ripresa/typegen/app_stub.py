"""Generates the stub in which `ctx` knows one app's capabilities and entities by name.

It is a `.py` file that nothing runs, because pyright warns at each import of a lone `.pyi` file.
"""

from textwrap import indent

from ripresa.typegen.app_surface import AppSurface
from ripresa.typegen.python import definitions, spell
from ripresa.typegen.surface import Field, Shape

_HEAD = """\
# Generated from the app by `ripresa types --python`. Do not edit. Save it as app_types.py beside
# a program, and write:
#
#     if TYPE_CHECKING:
#         from app_types import Context
#
#     def run(ctx: "Context"): ...
#
# ruff: noqa
# fmt: off
# mypy: disable-error-code="override"
# pyright: reportIncompatibleMethodOverride=false, reportPrivateUsage=false
# pyright: reportArgumentType=false

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, NoReturn, overload

from typing_extensions import NotRequired, ReadOnly, TypedDict

from ripresa import program
from ripresa.program import Retry, _CallOptions
"""


def app_stub(app: AppSurface) -> str:
    return "\n".join(
        [
            _HEAD,
            *(_shape(shape, "ReadOnly[{}]") for shape in app.inputs),
            *(_shape(shape, "{}") for shape in app.outputs),
            _context("Context", app, is_async=False),
            _context("AsyncContext", app, is_async=True),
        ]
    )


def _shape(shape: Shape, wrapper: str) -> str:
    """It is written as a call, since a key need not be an identifier."""
    fields = "".join(f"    {f.name!r}: {_type(f, wrapper)},\n" for f in shape.fields)
    doc = f"{shape.doc!r}\n" if shape.doc else ""
    return f"{shape.name} = TypedDict({shape.name!r}, {{\n{fields}}})\n{doc}"


def _type(field: Field, wrapper: str) -> str:
    quoted = wrapper.format(repr(spell(field.type)))  # It may name a shape that comes later.
    return quoted if field.required else f"NotRequired[{quoted}]"


def _context(name: str, app: AppSurface, is_async: bool) -> str:
    members = []
    for forms in app.methods.values():
        written = [f"{head}\n    {m.doc!r}\n" for m in forms for head in definitions(m, is_async)]
        if written[1:]:
            members += [f"@overload\n{text}" for text in written]
            start = written[0].partition("(")[0]
            written = [f"{start}(self, *args: Any, **kwargs: Any) -> Any:\n"]
        members.append(f"{written[0]}    raise NotImplementedError\n")
    return f"class {name}(program.{name}):\n" + indent("\n".join(members), "    ")
