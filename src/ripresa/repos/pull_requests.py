"""The part of `ctx.integrate` for `land = "pull_request"`: check, open one, and wait for its end.

It takes no lane, since it never moves the base. GitHub alone records whether a pull request exists,
and is asked before one is opened, so any phase may run again. The pull request's head is moved
only here, and only to a commit that has passed policy and the checks.
"""

import logging
import time
from contextlib import AbstractContextManager
from dataclasses import asdict, replace

from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin, builtin_handler
from ripresa.protocol.durations import seconds
from ripresa.repos import candidates, feedback, github, lane, rejections
from ripresa.repos.candidates import Source
from ripresa.repos.checks import run_checks
from ripresa.repos.errors import (
    BranchRefused,
    GitError,
    GitHubError,
    MergeConflict,
    PullRequestClosed,
    SourceMoved,
    Stopped,
)
from ripresa.repos.github import GitHub, RateLimited
from ripresa.repos.github_records import Pull
from ripresa.repos.mirror import Stamp
from ripresa.repos.repository import Head, Repository, under_todays_policy
from ripresa.worker.handlers.base import StepContext
from ripresa.worker.handlers.machine import Answer, Ask, Done, Next

log = logging.getLogger("ripresa")

NAME = builtin_handler("pull_request")
PHASES = ("check", "open", "watch", "sift")
_LONGEST_PAUSE_SECONDS = 300.0
_TITLE_CHARS = 256


def resume(repository: Repository, source: Source, origin: Origin) -> Done | None:
    """The result, if a pull request has landed this commit. Git cannot tell, after a squash."""
    with _connect(repository) as hub:
        pull, _ = _prepare(hub, repository, source, origin)
    return _result(pull) if pull else None


class Proposal(lane.VettedCommit):
    """A machine whose result is `{sha, pull_request}`, or `{origin}` as that of the lane is."""

    answer: Answer | None = None
    number: int = 0
    arrived: bool = False  # whether the pull request has been seen open with this commit
    looks: int = 0
    limited: int = 0  # requests in a row that met a rate limit
    # Items of feedback: those last asked about, those to report, and those that are old news.
    asked: list[str] = []  # noqa: RUF012 (each machine gets a copy)
    news: list[str] = []  # noqa: RUF012
    ignored: list[str] = []  # noqa: RUF012

    def check(self, step: StepContext) -> str | Done:
        """Run the checks on a merge with the base as it is now. Later bases are for CI to try."""
        repository = self._repository()
        base, landed = candidates.survey(repository, self.source)
        if landed:
            return "open"
        candidate = candidates.merge(repository, self.source, base, self.origin, time.time())
        if candidates.adds_nothing(repository, candidate):
            return Done({"sha": base})
        checks = run_checks(repository, self.services, candidate.sha, step)
        if failure := lane.failure_of(checks, repository, self.source, candidate):
            raise failure
        return "open"

    def open(self, step: StepContext) -> str | Next | Done:
        repository = self._repository()
        try:
            with _connect(repository) as hub:
                return self._open(hub, repository, step)
        except RateLimited as limit:
            return self._after(limit, "open")

    def watch(self) -> Next | Ask | Done:
        repository = self._repository()
        try:
            with _connect(repository) as hub:
                following = self._watch(hub, repository)
        except RateLimited as limit:
            return self._after(limit, "watch")
        except (GitHubError, GitError) as error:
            # The wait may take days, so no outage ends it.
            problem = self.services.redact(str(error))
            log.warning(
                "still waiting for pull request %d of %s: %s", self.number, repository.name, problem
            )
            return self._later(repository, "watch")
        self.limited = 0
        return following

    def sift(self) -> str:
        """Take in which items are news. `watch` reports them, so that a retry looks again."""
        assert self.answer is not None
        self.news += self.answer.value
        self.ignored += [item for item in self.asked if item not in self.news]
        return "watch"

    def _open(self, hub: GitHub, repository: Repository, step: StepContext) -> str | Done:
        source = self.source
        pull, head = _prepare(hub, repository, source, self.origin)
        if pull and (result := _result(pull)):
            return result
        base, landed = candidates.survey(repository, source)
        if landed:
            return Done({"sha": landed})
        # The policy may have changed during the checks, and a role may have rejected the commit.
        origin = under_todays_policy(self.origin, self.services.policies)
        candidate = candidates.merge(repository, source, base, origin, time.time())
        if candidates.adds_nothing(repository, candidate):
            return Done({"sha": base})
        if candidates.demands_more(repository, candidate, origin, self.approved, self.reviewed):
            return Done({"origin": asdict(origin)})
        if self.reviewed:
            rejections.require_approval(repository, self.services, source, base, origin)
        if step.cancelled:
            raise Stopped("the integration was cancelled")
        if not repository.move_head(head, source.sha):
            return "open"
        if pull is None:
            title, body = _title_and_body(candidates.description(repository.mirror, source, base))
            pull = hub.open_pull(head.branch, repository.settings.base, title, body)
        self.number, self.limited = pull.number, 0
        step.progress({"pull_request": pull.html_url})
        return "watch"

    def _watch(self, hub: GitHub, repository: Repository) -> Next | Ask | Done:
        source, pull = self.source, hub.pull(self.number)
        if pull.base.ref != repository.settings.base:
            raise _closed(pull, source, f"now has the base {pull.base.ref}")
        if pull.merged_at:
            if not self._was_in(pull, repository):
                self.arrived = False
                return self._later(repository, "open")
            return _result(pull) or self._later(repository, "watch")
        if pull.state != "open":
            raise _closed(pull, source)
        # GitHub's API lags behind a push, so git has the last word on the head and on conflicts.
        if pull.head.sha != source.sha and pull.head.sha != repository.head(source.branch).tip:
            return self._later(repository, "watch")
        self.arrived = True
        kinds = (
            feedback.Objections(hub, pull, self.ignored),
            feedback.Failures(hub, pull, self.ignored),
        )
        # What has been claimed counts as told, so no other error may come before it.
        for kind in kinds:
            if claimed := [item for item in kind.items if item in self.news]:
                raise kind.error(claimed)
        if pull.mergeable is False:
            shown = replace(source, sha=pull.head.sha)
            candidates.merge(repository, shown, repository.base(), self.origin, time.time())
        for kind in kinds:
            if kind.items:
                self.asked = list(kind.items)
                return feedback.claim("sift", pull, self.origin, kind.items)
        return self._later(repository, "watch")

    def _was_in(self, merged: Pull, repository: Repository) -> bool:
        """False if the merge came before this commit. After it, people may rebase or amend it."""
        sha = self.source.sha
        if _holds(repository, merged, sha):
            return True
        return self.arrived and not repository.mirror.contains(sha, merged.head.sha)

    def _later(self, repository: Repository, phase: str) -> Next:
        first = seconds(repository.settings.github.poll)
        pause = min(first * 1.5 ** min(self.looks, 64), max(first, _LONGEST_PAUSE_SECONDS))
        self.looks += 1
        return Next(phase, after=pause)

    def _after(self, limit: RateLimited, phase: str) -> Next:
        self.limited += 1
        return Next(phase, after=limit.pause(self.limited - 1))


