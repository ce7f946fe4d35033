"""What each tool does. None takes a policy or answers an approval."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ripresa.compiler import source_from_text
from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Artifact, Diagnostic
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import FINISHED, checked_name
from ripresa.protocol.limits import Limits
from ripresa.protocol.policy import Policy
from ripresa.runtime.diagnosis import UNKNOWN_CODES
from ripresa.runtime.run import Run
from ripresa.runtime.runtime import Runtime
from ripresa.server.mcp import replies, requests
from ripresa.server.mcp.offer import Offer

PREFIX = "mcp:"
_NAMES = {"python": "mcp.py", "javascript": "mcp.js"}
_USE_WHAT_IS_EXPOSED = "use only what `discover` lists; only the operator can expose more"


class Unfit(Refused):
    def __init__(self, verdict: dict[str, Any]) -> None:
        super().__init__("the program has errors, and no run was started")
        self.verdict = verdict


class Desk:
    def __init__(
        self,
        runtime: Runtime,
        offer: Offer,
        confinement: Policy,
        limits: Limits,
        command_line: Callable[..., str],
    ) -> None:
        """`command_line` spells out, from its words, a command for a person on this store."""
        self._runtime = runtime
        self._offer = offer
        self._confinement = confinement
        self._limits = limits
        self._command_line = command_line
        self._latest: Run | None = None  # a handle reads only what is new in its journal

    async def answer(self, request: requests.Request) -> dict[str, Any]:
        match request:
            case requests.Discover():
                published = [each.name for each in await self._runtime.workflows()]
                return self._offer.describe(request.match, published)
            case requests.Check():
                return (await self._check(request))[1]
            case requests.Run():
                run = await self._start(request)
            case requests.Follow():
                return await self._follow(await self._own(request.id), request)
            case requests.Signal():
                run = await self._own(request.id)
                await run.signal(request.name, request.payload, id=request.signal_id or None)
            case requests.Cancel():
                run = await self._own(request.id)
                await run.cancel()
        return await self._follow(
            run, requests.Follow(id=run.id, wait_seconds=request.wait_seconds)
        )

    async def _check(
        self, request: requests.Check | requests.Run
    ) -> tuple[Artifact, dict[str, Any]]:
        name = _NAMES[request.language]
        source = source_from_text(request.source, request.language, name, self._limits)
        artifact = await self._runtime.compile(source)
        found = await self._runtime.check(
            artifact, profile=request.profile, policy=self._confinement
        )
        return artifact, replies.verdict(artifact, _discreet(artifact, found))

    async def _start(self, request: requests.Run) -> Run:
        artifact, verdict = await self._check(request)
        if not verdict["ok"]:
            raise Unfit(verdict)
        id = PREFIX + (request.id.removeprefix(PREFIX) or secrets.token_hex(8))
        with suppress(NotFound):
            if not await _is_from_mcp(await self._runtime.get(id)):
                raise Refused(f"the id {id} is taken; choose another")
        return await self._runtime.start(
            artifact, request.params, id=id, profile=request.profile, policy=self._confinement
        )

    async def _own(self, id: str) -> Run:
        """Whether any other run exists is not the agent's to know."""
        id = checked_name(PREFIX + id.removeprefix(PREFIX), "run id")
        with suppress(NotFound):
            run = await self._runtime.get(id)
            if await _is_from_mcp(run):
                return self._latest if self._latest and self._latest.id == id else run
        raise NotFound(f"no run {id} was started over MCP")

    async def _follow(self, run: Run, request: requests.Follow) -> dict[str, Any]:
        self._latest = run
        if (await run.info()).status not in FINISHED:
            await self._runtime.resume(run.id)
            with suppress(TimeoutError):
                await asyncio.wait_for(run.drive(), request.wait_seconds)
        report = await run.report()
        found = replies.progress(report, request)
        if approvals := await self._approvals(report.info):
            advice = "a person must decide, and you cannot: show them these commands, then `follow`"
            return found | {"approvals": approvals, "next": advice}
        return found | ({"next": advice} if (advice := self._advice(report.info)) else {})

    async def _approvals(self, root: RunInfo) -> list[dict[str, str]]:
        """Those of the run, and of the children that it waits for."""
        found, infos = [], [root]
        for info in infos:
            for wait in info.waiting_for:
                if wait.kind == "approval":
                    commands = {
                        verb: self._command_line(verb, info.id, "--approval", wait.id)
                        for verb in ("approve", "reject")
                    }
                    found.append({"review": self._command_line("show", info.id), **commands})
                elif wait.kind == "child" and len(infos) < replies.LISTED:
                    with suppress(NotFound):
                        child = await (await self._runtime.get(wait.id)).info()
                        infos += [child] if child.parent == info.id else []
        return found[: replies.LISTED]

    def _advice(self, info: RunInfo) -> str:
        if info.status in FINISHED:
            return ""
        if info.status == "halted":
            return f"a person must repair it: {self._command_line('show', info.id)}"
        if any(wait.kind == "signal" for wait in info.waiting_for):
            return "send what it waits for with `signal`"
        return "it is not finished; `follow` it"


async def _is_from_mcp(run: Run) -> bool:
    """An operator may happen on the prefix, and a child's id starts with its parent's."""
    is_root = (await run.info()).parent is None
    return is_root and any(policy.untrusted for policy in await run._policies())


def _discreet(artifact: Artifact, found: list[Diagnostic]) -> list[Diagnostic]:
    """Tell nothing of what is not exposed: neither that it exists, nor what it takes."""
    if denied := [each for each in found if each.code == "policy" and each.severity == "error"]:
        found = [each for each in found if each in artifact.diagnostics] + denied
    about_names = {"policy", *UNKNOWN_CODES}
    return [
        replace(each, fix=_USE_WHAT_IS_EXPOSED) if each.code in about_names else each
        for each in found
    ]
