"""Commands about a program's source."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec.structs import asdict, replace

from ripresa.cli import exits
from ripresa.cli.inputs import Transient, program_of
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.parameters import Argument
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Diagnostic, Profile, Source
from ripresa.protocol.errors import NotFound, Refused

if TYPE_CHECKING:
    from ripresa import InvalidProgram
    from ripresa.client.checking import Checked


_Checked = Annotated[
    str | None, Argument("PROGRAM", "A workflow of the app, or a file. Default: every workflow.")
]


def check(invocation: Invocation, program: _Checked = None, transient: Transient = False) -> int:
    """Find a program's problems, and show what it may touch."""
    profile: Profile = "transient" if transient else "durable"
    client = invocation.client(invocation.app)
    chosen = _all_workflows(invocation) if program is None else [file_or_name(invocation, program)]

    async def examine() -> "list[Checked]":
        # A runtime can check a program while it is closed, and opening it would create a store.
        async with client if invocation.is_remote else nullcontext():
            views = invocation.json
            return [await client.examine(each, profile=profile, views=views) for each in chosen]

    is_sound, as_json = True, {}
    for each, checked in zip(chosen, asyncio.run(examine()), strict=True):
        if invocation.lacks_app:
            checked = replace(
                checked, diagnostics=_blame_missing_app(checked.diagnostics, "warning")
            )
        is_sound &= _is_sound(checked)
        if checked.views is None:
            _show(invocation, each, checked)
        else:
            access = {"roles": checked.roles} if checked.manifest.roles else {}
            as_json[each] = asdict(checked.views) | {"diagnostics": checked.diagnostics} | access
    if invocation.json:
        invocation.out.write_json(as_json if program is None else as_json[chosen[0]])
    return exits.DONE if is_sound else exits.REFUSED


def file_or_name(invocation: Invocation, given: str) -> Path | str:
    """What has no look of a file is a workflow if the app has it, or if a server may."""
    program = program_of(given)
    if isinstance(program, Path) or os.path.isfile(given):
        return Path(given)
    if not (invocation.is_remote or given in invocation.workflows):
        known = ", ".join(invocation.workflows) or "none"
        advice = HOW_TO_GIVE_AN_APP if invocation.lacks_app else f"it has {known}"
        raise NotFound(f"{given!r:.80} is neither a file nor a workflow of the app; {advice}")
    return given


def folder_of(invocation: Invocation, program: Path | str, source: Source) -> Path:
    """Where the paths in the source begin, as seen from the current folder."""
    if not source.function:
        return Path(program).parent
    from ripresa.app.workflows import import_root

    root = invocation.app and import_root(invocation.app, source)
    return Path(os.path.relpath(root or "."))


def refuse(invocation: Invocation, program: Path | str, error: "InvalidProgram") -> int:
    """Say why a program cannot run."""
    found, source = error.diagnostics, error.source
    if invocation.lacks_app:
        found = _blame_missing_app(found, "error")
    if invocation.json:
        invocation.complain("InvalidProgram", "\n".join(map(str, found)), diagnostics=found)
    else:
        folder = folder_of(invocation, program, source)
        invocation.err.write(programs.diagnostics(found, source, folder))
        invocation.err.write([programs.verdict(source.function or program, found)])
    return exits.REFUSED


def _all_workflows(invocation: Invocation) -> list[Path | str]:
    if not invocation.workflows:
        reason = "there is no app here" if invocation.app is None else "the app has no workflow"
        raise Refused(f"name a program to check, since {reason}")
    return [*invocation.workflows]


def _is_sound(checked: "Checked") -> bool:
    return all(each.severity != "error" for each in checked.diagnostics)


def _show(invocation: Invocation, program: Path | str, checked: "Checked") -> None:
    found, source = checked.diagnostics, checked.source
    invocation.err.write(
        programs.diagnostics(found, source, folder_of(invocation, program, source))
    )
    invocation.out.write([programs.verdict(program, found)])
    if _is_sound(checked):
        invocation.out.write(
            [*programs.manifest(checked.manifest, checked.params), *programs.roles(checked.roles)]
        )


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
