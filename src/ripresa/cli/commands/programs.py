"""Commands about a program's source."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import asdict, replace

from ripresa.cli import exits
from ripresa.cli.inputs import ProgramFile, Transient
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Diagnostic, Profile

if TYPE_CHECKING:
    from ripresa import InvalidProgram
    from ripresa.client.checking import Checked


def check(invocation: Invocation, file: ProgramFile, transient: Transient = False) -> int:
    """Find a program's problems, and show what it may touch."""
    profile: Profile = "transient" if transient else "durable"
    client = invocation.client(invocation.app)

    async def examine() -> "Checked":
        # A runtime can check a file while it is closed, and opening it would create a store.
        async with client if invocation.is_remote else nullcontext():
            return await client.examine(file, profile=profile, views=invocation.json)

    checked = asyncio.run(examine())
    found, manifest, roles = checked.diagnostics, checked.manifest, checked.roles
    if invocation.lacks_app:
        found = _blame_missing_app(found, "warning")
    sound = all(each.severity != "error" for each in found)
    if checked.views is not None:
        access = {"roles": roles} if manifest.roles else {}
        invocation.out.write_json(asdict(checked.views) | {"diagnostics": found} | access)
    else:
        invocation.err.write(programs.diagnostics(found, checked.source, file.parent))
        invocation.out.write([programs.verdict(file, found)])
        if sound:
            invocation.out.write([*programs.manifest(manifest), *programs.roles(roles)])
    return exits.DONE if sound else exits.REFUSED


def refuse(invocation: Invocation, file: Path, error: "InvalidProgram") -> int:
    """Say why a program cannot run."""
    found = error.diagnostics
    if invocation.lacks_app:
        found = _blame_missing_app(found, "error")
    if invocation.json:
        invocation.complain("InvalidProgram", "\n".join(map(str, found)), diagnostics=found)
    else:
        invocation.err.write(programs.diagnostics(found, error.source, file.parent))
        invocation.err.write([programs.verdict(file, found)])
    return exits.REFUSED


def _blame_missing_app(
    found: Sequence[Diagnostic], severity: Literal["error", "warning"]
) -> list[Diagnostic]:
    """Without an app every capability is unknown, which is one problem and not many."""
    of_the_host = ("unknown-role", "unknown-repo", "unknown-knowledge")
    others = [
        replace(each, severity=severity) if each.code in of_the_host else each
        for each in found
        if each.code != "unknown-capability"
    ]
    unknown = [each for each in found if each.code == "unknown-capability"]
    if not unknown:
        return others
    first = min(unknown, key=lambda each: (each.file, each.line, each.column))
    effect = first.message if severity == "error" else "capabilities are not checked"
    message = f"no app was given, so {effect}"
    return [*others, replace(first, message=message, fix=HOW_TO_GIVE_AN_APP, severity=severity)]
