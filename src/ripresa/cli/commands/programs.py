"""Commands about a program's source."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import asdict, replace

from ripresa.cli import exits
from ripresa.cli.inputs import ProgramFile, Transient
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Artifact, Diagnostic, Profile

if TYPE_CHECKING:
    from ripresa import InvalidProgram


def check(invocation: Invocation, file: ProgramFile, transient: Transient = False) -> int:
    """Find a program's problems, and show what it may touch."""
    runtime = invocation.runtime(invocation.app)
    profile: Profile = "transient" if transient else "durable"

    async def examine() -> tuple[Artifact, Sequence[Diagnostic]]:
        artifact = await runtime.compile(file)
        return artifact, await runtime.check(artifact, profile=profile)

    artifact, found = asyncio.run(examine())
    if invocation.app is None:
        found = _blame_missing_app(found, "warning")
    sound = all(each.severity != "error" for each in found)
    if invocation.json:
        from ripresa.compiler import views_of

        views = views_of(artifact.source, invocation.config.limits)
        invocation.out.write_json(asdict(views) | {"diagnostics": found})
    else:
        invocation.err.write(programs.diagnostics(found, artifact.source, file.parent))
        invocation.out.write([programs.verdict(file, found)])
        invocation.out.write(programs.manifest(artifact.manifest) if sound else [])
    return exits.DONE if sound else exits.REFUSED


def refuse(invocation: Invocation, file: Path, error: "InvalidProgram") -> int:
    """Say why a program cannot run."""
    found = error.diagnostics
    if invocation.app is None:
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
    others = [each for each in found if each.code != "unknown-capability"]
    unknown = [each for each in found if each.code == "unknown-capability"]
    if not unknown:
        return others
    first = min(unknown, key=lambda each: (each.file, each.line, each.column))
    effect = first.message if severity == "error" else "capabilities are not checked"
    message = f"no app was given, so {effect}"
    return [*others, replace(first, message=message, fix=HOW_TO_GIVE_AN_APP, severity=severity)]
