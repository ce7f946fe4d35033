"""The command that lists what the reviews of a commit found."""

from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument
from ripresa.cli.views import catalog


def findings(
    invocation: Invocation,
    repo: Annotated[str, Argument("REPO", "The repo's name.")],
    commit: Annotated[str, Argument("COMMIT", "Its id, 7 or more digits of it, or a branch.")],
) -> int:
    """List the reviews of a commit, with their findings."""
    from ripresa.client.listing import COMMIT_ID

    invocation.require_store(f"{commit} has no review")
    # Only a branch has to be looked up in the repo, which the app names.
    with invocation.client(None if COMMIT_ID.fullmatch(commit) else invocation.app) as client:
        found = client.reviews(repo, commit)
    invocation.print(found, catalog.reviews(found.sha, found.reviews))
    return exits.DONE
