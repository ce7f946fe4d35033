"""The processes of one case: the workers, and this one as the web process."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.fleet import app
from benchmarks.systems.processes import eventually
from ripresa import Runtime
from services.postgres import Postgres

_STARTS_AT_ONCE = 500


class Step(NamedTuple):
    tag: str
    pid: int
    began: float
    ended: float


def expect(found, expected):
    if found != expected:
        raise AssertionError(f"expected {expected!r:.80}, and got {found!r:.80}")


class Fleet:
    def __init__(self, kind: str, folder: Path, stack: AsyncExitStack) -> None:
        self.folder = folder
        self.stack = stack
        self.postgres = stack.enter_context(Postgres(folder)) if kind == "postgres" else None
        self.store = self.postgres.new_store() if self.postgres else str(folder / "ripresa.db")
        self._workers = 0
        (folder / app.LOG).touch()

    async def open_web(self) -> Runtime:
        self.web = await self.stack.enter_async_context(Runtime(app.app, self.store, serve=False))
        return self.web

    def configure_workers(self, *lines: str) -> None:
        (self.folder / "ripresa.toml").write_text("\n".join(["[workers]", *lines, ""]))

    def launch_worker(self, *options: str) -> int:
        """Start `ripresa worker`, and give its process id."""
        command = [sys.executable, "-m", "ripresa", "worker", "--app", app.__file__]
        process = subprocess.Popen(
            [*command, "--store", self.store, *options], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        self._workers += 1
        return process.pid

    async def until_workers_are_up(self) -> None:
        async def all_are_listed():
            return len(await self.web.workers()) >= self._workers

        await eventually(all_are_listed, pause=0.05)

    async def until_a_step_has_ended(self) -> None:
        async def steps():
            return self.steps()

        await eventually(steps)

    async def start_two_workers(self) -> None:
        self.launch_worker()
        self.launch_worker()
        await self.until_workers_are_up()

    async def start_many(self, count: int, program: Path, params=None, **options):
        runs = []
        while missing := min(count - len(runs), _STARTS_AT_ONCE):
            starts = [self.web.start(program, params, **options) for _ in range(missing)]
            runs += await asyncio.gather(*starts)
        return runs

    def steps(self) -> list[Step]:
        """The steps that have ended so far, of those capabilities that note theirs."""
        *lines, _unfinished = (self.folder / app.LOG).read_text().split("\n")
        rows = map(str.split, lines)
        return [Step(tag, int(pid), float(began), float(end)) for tag, pid, began, end in rows]

    def cpu_seconds(self) -> float:
        """Of the workers, their guests and Postgres, but not of the web process."""
        total = 0.0
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += sum(child.cpu_times()[:4])
        return total
