"""The command that reads a run's variables."""

from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.inputs import RunId, json_value
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument


def query(
    invocation: Invocation,
    id: RunId,
    name: Annotated[str, Argument("NAME", "The name that the program gave to ctx.query.")],
    args: Annotated[str, Argument("JSON", "A JSON object, @file, or @- for stdin.")] = "{}",
) -> int:
    """Read a run's variables, and print the answer. It changes nothing."""
    from ripresa import OperationFailed

    value = json_value(args, "args", invocation.config.limits)
    invocation.require_store_for(id)
    # The app says which packages the program may import, and which secrets an error must not show.
    with invocation.client(invocation.app) as client:
        try:
            answer = client.get(id).query(name, value)
        except OperationFailed as failure:
            invocation.complain(failure.error.type, str(failure))
            return exits.FAILED
    invocation.out.write_json(answer)
    return exits.DONE
