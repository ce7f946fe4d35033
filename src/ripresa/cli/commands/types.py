"""The command that prints what is generated from the host API, or from the app."""

from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.protocol.errors import Refused

_SCHEMA_HELP = "Print the host API's JSON Schema instead."
_PYTHON_HELP = "Print a stub of the app for Python programs instead, to save as app_types.py."


def types(
    invocation: Invocation,
    schema: Annotated[bool, Option(help=_SCHEMA_HELP)] = False,
    python: Annotated[bool, Option(help=_PYTHON_HELP)] = False,
) -> int:
    """Print the types of ctx for JavaScript, to save as ripresa.d.ts."""
    from ripresa.typegen.schema import schema_text
    from ripresa.typegen.typescript import declarations

    if schema and python:
        raise Refused("give --schema or --python, not both")
    text = schema_text() if schema else _stub_of_app(invocation) if python else declarations()
    if invocation.json and not schema:
        invocation.out.write_json({"declarations": text})
    else:
        invocation.out.write([line] for line in text.splitlines())
    return exits.DONE


def _stub_of_app(invocation: Invocation) -> str:
    from ripresa.app.descriptions import describe_capability, describe_entity
    from ripresa.typegen.app_stub import app_stub
    from ripresa.typegen.app_surface import app_surface

    if (app := invocation.app) is None:
        raise Refused(
            "--python needs the app: give --app, or name it in ripresa.toml, and use no server"
        )
    capabilities = [describe_capability(app, name) for name in sorted(app.capabilities)]
    entities = [describe_entity(app, name) for name in sorted(app.entities)]
    return app_stub(app_surface(capabilities, entities))