def _connect(repository: Repository) -> AbstractContextManager[GitHub]:
    return github.connect(repository.settings.github.endpoint(repository.settings.path))


def _prepare(
    hub: GitHub, repository: Repository, source: Source, origin: Origin
) -> tuple[Pull | None, Head]:
    """The commit's pull request, if it has one, and the head, which can be moved without loss."""
    head = repository.head(source.branch)
    pulls = hub.pulls(head.branch, repository.settings.base)
    pull = _find(pulls, repository, source, head)
    # GitHub keeps the commits of a pull request that has ended, wherever its branch goes.
    is_kept = any(each.state != "open" and each.head.sha == head.tip for each in pulls)
    if head.tip != head.marker and not (pull.merged_at if pull else is_kept):
        _take_in(repository, source, head, origin)
    return pull, head


def _take_in(repository: Repository, source: Source, head: Head, origin: Origin) -> None:
    """Merge what others have pushed to the head into the branch, and raise if there was any."""
    base, landed = candidates.survey(repository, source)
    if landed or not repository.has_other_work(head, base, source.sha):
        return
    branch, news = source.branch, f"somebody has pushed to {head.branch}"
    stamp = Stamp(f"Merge {head.branch} into {branch}", origin.step, time.time(), origin.run_id)
    try:
        conflicts = repository.take_in(branch, source.sha, head, stamp)
    except BranchRefused:
        raise BranchRefused(
            f"{news}; merge that into {branch}, which Ripresa may not write"
        ) from None
    if files := [values.printable(path) for path in conflicts]:
        message = f"{news}, and that conflicts with {branch} in {candidates.listing(files)}"
        raise MergeConflict(message, files=files, sha=source.sha, base=base)
    raise SourceMoved(
        f"{news}, and {branch} now has that too; integrate it again",
        sha=source.sha,
        now=repository.look(branch)[1],
    )


def _find(pulls: list[Pull], repository: Repository, source: Source, head: Head) -> Pull | None:
    """The pull request that has landed this commit, or else the branch's open one, if any.

    Raises `PullRequestClosed` if the last one was closed on this same work: that was somebody's
    decision, and another pull request would overrule it.
    """
    merged = (each for each in pulls if each.merged_at and each.head.sha == source.sha)
    still_open = (each for each in pulls if each.state == "open")
    if (found := next(merged, None) or next(still_open, None)) or not pulls:
        return found
    last, mirror = pulls[0], repository.mirror
    if last.merged_at:
        return last if _holds(repository, last, source.sha) else None
    # Others may have added to it or rebased it, and the marker then tells whose work it was.
    proposed = (head.tip in (None, last.head.sha) and head.marker) or last.head.sha
    if _holds(repository, last, source.sha) or (
        mirror.contains(source.sha, proposed) and not mirror.contains(repository.base(), proposed)
    ):
        raise _closed(last, source)
    return None


def _holds(repository: Repository, pull: Pull, sha: str) -> bool:
    """Whether a commit is part of a pull request, to which others may have added."""
    if pull.head.sha == sha:
        return True
    mirror = repository.mirror
    mirror.need(pull.head.sha)  # GitHub keeps it under refs/pull/, whatever becomes of the branch
    return mirror.has(sha) and mirror.contains(pull.head.sha, sha)


def _result(pull: Pull) -> Done | None:
    if pull.merged_at and pull.merge_commit_sha:
        return Done({"sha": pull.merge_commit_sha, "pull_request": pull.html_url})
    return None


def _closed(
    pull: Pull, source: Source, how: str = "was closed without a merge"
) -> PullRequestClosed:
    return PullRequestClosed(
        f"{pull.html_url} {how}; undo that on GitHub, or use another branch than {source.branch}",
        sha=source.sha,
        pull_request=pull.html_url,
    )


def _title_and_body(message: str) -> tuple[str, str]:
    title, _, body = message.partition("\n")
    if len(title) > _TITLE_CHARS:
        return f"{title[: _TITLE_CHARS - 1]}…", message
    return title, body.strip("\n")
