"""Commands about a program's source."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import asdict, replace

from ripresa.cli import exits
from ripresa.cli.inputs import ProgramFile, Transient
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Diagnostic, Manifest, Profile, Source

if TYPE_CHECKING:
    from ripresa import InvalidProgram
    from ripresa.protocol.views import Views
    from ripresa.runtime.role_access import Reach


def check(invocation: Invocation, file: ProgramFile, transient: Transient = False) -> int:
    """Find a program's problems, and show what it may touch."""
    profile: Profile = "transient" if transient else "durable"
    if invocation.is_remote:
        with invocation.client() as server:
            checked = server.examine(file, profile=profile, views=invocation.json)
    else:
        checked = _examine(invocation, file, profile)
    found, manifest, roles = checked.diagnostics, checked.manifest, checked.roles
    sound = all(each.severity != "error" for each in found)
    if invocation.json:
        reach = {"roles": roles} if manifest.roles else {}
        invocation.out.write_json(asdict(checked.views) | {"diagnostics": found} | reach)
    else:
        invocation.err.write(programs.diagnostics(found, checked.source, file.parent))
        invocation.out.write([programs.verdict(file, found)])
        if sound:
            invocation.out.write([*programs.manifest(manifest), *programs.roles(roles)])
    return exits.DONE if sound else exits.REFUSED


class _Checked(NamedTuple):
    """What a server also says of a program."""

    source: Source
    manifest: Manifest
    diagnostics: list[Diagnostic]
    roles: "dict[str, Reach]"
    views: "Views | None"


def _examine(invocation: Invocation, file: Path, profile: Profile) -> _Checked:
    from ripresa.app import App
    from ripresa.compiler import compile_file, examine
    from ripresa.runtime.diagnosis import diagnose
    from ripresa.runtime.role_access import reach_of

    app, config = invocation.app or App(), invocation.config
    if invocation.json:
        artifact, views = examine(file, config.limits)
    else:
        artifact, views = compile_file(file, config.limits), None
    found = diagnose(artifact, profile, app, [config.policy])
    if invocation.lacks_app:
        found = _blame_missing_app(found, "warning")
    roles = reach_of(artifact.manifest, app, config.policy)
    return _Checked(artifact.source, artifact.manifest, found, roles, views)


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
