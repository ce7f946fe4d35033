"""The requests that Ripresa makes of GitHub, through githubkit. Every call blocks.

The token goes only to the configured server, and is removed from all that comes back.
"""

import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from ripresa.protocol.errors import needs_extra
from ripresa.repos import github_records as records
from ripresa.repos.errors import GitHubError, GitHubRefused
from ripresa.repos.github_settings import Endpoint
from ripresa.repos.settings import secrets_in

T = TypeVar("T")

# The next version has no `merge_commit_sha`, and older Enterprise servers have only this one.
_API_VERSION = "2022-11-28"
_TIMEOUT_SECONDS = 30
_PAGE_SIZE = 100
_MOST_REQUESTS = 300  # in one phase, so that a list without an end cannot hold a worker


class RateLimited(Exception):
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds

    def pause(self, times_before: int) -> float:
        """The seconds to wait. If GitHub names none, it asks for a minute, and more each time."""
        if self._seconds is None:
            return min(60.0 * 2.0 ** min(times_before, 6), 3600.0)
        # If this clock is ahead, the limit seems to have ended each time that it is met.
        return max(self._seconds + 1, min(2.0 ** min(times_before, 6), 60.0))


class _Declined(GitHubRefused):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status=status)
        self.type, self.status = GitHubRefused.__name__, status


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them would be three quarters of the work of each look."""
    import httpx

    return httpx.create_ssl_context()


@contextmanager
def connect(endpoint: Endpoint) -> Iterator["GitHub"]:
    """Raises `GitHubError`, `GitHubRefused` or `RateLimited`, as does each request."""
    with needs_extra("github", 'land = "pull_request"'):
        import githubkit
        import httpx

    token = os.environ.get(endpoint.token_env, "").strip()
    # The HTTP library would quote a header that it cannot send.
    if not re.fullmatch(r"[!-~]+", token):
        problem = "does not hold a token" if token else "is not set"
        raise GitHubRefused(f"the variable {endpoint.token_env} {problem}; pull requests need one")
    api, sent = httpx.URL(endpoint.api_url), 0

    def vet(request: httpx.Request) -> None:
        # The link to the next page of a list comes from the server, and could lead anywhere.
        nonlocal sent
        sent += 1
        if (request.url.scheme, request.url.netloc) != (api.scheme, api.netloc):
            raise GitHubRefused(f"{endpoint.api_url} links to another server; correct api_url")
        if sent > _MOST_REQUESTS:
            raise GitHubRefused(f"one look at a pull request took over {_MOST_REQUESTS} requests")

    with githubkit.GitHub(
        token,
        base_url=api,
        user_agent="ripresa",
        timeout=_TIMEOUT_SECONDS,
        ssl_verify=_certificates(),
        follow_redirects=False,
        trust_env=api.scheme == "https",  # A proxy could read the token in plain HTTP.
        event_hooks={"request": [vet]},
        http_cache=False,
        auto_retry=False,  # It would sleep in a thread, where a machine's pause holds nothing.
    ) as client:
        yield GitHub(client, endpoint)


class GitHub:
    def __init__(self, client: Any, endpoint: Endpoint) -> None:
        self._client, self._endpoint = client, endpoint
        self._rest = client.rest(_API_VERSION)
        self._repo = endpoint.owner, endpoint.name

    def pulls(self, branch: str, base: str) -> list[records.Pull]:
        """The pull requests from this branch of the repo itself, newest first."""
        head = f"{self._endpoint.owner}:{branch}"
        pages = self._pages(
            list[records.Pull], self._rest.pulls.list, head=head, base=base, state="all"
        )
        found = [each for page in pages for each in page]
        own = (
            each for each in found if each.head.ref == branch and each.head.repo == each.base.repo
        )
        return sorted(own, key=lambda each: -each.number)

    def pull(self, number: int) -> records.Pull:
        return self._one(records.Pull, self._rest.pulls.get, number)

    def open_pull(self, branch: str, base: str, title: str, body: str) -> records.Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return self._one(records.Pull, self._rest.pulls.create, data=fields)
        except _Declined as declined:
            if declined.status == 422 and "already exists" in str(declined):
                # Another attempt or another run was first. The retry finds that one.
                raise GitHubError(str(declined)) from None
            raise

    def reviews(self, number: int) -> list[records.Review]:
        """Oldest first."""
        pages = self._pages(list[records.Review], self._rest.pulls.list_reviews, number)
        return [each for page in pages for each in page]

    def comments(self, number: int) -> list[records.Comment]:
        pages = self._pages(list[records.Comment], self._rest.pulls.list_review_comments, number)
        return [each for page in pages for each in page]

    def may_write(self, login: str) -> bool:
        request = self._rest.repos.get_collaborator_permission_level
        try:
            found = self._one(records.Permission, request, quote(login, safe=""))
        except _Declined as declined:
            if declined.status == 404:
                return False
            raise
        return found.permission in ("admin", "write")

    def check_runs(self, sha: str) -> list[records.CheckRun]:
        """The latest run of each check."""
        pages = self._pages(
            records.CheckRuns, self._rest.checks.list_for_ref, sha, filter_="latest"
        )
        return [each for page in pages for each in page.check_runs]

    def annotations(self, check_run: int) -> list[records.Annotation]:
        """The first page of them, which is more than an error has room for."""
        request = self._rest.checks.list_annotations
        return self._one(list[records.Annotation], request, check_run, per_page=_PAGE_SIZE)

    def statuses(self, sha: str) -> list[records.Status]:
        """The latest status of each context."""
        pages = self._pages(records.Statuses, self._rest.repos.get_combined_status_for_ref, sha)
        return [each for page in pages for each in page.statuses]

    def _one(self, shape: type[T], request: Callable[..., Any], *path: object, **more: Any) -> T:
        with self._translating():
            return self._read(shape, request(*self._repo, *path, **more))

    def _pages(
        self, shape: type[T], request: Callable[..., Any], *path: object, **query: str
    ) -> list[T]:
        def read(response: Any) -> list[T]:
            return [self._read(shape, response)]

        paginate = self._client.rest.paginate
        # The client sends the version by itself only with the first page.
        more = {**query, "per_page": _PAGE_SIZE, "headers": {"X-GitHub-Api-Version": _API_VERSION}}
        with self._translating():
            return list(paginate(request, read, *self._repo, *path, **more))

    def _read(self, shape: type[T], response: Any) -> T:
        if 300 <= response.status_code < 400:
            raise GitHubRefused(
                f"{self._endpoint.api_url} redirects, which Ripresa does not follow; if"
                f" {'/'.join(self._repo)} has moved, correct the repo's settings"
            )
        try:
            return msgspec.json.decode(self._redact(response.text), type=shape)
        except msgspec.DecodeError as error:
            problem = f"{self._endpoint.api_url} does not answer as GitHub's API does: {error}"
            raise GitHubError(problem) from None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Replace the client's errors, which hold the request and so the token."""
        from githubkit.exception import RateLimitExceeded, RequestError, RequestFailed

        try:
            yield
        except RateLimitExceeded as error:
            raise RateLimited(error.retry_after.total_seconds()) from None
        except RequestFailed as error:
            raise self._failure(error.response) from None
        except RequestError as error:
            if isinstance(error.exc, GitHubRefused):
                raise error.exc from None
            cause = self._redact(f"{type(error.exc).__name__}: {error.exc}")
            raise GitHubError(f"cannot reach {self._endpoint.api_url}: {cause}") from None

    def _failure(self, response: Any) -> Exception:
        status, request = response.status_code, response.raw_request
        said = _complaint(self._redact(response.text))
        if status == 429 or (status == 403 and "rate limit" in said.lower()):
            return RateLimited(None)
        message = f"GitHub answered {request.method} {request.url.path} with {status}: {said}"
        if status >= 500 or status == 408:
            return GitHubError(message)
        if status in (401, 403, 404):
            message += (
                f"; check that the token in {self._endpoint.token_env} is valid, and may write pull"
                f" requests and read checks and commit statuses in {'/'.join(self._repo)}"
            )
        return _Declined(message, status)

    def _redact(self, text: str) -> str:
        for token in secrets_in([self._endpoint.token_env]).values():
            text = text.replace(token.strip(), "[secret]")
        return text


class _Problem(msgspec.Struct):
    message: str = ""
    errors: list[str | dict[str, Any]] = []


def _complaint(body: str) -> str:
    """The reasons in the body of an error, on one line."""
    with suppress(msgspec.DecodeError):
        problem = msgspec.json.decode(body, type=_Problem)
        details = (
            each.get("message", each) if isinstance(each, dict) else each for each in problem.errors
        )
        body = "; ".join(map(str, (problem.message, *details)))
    return " ".join(body.split())[:500]
