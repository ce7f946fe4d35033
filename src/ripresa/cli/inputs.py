"""Arguments that several commands take."""

import json
import os
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from ripresa.cli.parameters import Argument, Option
from ripresa.protocol import values
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import checked_name
from ripresa.protocol.labels import HIGHEST_PRIORITY, parsed_labels
from ripresa.protocol.limits import Limits

_TOKEN_BYTES = 4096

ProgramFile: TypeAlias = Annotated[
    Path, Argument("FILE", "A Python, JavaScript or TypeScript file that defines run(ctx).")
]
ProgramOrName: TypeAlias = Annotated[
    str,
    Argument("PROGRAM", "A workflow's NAME[@version], a file, or a machine."),
]
FileOrName: TypeAlias = Annotated[str, Argument("PROGRAM", "A workflow of the app, or a file.")]
PageSize: TypeAlias = Annotated[int, Option("N", "List at most this many.", bounds=(1, 1_000_000))]
RunId: TypeAlias = Annotated[str, Argument("ID", "The run's id.")]
NewId: TypeAlias = Annotated[
    str | None, Option("ID", "Name the run. The same id and input again attaches to it.")
]
Params: TypeAlias = Annotated[str, Option("JSON", "The run's input: JSON, @file, or @- for stdin.")]
Transient: TypeAlias = Annotated[
    bool, Option(help="Use the transient profile: bounded, never resumed.")
]
Priority: TypeAlias = Annotated[
    int,
    Option(
        "N",
        "Go ahead of runs with a lower one. The default is 0.",
        bounds=(-HIGHEST_PRIORITY, HIGHEST_PRIORITY),
    ),
]
Labels: TypeAlias = Annotated[
    list[str] | None, Option("NAME=VALUE", "Label the run and its children. Repeat it for more.")
]


def labels_of(given: list[str] | None) -> dict[str, str]:
    return parsed_labels(given or (), "--label")


def program_of(given: str) -> Path | str:
    """A name has no slash, and one that ends like a source file is taken for a file."""
    is_file = "/" in given or Path(given).suffix in (
        ".py",
        ".js",
        ".mjs",
        ".cjs",
        ".ts",
        ".mts",
        ".tsx",
    )
    return Path(given) if is_file else given


def check_new_id(id: str | None) -> None:
    """Check the id before a store is opened, so that a bad one creates no store."""
    if id is not None:
        checked_name(id, "run id")


def duration_seconds(given: str, name: str) -> float:
    """Parse a duration. It needs a unit, so that `--older-than 30` is not half a minute."""
    try:
        return seconds(given)
    except Refused:
        raise Refused(
            f"{name} takes a duration such as 90s, 2h or 30d, not {given!r:.60}"
        ) from None


def past_moment(given: str | None, name: str) -> float | None:
    """Epoch seconds, from an age or a date. A date is in local time, as those that we show are."""
    if given is None:
        return None
    with suppress(Refused):
        return time.time() - seconds(given)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(given).timestamp()
    raise Refused(
        f"{name} takes an age such as 2h, or a date such as 2030-01-31 or 2030-01-31T09:00,"
        f" not {given!r:.60}"
    )


def json_value(given: str, name: str, limits: Limits) -> Any:
    """The value of an argument that is JSON text, `@file` or `@-`."""
    root = name.removeprefix("--")
    if given.startswith("@"):
        name = "stdin" if given == "@-" else given[1:]
        given = _read(given[1:], name, limits.value_bytes)
    try:
        value = json.loads(given)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Refused(f"{name} is not JSON: {place}: {error.msg.removesuffix(' at')}") from None
    except RecursionError:
        raise Refused(f"{name} nests deeper than the limit value_depth") from None
    except ValueError:
        raise Refused(f"{name} has an integer of more than 4,000 digits") from None
    values.encode(value, root, limits)  # It is checked now, so that a bad value creates no store.
    return value


def token_in(file: str | None) -> str:
    """The token in the file, or else in the environment.

    Errors do not name the file, since the user may have given the token itself by mistake.
    """
    if file is not None:
        return _read(file, "--token-file", _TOKEN_BYTES, "the size of a token").strip()
    if token := os.environ.get("RIPRESA_TOKEN", "").strip():
        return token
    raise Refused("a server needs a token: set RIPRESA_TOKEN, or give --token-file FILE")


def _read(path: str, name: str, most_bytes: int, limit: str = "the limit value_bytes") -> str:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise Refused(f"{name} is over {limit} ({most_bytes:,})")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"cannot read {name!r}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Refused(f"{name} is not UTF-8 text: see byte {error.start}") from None
