"""The commit that an approval is about, and what it changes."""

import asyncio
import re
from collections.abc import Sequence

from ripresa.core.run.report import StepReport
from ripresa.protocol.instances import Wait, key_of
from ripresa.protocol.journal import Delegated
from ripresa.protocol.values import printable
from ripresa.repos.findings import reviews_of
from ripresa.repos.repository import Repository
from ripresa.repos.settings import Repos
from ripresa.runtime.runtime import Runtime
from ripresa.server.models import Change, Commit
from ripresa.worker import logs
from ripresa.worker.handlers.base import CapabilityError

_DIFF_CHARS = 1 << 20
# How `ctx.integrate` words its request.
_LANDING = re.compile(r"land (?P<sha>[0-9a-f]+) \((?P<branch>\S+)\) on \S+ of (?P<repo>[\w.-]+);")
_COMMIT_ID = re.compile(r"\b[0-9a-f]{7,64}\b")


def step_number(wait: Wait) -> int:
    """An approval's id begins with the number of its step."""
    return int(wait.id.partition("-")[0])


async def to_land(runtime: Runtime, run: str, wait: Wait) -> Commit | None:
    """A program could use the same words, so the journal must show that the host asked."""
    if words := _LANDING.match(wait.detail):
        step = step_number(wait)
        async for _, entry in logs.entries(runtime.worker.store, key_of("run", run)):
            if any(isinstance(each, Delegated) and each.step == step for each in entry.records):
                return Commit(**words.groupdict())
    return None


def mentioned(wait: Wait, steps: Sequence[StepReport]) -> Commit | None:
    """The latest commit that the host gave the run, of those that the approval names."""
    named = tuple(_COMMIT_ID.findall(wait.detail))
    for step in reversed(steps) if named else ():
        if step.op in ("agent", "check", "review") and step.status == "completed":
            sha, given = step.result.get("sha"), step.input
            if sha and sha.startswith(named) and given.get("repo"):
                return Commit(given["repo"], given.get("branch") or "", sha)
    return None


async def change_of(runtime: Runtime, commit: Commit) -> tuple[Change | None, str]:
    """Or else why the repo could not show it."""

    def compare() -> tuple[str, str]:
        repository = Repository(Repos(runtime.app.repos), commit.repo)
        fork = repository.mirror.fork_point(repository.base(), commit.sha)
        return fork, repository.mirror.diff(fork, commit.sha)

    try:
        base, diff = await asyncio.to_thread(compare)
    except CapabilityError as error:
        return None, printable(runtime.app.redact(str(error)))
    reviews = await reviews_of(runtime.worker.store, commit.repo, commit.sha)
    truncated = len(diff) > _DIFF_CHARS
    return Change(commit.repo, commit.sha, base, diff[:_DIFF_CHARS], truncated, reviews), ""
