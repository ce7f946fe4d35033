"""Refusing a bad program with its diagnostics, and before a store is created for it."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from click.exceptions import Exit

from ripresa.cli.commands.programs import refuse
from ripresa.cli.invocation import Invocation
from ripresa.protocol.artifact import Artifact, Profile
from ripresa.protocol.errors import NotFound
from ripresa.util.spelling import closest

if TYPE_CHECKING:
    from ripresa import Client, Diagnostic


@contextmanager
def admitting(
    invocation: Invocation, program: Path | str, profile: Profile = "durable"
) -> Iterator["Client"]:
    """Give an unopened client. If the block raises `InvalidProgram`, show why and exit."""
    from ripresa import InvalidProgram

    client = invocation.client(invocation.app)

    async def check() -> None:
        artifact = await client.compile(program)
        require_no_errors(artifact, await client.check(program, profile=profile))

    try:
        if not invocation.has_store:
            if isinstance(program, Path) or program in invocation.workflows:
                asyncio.run(check())
            elif invocation.app is None or program not in invocation.app.capabilities:
                where = f"there is no store at {invocation.store}"
                raise NotFound(f"no workflow {program!r:.80} is published: {where}")
        yield client
    except NotFound as error:
        if str(error).startswith("no workflow") and (
            close := closest(str(program), invocation.workflows)
        ):
            raise NotFound(f"{error}; did you mean {close!r}?") from None
        for file in (f"{program}.py", f"{program}.js", f"{program}.ts"):
            if os.path.isfile(file):
                raise NotFound(f"{error}; for the file, write {file}") from None
        raise
    except InvalidProgram as error:
        raise Exit(refuse(invocation, program, error)) from None


def require_no_errors(artifact: Artifact, found: "list[Diagnostic]") -> None:
    from ripresa import InvalidProgram

    if errors := [each for each in found if each.severity == "error"]:
        raise InvalidProgram(artifact.source, errors)
