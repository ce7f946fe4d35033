"""What stands in the way of a pull request, and which of it a program has yet to be told.

GitHub shows a request for changes until that reviewer approves, however many commits follow, and a
failed check until it is run again. A program that heard of them at every `ctx.integrate` would
repair them for ever. So an entity for each pull request remembers what has been reported.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ripresa.protocol.checkpoints import Origin
from ripresa.repos.candidates import listing
from ripresa.repos.errors import ChangesRequested, CIFailed
from ripresa.repos.github import GitHub
from ripresa.repos.github_records import CheckRun, Pull, Review, Status
from ripresa.repos.mirror import digest
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import Ask

ENTITY = "ripresa.pull_requests"
# A check that was cancelled, or that waits for somebody's permission, leaves nothing to repair.
_FAILED = ("failure", "timed_out", "startup_failure", "error")
_MOST_ANNOTATED = 10


@dataclass
class Reported:
    runs: dict[str, list[str]] = field(default_factory=dict)  # by item, the runs that were told

    def claim(self, run: str, items: dict[str, bool]) -> list[str]:
        """The items to tell this run of. Each comes with whether it is about the current commit.

        Every run hears once of an item about the current commit. One about an earlier commit is
        news only if nobody has heard of it, as when a review came while a repair was under way.
        """
        news = [
            item
            for item, is_current in items.items()
            if item not in self.runs or (is_current and run not in self.runs[item])
        ]
        for item in news:
            self.runs.setdefault(item, []).append(run)
        return news


def handler() -> EntityClass:
    return EntityClass(ENTITY, Reported)


def claim(then: str, pull: Pull, origin: Origin, items: dict[str, bool]) -> Ask:
    """The step whose answer is those of the items that are to be reported."""
    args = {"run": digest(f"{origin.run_id} {origin.birth}"), "items": items}
    call = {"name": ENTITY, "key": digest(pull.html_url), "operation": "claim", "args": args}
    return Ask(then, "call_entity", call, raises=True)


class Objections:
    """The requests for changes that their reviewers have not withdrawn."""

    def __init__(self, github: GitHub, pull: Pull, ignored: list[str]) -> None:
        self._github, self._pull = github, pull
        self._may_write = cache(github.may_write)
        self._reviews = github.reviews(pull.number)
        self._standing = {
            item: review
            for review in _standing(self._reviews)
            if (item := f"review {review.id}") not in ignored and self._counts(review)
        }
        self.items = {k: each.commit_id == pull.head.sha for k, each in self._standing.items()}

    def error(self, items: list[str]) -> ChangesRequested:
        pull, comments = self._pull, self._github.comments(self._pull.number)
        reviews: list[dict[str, Any]] = []
        for review in map(self._standing.__getitem__, items):
            parts = self._with_remarks(review)
            own = [
                {"file": each.path, "line": each.line or each.original_line, "message": each.body}
                for each in comments
                if each.pull_request_review_id in parts
            ]
            reviews.append(
                {"reviewer": _login(review), "message": review.body or "", "comments": own}
            )
        names = ", ".join(dict.fromkeys(each["reviewer"] for each in reviews))
        return ChangesRequested(
            f"{names} requested changes to {pull.html_url}",
            reviews=reviews,
            sha=pull.head.sha,
            pull_request=pull.html_url,
        )

    def _counts(self, review: Review) -> bool:
        """Anybody may review in a public repo, and a stranger's words must not direct an agent.

        An app can review only where it has been installed with the right to.
        """
        user = review.user
        return user is not None and (user.type == "Bot" or self._may_write(user.login))

    def _with_remarks(self, review: Review) -> set[int]:
        """This review, and the plain comments that its author has made since their last verdict."""
        found = {review.id}
        for earlier in reversed(self._reviews[: self._reviews.index(review)]):
            if _login(earlier) == _login(review):
                if earlier.state != "COMMENTED":
                    break
                found.add(earlier.id)
        return found


class Failures:
    """The check runs and the commit statuses that have failed on the pull request's commit."""

    def __init__(self, github: GitHub, pull: Pull, ignored: list[str]) -> None:
        self._github, self._pull = github, pull
        runs, statuses = github.check_runs(pull.head.sha), github.statuses(pull.head.sha)
        self._failed: dict[str, CheckRun | Status] = {
            **{f"check {each.id}": each for each in runs if each.conclusion in _FAILED},
            **{f"status {each.id}": each for each in statuses if each.state in _FAILED},
        }
        self.items = {item: True for item in self._failed if item not in ignored}

    def error(self, items: list[str]) -> CIFailed:
        pull = self._pull
        checks = [
            self._described(self._failed[item], annotated=index < _MOST_ANNOTATED)
            for index, item in enumerate(items)
        ]
        return CIFailed(
            f"CI fails on {pull.html_url}: {listing([each['name'] for each in checks])}",
            checks=checks,
            sha=pull.head.sha,
            pull_request=pull.html_url,
        )

    def _described(self, check: CheckRun | Status, annotated: bool) -> dict[str, Any]:
        if isinstance(check, Status):
            return {
                "name": check.context,
                "url": check.target_url,
                "output": check.description or "",
            }
        lines = [check.output.title, check.output.summary, check.output.text]
        if annotated and check.output.annotations_count:
            notes = self._github.annotations(check.id)
            lines += [f"{each.path}:{each.start_line}: {each.message or ''}" for each in notes]
        output = "\n".join(filter(None, lines)) or check.conclusion
        return {"name": check.name, "url": check.html_url, "output": output}


def _standing(reviews: list[Review]) -> Iterator[Review]:
    """An approval or a dismissal ends all of that reviewer's earlier requests."""
    by_reviewer: dict[str, list[Review]] = {}
    for review in reviews:
        if review.state == "CHANGES_REQUESTED":
            by_reviewer.setdefault(_login(review), []).append(review)
        elif review.state in ("APPROVED", "DISMISSED"):
            by_reviewer.pop(_login(review), None)
    for each in by_reviewer.values():
        yield from each


def _login(review: Review) -> str:
    return review.user.login if review.user else ""
