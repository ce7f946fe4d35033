"""Commands about published workflows."""

from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.admission import admitting
from ripresa.cli.inputs import ProgramFile
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.views import catalog
from ripresa.protocol.errors import NotFound


def publish(
    invocation: Invocation,
    file: ProgramFile,
    name: Annotated[str | None, Option("NAME", "Default: the file's name.")] = None,
) -> int:
    """Make a program the latest version of a workflow."""
    with admitting(invocation, file) as unopened, unopened as client:
        outcome = client.publish(file, name)
    invocation.print(outcome, catalog.publication(outcome))
    return exits.DONE


def workflows(
    invocation: Invocation,
    name: Annotated[str | None, Argument("NAME", "List this one's versions instead.")] = None,
) -> int:
    """List the workflows that are published or deployed."""
    found = invocation.stored(lambda client: client.workflows(name))
    app, stored = invocation.app_if_it_loads(), {each.name for each in found}
    own = [each for each in (app.workflows if app else ()) if name in (None, each)]
    if name is not None and not (found or own):
        raise NotFound(f"no workflow {name!r:.80} is published")
    if found or invocation.json or not own:
        invocation.print_list(found, catalog.versions, "workflows")
    if waiting := [each for each in own if each not in stored]:
        invocation.remark(
            f"in the app, with no version until a run or a worker: {', '.join(waiting)}"
        )
    return exits.DONE
