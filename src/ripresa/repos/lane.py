"""The part of `ctx.integrate` that runs in the lane: build a merge, check it, and publish it.

A lane admits one landing at a time for each repo and base branch.
"""

import time
from dataclasses import asdict
from typing import Any, ClassVar

from ripresa.protocol.checkpoints import Origin, builtin_handler
from ripresa.repos import candidates, rejections
from ripresa.repos.candidates import Candidate, Source
from ripresa.repos.checks import run_checks
from ripresa.repos.errors import BaseKeptMoving, ChecksFailed, Stopped
from ripresa.repos.repository import Repository, under_todays_policy
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import StepContext
from ripresa.worker.handlers.builtin import BuiltInMachine
from ripresa.worker.handlers.machine import Done

NAME = builtin_handler("land")
PHASES = ("build", "check", "publish")
MAX_CANDIDATES = 5


class VettedCommit(BuiltInMachine):
    """The base of a machine that lands a commit, with what `integration.py` hands over."""

    repos: ClassVar[Repos]

    source: Source
    origin: Origin
    approved: list[str]
    reviewed: bool

    def _repository(self) -> Repository:
        return Repository(self.repos, self.source.repo, self.services.policies)


class Landing(VettedCommit):
    """A machine whose result is `{sha}` once the commit has landed.

    If the current policy demands a review or an approval that the commit lacks, the result is
    `{origin}` with that policy's rules, and the caller must get them. Nothing here waits for a
    person. Any phase may run again, on another worker.
    """

    lane: str
    candidate: Candidate | None = None
    built: int = 0

    def build(self) -> str | Done:
        repository = self._repository()
        base, landed = candidates.survey(repository, self.source)
        if landed:
            return Done({"sha": landed})
        if self.built == MAX_CANDIDATES:
            raise BaseKeptMoving(
                f"something other than this lane moved {repository.settings.base} during each of"
                f" {self.built} tries to land {self.source.branch}",
                sha=self.source.sha,
                base=base,
            )
        self.built += 1
        self.candidate = candidates.merge(repository, self.source, base, self.origin, time.time())
        if candidates.adds_nothing(repository, self.candidate):
            return Done({"sha": base})
        return self._sent_back(repository, self.candidate) or "check"

    def check(self, step: StepContext) -> str:
        repository = self._repository()
        if (candidate := self._still_current(repository)) is None:
            return "build"
        checks = run_checks(repository, self.services, candidate.sha, step)
        if not (failure := failure_of(checks, repository, self.source, candidate)):
            return "publish"
        if repository.base() != candidate.base:
            return "build"  # the failure may have been the old base's fault
        raise failure

    def publish(self, step: StepContext) -> str | Done:
        repository = self._repository()
        if (candidate := self._still_current(repository)) is None:
            return "build"
        if sent_back := self._sent_back(repository, candidate):
            return sent_back
        if self.reviewed:  # a role may have rejected it while it waited, or was checked
            rejections.require_approval(
                repository, self.services, self.source, candidate.base, self.origin
            )
        if step.cancelled:
            raise Stopped("the integration was cancelled")
        if repository.advance_base(candidate.base, candidate.sha):
            return Done({"sha": candidate.sha})
        return "build"

    def _still_current(self, repository: Repository) -> Candidate | None:
        """The candidate, rebuilt in this worker's mirror, or None if `build` must start over.

        The repo is consulted first, since an interrupted attempt may have pushed the candidate
        already.
        """
        was, (base, _) = self.candidate, candidates.survey(repository, self.source)
        if was is None or was.base != base:
            return None
        now = candidates.merge(repository, self.source, base, self.origin, was.at)
        return now if now == was else None  # another version of git may merge differently

    def _sent_back(self, repository: Repository, candidate: Candidate) -> Done | None:
        """The result that returns the commit to its caller, if policy now demands more of it."""
        origin = under_todays_policy(self.origin, self.services.policies)
        more = candidates.demands_more(repository, candidate, origin, self.approved, self.reviewed)
        if more or repository.settings.land == "pull_request":  # the setting changed meanwhile
            return Done({"origin": asdict(origin)})
        return None


def failure_of(
    checks: list[dict[str, Any]], repository: Repository, source: Source, candidate: Candidate
) -> ChecksFailed | None:
    if not (failed := [each["command"] for each in checks if not each["passed"]]):
        return None
    return ChecksFailed(
        f"once {source.branch} is merged into {repository.settings.base},"
        f" this fails: {'; '.join(failed)}",
        checks=checks,
        sha=source.sha,
        base=candidate.base,
    )
