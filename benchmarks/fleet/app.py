"""The workers' app. Steps write when they ran to a file, which the web process reads."""

import asyncio
import os
import random
import time
from pathlib import Path

from ripresa import App

LOG, GATE = "steps.log", "gate"  # in the folder that the workers run in

app = App()


def note(tag: str, began: float) -> None:
    with open(LOG, "a") as log:
        log.write(f"{tag} {os.getpid()} {began} {time.time()}\n")


@app.capability("step")
async def step(i: int) -> dict[str, int]:
    return {"i": i}


@app.capability("pid.any")
@app.capability("pid.left")
@app.capability("pid.right")
async def pid() -> int:
    return os.getpid()


@app.capability("slow")
def slow(tag: str, seconds: float, spread: float = 0) -> str:
    began = time.time()
    time.sleep(seconds + random.uniform(-spread, spread))
    note(tag, began)
    return tag


@app.capability("arrive")
async def arrive() -> None:
    note("arrived", time.time())


@app.capability("limited", concurrency=20)
async def limited(i: int) -> dict[str, int]:
    """It keeps its permit until the gate opens, so all runs line up before any is measured."""
    while not Path(GATE).exists():
        await asyncio.sleep(0.05)
    return {"i": i}
