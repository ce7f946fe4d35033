"""`ctx.integrate`, as a machine: it pins a commit, and gets the review and approvals for it.

Only then does it call the machine in `lane.py`, so that no merge waits in the lane for a person.
For `land = "pull_request"` it calls the one in `pull_requests.py` instead.
"""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import msgspec

from ripresa.protocol.checkpoints import Origin
from ripresa.repos import candidates, lane, pull_requests, rejections
from ripresa.repos.candidates import Source
from ripresa.repos.checks import Where, configured_checks
from ripresa.repos.errors import BranchRefused
from ripresa.repos.github import RateLimited
from ripresa.repos.repository import Repository, under_todays_policy
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.builtin import BuiltInMachine
from ripresa.worker.handlers.machine import Answer, Ask, Done, Next
from ripresa.worker.handlers.shapes import InvalidArguments

PHASES = ("pin", "vet", "judge", "approve", "end")
MAX_MESSAGE_CHARS = 60_000  # GitHub takes 65,536 in the body of a pull request


@dataclass(frozen=True)
class Request(Where):
    message: str | None = None


class Integration(BuiltInMachine):
    repos: ClassVar[Repos]

    request: Request
    origin: Origin
    answer: Answer | None = None
    sha: str = ""
    # The paths in the approval that is being asked for, and the paths that are approved so far.
    asked: list[str] = []  # noqa: RUF012 (each machine gets a copy)
    approved: list[str] = []  # noqa: RUF012
    limited: int = 0  # how often GitHub's rate limit has been met

    def pin(self) -> str:
        repository = self._repository()
        configured_checks(repository)
        if len(self.request.message or "") > MAX_MESSAGE_CHARS:
            raise InvalidArguments(
                f"ctx.integrate: `message` is over {MAX_MESSAGE_CHARS:,} characters"
            )
        if self.request.branch == repository.settings.base:
            raise BranchRefused(
                f"{self.request.branch} is the base; name a branch to merge into it"
            )
        if repository.is_kept_for_heads(self.request.branch):
            raise BranchRefused(
                f"{self.request.branch} is kept for pull requests; name an agent's branch"
            )
        self.sha = repository.tips(self.request.branch)[1]
        return self.vet()

    def vet(self) -> str:
        """Take in the worker's current policy. This is a phase of its own so that it is saved."""
        self.origin = under_todays_policy(self.origin, self.services.policies)
        return "judge"

    def judge(self) -> Ask | Next | Done:
        """Check the commit against policy, and then ask for an approval or enter the lane."""
        repository, origin = self._repository(), self.origin
        message = candidates.tidy(self.request.message or "")
        source = Source(self.request.repo, self.request.branch, self.sha, message)
        by_pull_request = repository.settings.land == "pull_request"
        try:
            if by_pull_request and (done := pull_requests.resume(repository, source, origin)):
                return done
        except RateLimited as limit:
            self.limited += 1
            return Next("vet", after=limit.pause(self.limited - 1))
        base, landed = candidates.survey(repository, source)
        if landed:
            return Done({"sha": landed})
        if origin.require_review:
            rejections.require_approval(repository, self.services, source, base, origin)
        # A trial merge comes first, so that nobody is asked to approve what cannot land.
        trial = candidates.merge(repository, source, base, origin, origin.at)
        paths = candidates.paths_to_approve(repository, trial, origin)
        self.asked = sorted(set(paths) - set(self.approved))
        if self.asked:
            reason = (
                f"land {self.sha} ({source.branch}) on {repository.settings.base} of {source.repo};"
                f" it changes {candidates.listing(self.asked)}"
            )
            return Ask("approve", "wait_approval", {"reason": reason}, of_caller=True, raises=True)
        args: dict[str, Any] = {
            "source": asdict(source),
            "origin": asdict(origin),
            "approved": self.approved,
            "reviewed": bool(origin.require_review),
        }
        if by_pull_request:
            return Ask("end", "call", {"name": pull_requests.NAME, "args": args}, raises=True)
        args["lane"] = repository.lane
        return Ask("end", "call", {"name": lane.NAME, "args": args}, raises=True)

    def approve(self) -> str:
        self.approved += self.asked
        return self.vet()  # days may have passed, and the policy may have changed

    def end(self) -> str | Done:
        """Finish, or start over if the lane found that policy now demands more."""
        outcome = self._answered()
        if "sha" in outcome:
            return Done(outcome)
        self.origin = msgspec.convert(outcome["origin"], Origin)
        return "vet"

    def _repository(self) -> Repository:
        return Repository(self.repos, self.request.repo, self.services.policies)

    def _answered(self) -> Any:
        assert self.answer is not None
        return self.answer.value
