"""Arguments that several commands take."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits

ProgramFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="FILE", help="A Python or JavaScript file that defines run(ctx).")
]
RunId: TypeAlias = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
Params: TypeAlias = Annotated[
    str, typer.Option(metavar="JSON", help="The run's input: JSON, @file, or @- for stdin.")
]
Transient: TypeAlias = Annotated[
    bool, typer.Option("--transient", help="Use the transient profile: bounded, never resumed.")
]


def json_value(given: str, name: str, limits: Limits) -> Any:
    """The value of an argument that is JSON text, `@file` or `@-`."""
    if given.startswith("@"):
        name = "stdin" if given == "@-" else given[1:]
        given = _read(given[1:], name, limits.value_bytes)
    try:
        return json.loads(given)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Refused(f"{name} is not JSON: {place}: {error.msg.removesuffix(' at')}") from None
    except RecursionError:
        raise Refused(f"{name} nests deeper than the limit value_depth") from None
    except ValueError:
        raise Refused(f"{name} has an integer of more than 4,000 digits") from None


def _read(path: str, name: str, most_bytes: int) -> str:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise Refused(f"{name} is over the limit value_bytes ({most_bytes:,})")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"cannot read {name!r}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Refused(f"{name} is not UTF-8 text: see byte {error.start}") from None
