"""Putting the app's workflows into the store, where schedules, parents and other processes look.

`core/checkpoint/workflow.py` has the rules for which build is the latest, and which is a child.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress

from ripresa.client.errors import InvalidProgram
from ripresa.client.request import Program
from ripresa.core.checkpoint.workflow import build_id
from ripresa.protocol import values
from ripresa.protocol.artifact import Artifact, Manifest
from ripresa.protocol.errors import Refused, StoreError
from ripresa.protocol.instances import key_of
from ripresa.protocol.messages import Deploy
from ripresa.protocol.policy import matches
from ripresa.runtime.asking import ask
from ripresa.runtime.programs import Programs
from ripresa.util.cache import Cache
from ripresa.worker import roster, workflows
from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

_CHECK_SECONDS = 1.0
_CACHED_PROGRAMS = 16_384


class Deployer:
    """The app's workflows in one opening of a runtime."""

    def __init__(self, worker: Worker, programs: Programs, *, serves: bool) -> None:
        self._worker = worker
        self._programs = programs
        self._app = programs.app
        self._serves = serves
        self.builds: dict[str, str] = {}  # The id of each workflow that is loaded, by name.
        self._artifacts: dict[str, Artifact] = {}
        self._deployed: set[str] = set()
        # The programs whose children are in the store, with how many workflows the app then had.
        self._provided_for: Cache[tuple[str, str, int], None] = Cache(_CACHED_PROGRAMS)
        self._lock = asyncio.Lock()

    async def load_all(self) -> None:
        for name in list(self._app.workflows):
            await self._load(name)

    async def deploy_all(self) -> None:
        await self._deploy_together(list(self._artifacts))
        for name, artifact in self._artifacts.items():
            policies = self._app.workflow_policies[name]
            try:
                await self._programs.admitted(self._worker, artifact, "durable", policies)
            except InvalidProgram as error:
                # The worker that has a missing capability may be yet to start.
                log.warning("the workflow %s cannot start here now:\n%s", name, error)

    async def provide_for(self, artifact: Artifact, given_as: Program) -> None:
        """Deploy what a run of this program may spawn, and the program if it is the app's own."""
        known = self._app.workflows
        name = given_as if isinstance(given_as, str) and given_as in known else ""
        case = (artifact.hash, name, len(known))
        if not known or case in self._provided_for:
            return
        async with self._lock:
            if case not in self._provided_for:
                await self._deploy_together(await self._reached(artifact.manifest, name))
                self._provided_for.put(case, None)

    async def keep_up(self) -> None:
        """Make this app's builds the latest again whenever they are due to be, until cancelled.

        That is when the last worker with a newer build has gone, as in a rollback, and when an
        older build has taken the place while this worker was starting.
        """
        worker = self._worker
        before: object = None
        while not worker.stopping:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(StoreError, Refused):  # The poller already logs a failing store.
                if self._deployed and (behind := await self._not_latest()):
                    live = await self._live_builds()
                    if (behind, live) != before:
                        for name in behind:
                            await self._deploy(name, live)
                        before = behind, live

    async def _load(self, name: str) -> Artifact:
        if name not in self._artifacts:
            artifact = self._artifacts[name] = await self._programs.sound(self._worker, name)
            self.builds[name] = build_id(artifact.hash, self._app.workflow_policies[name])
        return self._artifacts[name]

    async def _reached(self, first: Manifest, own: str) -> list[str]:
        """The app's workflows that a program may lead to, even through published ones."""
        worker, known = self._worker, self._app.workflows
        names = [own] if own else []

        tools = [name for role in self._app.roles.values() for name in role.tools if name in known]

        def add(manifest: Manifest) -> None:
            for pattern in (*manifest.workflows, *(tools if manifest.roles else ())):
                found = [n for n in known if matches(n, [pattern])] if "*" in pattern else [pattern]
                names.extend(each for each in found if each not in names)

        add(first)
        for name in names:  # The list grows on the way.
            if name in known:
                add((await self._load(name)).manifest)
            elif version := await workflows.find(worker.store, name, worker.clock()):
                add(version.manifest)
        return [name for name in names if name in known]

    async def _deploy_together(self, names: list[str]) -> None:
        new = {name: self._artifacts[name] for name in names if name not in self._deployed}
        live = await self._live_builds() if new else {}
        # Children hear of their parents first, since a schedule may start a parent as soon as that
        # is the latest version.
        for name in names:
            if parents := [it.hash for it in new.values() if matches(name, it.manifest.workflows)]:
                await self._deploy(name, live, parents)
        for name in new:
            await self._deploy(name, live)
        self._deployed.update(new)

    async def _deploy(
        self, name: str, live: dict[str, set[str]], parents: Collection[str] = ()
    ) -> None:
        worker, artifact = self._worker, self._artifacts[name]
        await worker.artifacts.keep(artifact)
        message = Deploy(
            artifact.hash,
            artifact.manifest,
            self._app.workflow_policies[name],
            await worker.interfaces.keep(artifact.manifest),
            tuple(parents),
            tuple(sorted(live.get(name, ()))),
            self._serves,
        )
        if publisher := values.decode(await ask(worker, key_of("workflow", name), message)):
            log.warning("the app's workflow %s replaces the one that %s published", name, publisher)

    async def _not_latest(self) -> dict[str, int]:
        """The workflows whose latest version is not this app's, with the number of that version."""
        latest = await workflows.latest(self._worker.store, self._deployed, self._worker.clock())
        return {
            each.name: each.version
            for each in latest
            if build_id(each.source, each.policies) != self.builds[each.name]
        }

    async def _live_builds(self) -> dict[str, set[str]]:
        """The builds that other serving workers have, by the workflow's name."""
        worker, found = self._worker, dict[str, set[str]]()
        for each in await roster.serving_workers(worker.store, worker.clock()):
            for name, build in each.builds.items() if each.id != worker.id else ():
                found.setdefault(name, set()).add(build)
        return found

    async def is_of_an_app(self, name: str) -> bool:
        """Whether this app or that of a live worker has a workflow with this name."""
        return name in self._app.workflows or name in await self._live_builds()
