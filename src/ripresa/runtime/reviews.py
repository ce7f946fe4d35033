"""The handlers that read a commit's reviews and its diff.

They import `ripresa.repos` when they are called, since most processes never need it.
"""

import asyncio

from ripresa.app import App
from ripresa.client.listing import COMMIT_ID, Change, GetChange, ListReviews, Reviews
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.values import printable
from ripresa.runtime.listing import pages
from ripresa.runtime.local import Local, handles
from ripresa.store.contract import Query
from ripresa.worker.handlers.base import CapabilityError

_SHA1_DIGITS = 40
_DIFF_CHARS = 1 << 20


@handles(ListReviews)
async def list_reviews(local: Local, request: ListReviews, repo: str, commit: str) -> Reviews:
    from ripresa.repos.findings import ENTITY, reviews_of

    worker, is_id = local.worker, COMMIT_ID.fullmatch(commit)
    prefix = commit if is_id else await asyncio.to_thread(_tip, local.app, repo, commit)
    commits = {prefix}
    if len(prefix) < _SHA1_DIGITS:
        # The key of the entity that holds a commit's reviews ends with the commit's full id.
        async for page in pages(worker, Query(kind="entity", name=ENTITY)):
            commits |= {each.key.rpartition("-")[2] for each in page}
    found = {
        sha: reviews
        for sha in sorted(commits)
        if sha.startswith(prefix) and (reviews := await reviews_of(worker.store, repo, sha))
    }
    if not found:
        raise NotFound(f"{commit} has no review in the repo {repo!r}")
    if len(found) > 1:
        raise Refused(f"{commit} could be {' or '.join(found)}")
    return Reviews(repo, *found.popitem())


@handles(GetChange)
async def get_change(local: Local, request: GetChange, repo: str, sha: str) -> Change:
    from ripresa.repos.findings import reviews_of
    from ripresa.repos.repository import Repository
    from ripresa.repos.settings import Repos

    def compare() -> tuple[str, str]:
        repository = Repository(Repos(local.app.repos), repo)
        fork = repository.mirror.fork_point(repository.base(), sha)
        return fork, repository.mirror.diff(fork, sha)

    try:
        base, diff = await asyncio.to_thread(compare)
    except CapabilityError as error:
        raise Refused(printable(local.app.redact(str(error)))) from None
    reviews = await reviews_of(local.worker.store, repo, sha)
    return Change(repo, sha, base, diff[:_DIFF_CHARS], len(diff) > _DIFF_CHARS, reviews)


def _tip(app: App, repo: str, branch: str) -> str:
    from ripresa.repos.repository import Repository
    from ripresa.repos.settings import Repos

    try:
        return Repository(Repos(app.repos), repo).tips(branch)[1]
    except CapabilityError as error:
        raise Refused(app.redact(str(error))) from None
