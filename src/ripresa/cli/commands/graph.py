"""The command that draws a program."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import asdict

from ripresa.cli import exits
from ripresa.cli.commands.programs import file_or_name, folder_of
from ripresa.cli.inputs import FileOrName
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.cli.views import programs
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from ripresa.protocol.views import Views

Mermaid = Annotated[bool, Option(help="Print a Mermaid flowchart.")]


def graph(invocation: Invocation, program: FileOrName, mermaid: Mermaid = False) -> int:
    """Draw a program's control flow, with what could not be proven."""
    from ripresa.cli.views.graph import caveats, tree
    from ripresa.cli.views.mermaid import flowchart

    if mermaid and invocation.json:
        raise Refused("give either --mermaid or --json")
    chosen = file_or_name(invocation, program)
    artifact, views = _examine(invocation, chosen)
    found = [each for each in artifact.diagnostics if each.profile is None]
    errors = [each for each in found if each.severity == "error"]
    if invocation.json:
        invocation.out.write_json(asdict(views) | {"diagnostics": found})
    else:
        folder = folder_of(invocation, chosen, artifact.source)
        invocation.err.write(programs.diagnostics(errors, artifact.source, folder))
        if views.topology and mermaid:
            invocation.out.write([line] for line in flowchart(views.topology))
        elif views.topology:
            invocation.out.write(tree(views.topology, artifact.source.entry))
        (invocation.err if mermaid else invocation.out).write(caveats(views.coverage))
    return exits.DONE if views.topology and not errors else exits.REFUSED


def _examine(invocation: Invocation, program: Path | str) -> "tuple[Artifact, Views]":
    from ripresa.compiler import examine

    if isinstance(program, Path):
        return examine(program, invocation.config.limits)
    if invocation.app is None:
        with invocation.client() as server:
            return examine(server.compile(program).source, invocation.config.limits)
    from ripresa.app.workflows import extracted, with_problems

    source, problems = extracted(invocation.app, program)
    artifact, views = examine(source, invocation.config.limits)
    return with_problems(artifact, problems), views
