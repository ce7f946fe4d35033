"""The command that lists what the reviews of a commit found."""

import asyncio
import re
from typing import TYPE_CHECKING, Annotated

import typer

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.views import catalog
from ripresa.protocol.errors import NotFound, Refused

if TYPE_CHECKING:
    from ripresa import Runtime
    from ripresa.repos.findings import Review

_COMMIT_ID = re.compile("[0-9a-f]{7,64}")


def findings(
    invocation: Invocation,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="The repo's name.")],
    commit: Annotated[
        str, typer.Argument(metavar="COMMIT", help="Its id, 7 or more digits of it, or a branch.")
    ],
) -> int:
    """List the reviews of a commit, with their findings."""
    invocation.require_store(f"{commit} has no review")
    wanted = commit if _COMMIT_ID.fullmatch(commit) else _tip(invocation, repo, commit)
    found = asyncio.run(_reviewed(invocation.runtime(), repo, wanted))
    if not found:
        raise NotFound(f"{commit} has no review in the repo {repo!r}")
    if len(found) > 1:
        raise Refused(f"{commit} could be {' or '.join(found)}")
    ((sha, reviews),) = found.items()
    invocation.print({"repo": repo, "sha": sha, "reviews": reviews}, catalog.reviews(sha, reviews))
    return exits.DONE


def _tip(invocation: Invocation, repo: str, branch: str) -> str:
    from ripresa import CapabilityError
    from ripresa.repos.repository import Repository
    from ripresa.repos.settings import Repos

    repos = Repos(invocation.app.repos if invocation.app else {})
    try:
        return Repository(repos, repo).tips(branch)[1]
    except CapabilityError as error:
        raise Refused(str(error)) from None


async def _reviewed(runtime: "Runtime", repo: str, prefix: str) -> "dict[str, list[Review]]":
    from ripresa.repos.findings import ENTITY, reviews_of

    async with runtime:
        commits, after = {prefix}, None
        while len(prefix) < 40 and (page := await runtime.entities(ENTITY, after=after)):
            commits |= {each.key.rpartition("-")[2] for each in page}
            after = page[-1]
        return {
            sha: reviews
            for sha in sorted(commits)
            if sha.startswith(prefix)
            and (reviews := await reviews_of(runtime._worker.store, repo, sha))
        }
