"""Commands about a program's source."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import asdict, replace

from ripresa.cli import exits
from ripresa.cli.inputs import ProgramFile, Transient
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Diagnostic

if TYPE_CHECKING:
    from ripresa import InvalidProgram


def check(invocation: Invocation, file: ProgramFile, transient: Transient = False) -> int:
    """Find a program's problems, and show what it may touch."""
    from ripresa.app import App
    from ripresa.compiler import compile_file, examine
    from ripresa.runtime.diagnosis import diagnose
    from ripresa.runtime.reach import reach_of

    app, config = invocation.app or App(), invocation.config
    if invocation.json:
        artifact, views = examine(file, config.limits)
    else:
        artifact = compile_file(file, config.limits)
    found = diagnose(artifact, "transient" if transient else "durable", app, [config.policy])
    if invocation.app is None:
        found = _blame_missing_app(found, "warning")
    sound = all(each.severity != "error" for each in found)
    roles = reach_of(artifact.manifest, app, config.policy)
    if invocation.json:
        reach = {"roles": roles} if artifact.manifest.roles else {}
        invocation.out.write_json(asdict(views) | {"diagnostics": found} | reach)
    else:
        invocation.err.write(programs.diagnostics(found, artifact.source, file.parent))
        invocation.out.write([programs.verdict(file, found)])
        if sound:
            invocation.out.write([*programs.manifest(artifact.manifest), *programs.roles(roles)])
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
