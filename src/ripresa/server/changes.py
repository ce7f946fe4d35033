"""The commit that an approval is about, and what it changes."""

import re
from collections.abc import Sequence

from ripresa.client.listing import Change, GetChange
from ripresa.core.run.report import StepReport
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import Wait
from ripresa.protocol.journal import Delegated
from ripresa.runtime.runtime import Runtime
from ripresa.server import journals
from ripresa.server.models import Commit

# How `ctx.integrate` words its request.
_LANDING = re.compile(r"land (?P<sha>[0-9a-f]+) \((?P<branch>\S+)\) on \S+ of (?P<repo>[\w.-]+);")
_COMMIT_ID = re.compile(r"\b[0-9a-f]{7,64}\b")


def step_number(wait: Wait) -> int:
    """An approval's id begins with the number of its step."""
    return int(wait.id.partition("-")[0])


async def to_land(runtime: Runtime, run: str, wait: Wait) -> Commit | None:
    """The commit that this approval would land, if it comes from `ctx.integrate`.

    A program could word its own approval in the same way, so the journal must show that the host
    asked.
    """
    if words := _LANDING.match(wait.detail):
        step = step_number(wait)
        async for _, entry in journals.entries(runtime, run):
            if any(isinstance(each, Delegated) and each.step == step for each in entry.records):
                return Commit(**words.groupdict())
    return None


def mentioned(wait: Wait, steps: Sequence[StepReport]) -> Commit | None:
    """The latest commit that the approval names and that one of the run's steps returned."""
    named = tuple(_COMMIT_ID.findall(wait.detail))
    for step in reversed(steps) if named else ():
        if step.op in ("agent", "check", "review") and step.status == "completed":
            sha, given = step.result.get("sha"), step.input
            if sha and sha.startswith(named) and given.get("repo"):
                return Commit(given["repo"], given.get("branch") or "", sha)
    return None


async def change_of(runtime: Runtime, commit: Commit) -> tuple[Change | None, str]:
    """The commit's diff and reviews, or else the reason why the repo could not show them."""
    try:
        return await runtime.send(GetChange(), commit.repo, commit.sha), ""
    except Refused as error:
        return None, str(error)
