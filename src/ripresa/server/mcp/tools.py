"""What each tool does. None takes a policy or answers an approval."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ripresa.client.errors import AlreadyFinished
from ripresa.client.run import Run
from ripresa.compiler import source_from_text
from ripresa.core.run.report import RunInfo, RunReport
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import NotFound, Refused, StoreError
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.limits import Limits
from ripresa.protocol.policy import Policy
from ripresa.runtime.runtime import Runtime
from ripresa.server.journals import beginning_of
from ripresa.server.mcp import advice, listing, replies, requests
from ripresa.server.mcp.exposure import Exposure
from ripresa.server.owners import MCP_IDS, MCP_OWNER

_NAMES = {"python": "mcp.py", "javascript": "mcp.js", "typescript": "mcp.ts"}
# An agent may choose an id such as "test" again, and would take the old result for a new one.
_REPEAT = "this id was used before, so this is that earlier run; for a new run, give a new id"


class ProgramHasErrors(Refused):
    def __init__(self, verdict: dict[str, Any]) -> None:
        super().__init__("the program has errors, and no run was started")
        self.verdict = verdict


class Tools:
    def __init__(
        self,
        runtime: Runtime,
        exposure: Exposure,
        confinement: Policy,
        limits: Limits,
        command_line: Callable[..., str],
    ) -> None:
        """`command_line` turns words into a command that a person can run on this store."""
        self._runtime = runtime
        self._exposure = exposure
        self._confinement = confinement
        self._limits = limits
        self._command_line = command_line
        # The last handle is kept, since it reads only what is new in its journal.
        self._latest: Run | None = None

    async def answer(self, request: requests.Request) -> dict[str, Any] | str:
        match request:
            case requests.DiscoverTool():
                return await self._discover(request)
            case requests.CheckTool():
                return (await self._check(request))[1]
            case requests.RunTool():
                return await self._run(request)
            case requests.FollowTool():
                return await self._follow(await self._own(request.id), request)
            case requests.SignalTool():
                return await self._signal(request)
            case requests.CancelTool():
                run = await self._own(request.id)
                await run.cancel()
                return await self._follow_for(run, request.wait_seconds)

    async def _discover(self, request: requests.DiscoverTool) -> dict[str, Any] | str:
        runtime = self._runtime
        offer = self._exposure.offer(request.match, await self._workflows())
        for each in offer.workflows:
            each["args"] = (await runtime.examine(each["name"], views=False)).params or {}
        if request.language:
            return listing.as_signatures(offer, request.language)
        return listing.as_schemas(offer)

    async def _workflows(self) -> list[str]:
        """The names of those that are exposed."""
        published = {each.name for each in await self._runtime.workflows()}
        return self._exposure.exposed("workflows", published | self._runtime.app.workflows.keys())

    async def _check(
        self, request: requests.CheckTool | requests.RunTool
    ) -> tuple[Artifact, dict[str, Any]]:
        name = _NAMES[request.language]
        source = source_from_text(request.source, request.language, name, self._limits)
        artifact = await self._runtime.compile(source)
        found = await self._runtime.check(
            artifact, profile=request.profile, policy=self._confinement
        )
        if artifact.manifest.workflows:
            found = [*found, *advice.unknown_workflows(artifact, await self._workflows())]
        found = advice.for_diagnostics(artifact, request.source, found, self._exposure)
        return artifact, replies.verdict(artifact, found)

    async def _run(self, request: requests.RunTool) -> dict[str, Any]:
        artifact, verdict = await self._check(request)
        if not verdict["ok"]:
            raise ProgramHasErrors(verdict)
        id = MCP_IDS + (request.id.removeprefix(MCP_IDS) or secrets.token_hex(8))
        is_repeat = bool(request.id) and await beginning_of(self._runtime, id) is not None
        with _in_doubt(f"the run may have started, so repeat this only with the id {id!r}"):
            run = await self._runtime.start(
                artifact,
                request.params,
                id=id,
                profile=request.profile,
                policy=self._confinement,
                owner=MCP_OWNER,
            )
            found = await self._follow_for(run, request.wait_seconds)
        return found | ({"repeat": _REPEAT} if is_repeat else {})

    async def _signal(self, request: requests.SignalTool) -> dict[str, Any]:
        run, id = await self._own(request.id), request.signal_id or secrets.token_hex(8)
        with _in_doubt(f"the signal may have arrived, so repeat this only with signal_id {id!r}"):
            try:
                await run.signal(request.name, request.payload, id=id)
            except AlreadyFinished as error:
                raise AlreadyFinished(f"{error}; `follow` it for its outcome") from None
            return await self._follow_for(run, request.wait_seconds)

    async def _own(self, id: str) -> Run:
        """A handle on a run that was started over MCP. Any other is reported as not existing."""
        id = MCP_IDS + id.removeprefix(MCP_IDS)
        started = await beginning_of(self._runtime, id)
        # A child runs the operator's code, whose steps and logs are not the agent's to read.
        if started is None or started.owner != MCP_OWNER or started.lineage:
            raise NotFound(
                f"no run {id} was started over MCP; give the id that `run` answered with"
            )
        if self._latest and self._latest.id == id:
            return self._latest
        return await self._runtime.get(id)

    async def _follow_for(self, run: Run, seconds: float) -> dict[str, Any]:
        return await self._follow(run, requests.FollowTool(id=run.id, wait_seconds=seconds))

    async def _follow(self, run: Run, request: requests.FollowTool) -> dict[str, Any]:
        self._latest = run
        if (await run.info()).status not in FINISHED:
            await self._runtime.resume(run.id)
            with suppress(TimeoutError):
                await asyncio.wait_for(run.drive(), request.wait_seconds)
        report = await run.report()
        found = replies.progress(report, request)
        if approvals := await self._approvals(report.info):
            to_do = "a person must decide, and you cannot: show them these commands, then `follow`"
            return found | {"approvals": approvals, "next": to_do}
        return found | ({"next": to_do} if (to_do := self._advice(report)) else {})

    async def _approvals(self, root: RunInfo) -> list[dict[str, str]]:
        """The open approvals of the run, and of the children that it waits for."""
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

    def _advice(self, report: RunReport) -> str:
        info = report.info
        if info.status == "failed":
            return advice.for_failure(report)
        if info.status in FINISHED:
            return ""
        if info.status == "halted":
            return f"a person must repair it: {self._command_line('show', info.id)}"
        if any(wait.kind == "signal" for wait in info.waiting_for):
            return "send what it waits for with `signal`"
        return "it is not finished; `follow` it"


@contextmanager
def _in_doubt(warning: str) -> Iterator[None]:
    """An agent repeats a call that failed, so it must hear when that could act twice."""
    try:
        yield
    except StoreError as error:
        raise StoreError(f"{error}; {warning}") from error
