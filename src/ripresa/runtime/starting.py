"""From a program to the message that starts a run of it, or publishes it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ripresa.app import workflow_name
from ripresa.core.checkpoint.workflow import Publication
from ripresa.core.turn import MachineEntry
from ripresa.protocol import values
from ripresa.protocol.artifact import Manifest, Profile
from ripresa.protocol.errors import Refused
from ripresa.protocol.instances import key_of
from ripresa.protocol.messages import Publish, Start
from ripresa.protocol.policy import Policy, joined, refusal
from ripresa.runtime.arguments import Policies, policies_of
from ripresa.runtime.asking import ask, require_own_loop
from ripresa.runtime.programs import Program, Programs, published
from ripresa.runtime.run import Run
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.worker import Worker


class Signal(NamedTuple):
    """A signal for `start` to deliver in the same commit, to a new run or to the one it finds."""

    name: str
    payload: Any = None
    id: str | None = None


class Starter:
    def __init__(self, worker: Worker, programs: Programs) -> None:
        self._worker = worker
        self._programs = programs

    async def prepare(
        self,
        program: Program,
        params: Any,
        id: str | None,
        profile: Profile,
        policy: Policies,
        eager: bool,
    ) -> tuple[Run, Start]:
        worker, narrower = self._worker, policies_of(policy)
        require_own_loop(worker)
        entropy = worker.entropy(22).hex()
        # Generated ids sort by time, which keeps the store's writes close together.
        id = f"{int(worker.clock() * 1e3):011x}{entropy[32:]}" if id is None else id
        run, seed = Run(worker, self._programs, id), entropy[:32]
        text = values.encode(
            {} if params is None else params, "params", worker.limits, check_dataclasses=True
        )
        if isinstance(program, str):
            if machine := self.machine_named(program, text, profile, narrower):
                own = await worker.interfaces.keep(Manifest(capabilities=(program,)))
                start = machine.start(Start(program, text, seed, eager=eager))
                return run, replace(start, interfaces=(own,))
            artifact, publishers = await published(worker, program)
            narrower = joined(narrower, publishers)
            workflow, any_version = program.partition("@")[0], "@" not in program
        else:
            artifact = await self._programs.load(worker, program)
            # A file names a workflow, so a repeated start attaches even after a deploy edited it.
            workflow, any_version = _stem(artifact.source.entry), isinstance(program, Path)
        await worker.artifacts.keep(self._programs.admitted(artifact, profile, narrower))
        policies = self._programs.policies + narrower
        start = Start(
            workflow, text, seed, artifact.hash, any_version, "", profile, policies, eager
        )
        return run, replace(start, published=True) if isinstance(program, str) else start

    def machine_named(
        self, name: str, params: values.Json, profile: Profile, narrower: Policies = None
    ) -> MachineEntry | None:
        """The machine of this name, if there is one. Raises `Refused` if it may not start so."""
        entry = self._programs.app.handlers.get(name)
        if not (isinstance(entry, Phase) and entry.options.machine):
            return None
        if profile != "durable":
            raise Refused(f"{name} is a machine, and a machine is always durable")
        if reason := refusal(self._programs.policies + policies_of(narrower), "capabilities", name):
            raise Refused(reason)
        entry.machine.shape.begin(params)
        return entry.options.machine

    async def submit(self, run: Run, start: Start, *, new: bool, drive: bool) -> None:
        worker = self._worker
        if drive and new:
            worker.drive([run.key])
        await ask(worker, run.key, start, new=new)
        # Only now, since a refusal must not set the run that has this id going.
        if drive and not worker.drives(run.key):
            worker.take_up(run.key)

    async def publish(
        self, program: Program, name: str | None, policies: tuple[Policy, ...], publisher: str
    ) -> Publication:
        if isinstance(program, str):
            program, publishers = await published(self._worker, program)
            policies = joined(policies, publishers)
        artifact = await self._programs.runnable(self._worker, program, "durable", policies)
        name = workflow_name(_stem(artifact.source.entry) if name is None else name)
        if isinstance(self._programs.app.handlers.get(name), Phase):
            raise Refused(f"{name!r} is the name of a machine; publish under another")
        await self._worker.artifacts.keep(artifact)
        interface = await self._worker.interfaces.keep(artifact.manifest)
        message = Publish(artifact.hash, artifact.manifest, policies, publisher, interface)
        return msgspec.json.decode(
            await ask(self._worker, key_of("workflow", name), message), type=Publication
        )


def _stem(path: str) -> str:
    return os.path.splitext(path)[0]
