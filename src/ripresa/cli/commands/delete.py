"""The command that deletes one run."""

from ripresa.cli import exits
from ripresa.cli.inputs import RunId
from ripresa.cli.invocation import Invocation
from ripresa.cli.views.layout import count, done


def delete(invocation: Invocation, id: RunId) -> int:
    """Delete a finished run, with the children that only it needs."""
    invocation.require_store_for(id)
    with invocation.client() as client:
        number = client.get(id).delete()
    others = f" and {count(number - 1, 'run')} under it" if number > 1 else ""
    invocation.print({"runs": number}, [done(f"deleted run {id}{others}")])
    return exits.DONE
