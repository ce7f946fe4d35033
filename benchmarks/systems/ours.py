"""Ripresa, through its public API, on default settings."""

from contextlib import asynccontextmanager
from pathlib import Path

from ripresa import App, Runtime

PROGRAMS = Path(__file__).parents[1] / "programs"

app = App()


@app.capability("step")
async def step(i: int) -> dict[str, int]:
    return {"i": i}


class Ripresa:
    def __init__(self, runtime, suffix):
        self._runtime = runtime
        self._chain = PROGRAMS / f"chain{suffix}"
        self._fanout = PROGRAMS / f"fanout{suffix}"

    async def chain(self, n):
        return await self._runtime.run(self._chain, {"n": n})

    async def fanout(self, n):
        return await self._runtime.run(self._fanout, {"n": n})


@asynccontextmanager
async def opened(suffix, folder):
    async with Runtime(app, store=folder / "ripresa.db") as runtime:
        yield Ripresa(runtime, suffix)
