"""The command that prints what is generated from the host API, or from the app."""

from typing import TYPE_CHECKING, Annotated

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from ripresa.app.app import App
    from ripresa.typegen.app_surface import AppSurface

_SCHEMA_HELP = "Print the host API's JSON Schema instead."
_PYTHON_HELP = "Print a stub of the app for Python programs instead, to save as app_types.py."


def types(
    invocation: Invocation,
    schema: Annotated[bool, Option(help=_SCHEMA_HELP)] = False,
    python: Annotated[bool, Option(help=_PYTHON_HELP)] = False,
) -> int:
    """Print the types of ctx for TypeScript and JavaScript, to save as ripresa.d.ts."""
    from ripresa.typegen.schema import schema_text

    if schema and python:
        raise Refused("give --schema or --python, not both")
    if schema:
        text = schema_text()
    else:
        text = _stub_of_app(invocation) if python else declarations_of(invocation.app_if_it_loads())
    if invocation.json and not schema:
        invocation.out.write_json({"declarations": text})
    else:
        invocation.out.write([line] for line in text.splitlines())
    return exits.DONE


def declarations_of(app: "App | None") -> str:
    from ripresa.typegen.typescript import declarations

    return declarations(None if app is None else _surface_of(app))


def _stub_of_app(invocation: Invocation) -> str:
    from ripresa.typegen.app_stub import app_stub

    if (app := invocation.app) is None:
        raise Refused(
            "--python needs the app: give --app, or name it in ripresa.toml, and use no server"
        )
    return app_stub(_surface_of(app))


def _surface_of(app: "App") -> "AppSurface":
    from ripresa.app.descriptions import describe_capability, describe_entity
    from ripresa.typegen.app_surface import app_surface

    capabilities = [describe_capability(app, name) for name in sorted(app.capabilities)]
    entities = [describe_entity(app, name) for name in sorted(app.entities)]
    return app_surface(capabilities, entities)
