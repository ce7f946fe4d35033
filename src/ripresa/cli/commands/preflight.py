"""The command that tries an app against a store, before a deploy."""

from ripresa.cli import exits
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.views import catalog
from ripresa.protocol.errors import Refused


def preflight(invocation: Invocation) -> int:
    """List the unfinished runs and stored entities that the app could not serve."""
    if invocation.lacks_app:
        raise Refused(f"there is no app to try; {HOW_TO_GIVE_AN_APP}")
    # With a mistyped store there would be no problems to find, and the check would pass.
    invocation.require_store("there is nothing to try the app against")
    with invocation.client(invocation.app) as client:
        misfits = client.preflight()
    invocation.print(misfits, catalog.misfits(misfits))
    return exits.FAILED if misfits else exits.DONE
