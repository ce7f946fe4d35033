"""The command that lists the workers of a store."""

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import catalog


def workers(invocation: Invocation) -> int:
    """List the live workers, with their versions, offers and load."""
    found = invocation.stored(lambda client: client.workers())
    invocation.print_list(found, catalog.workers, "workers")
    return exits.DONE
