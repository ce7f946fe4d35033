"""Drive a guest pool that runs the fake engine."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager

import psutil

from ripresa.guests.pool import Capacity, Evicted, GuestPool
from ripresa.protocol.artifact import Artifact, Manifest, Source
from ripresa.protocol.hostapi import Begin, Completion, Feed
from ripresa.protocol.limits import Limits


def on_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        async def strictly():
            errors = []
            asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
            await asyncio.wait_for(test(*args, **kwargs), 60)
            assert not errors

        asyncio.run(strictly())

    return run


@asynccontextmanager
async def fake_pool(*, sandbox=True, capacity=None, engine="support.fake_engine", **limits):
    pool = GuestPool(
        Limits(**limits),
        sandbox=sandbox,
        capacity=capacity or Capacity(),
        engines={"python": engine},
    )
    try:
        yield pool
    finally:
        await pool.close()


def artifact(name="program"):
    return Artifact(Source("python", "main.py", {}), name, Manifest(), (), (), name.encode())


def begin(*action):
    return Begin("run", json.dumps(action), "seed", 0.0, False)


def then(*action):
    return Completion("key", 0.0, json.dumps(action))


class Driver:
    """Feeds one run as a worker does: it keeps a journal, and replays it after an eviction."""

    def __init__(self, pool, name="program", **options):
        self.session = pool.open(artifact(name), **options)
        self.journal = []
        self.fed = self.evictions = 0

    async def do(self, *action):
        self.journal.append(then(*action) if self.journal else begin(*action))
        while self.fed < len(self.journal):
            try:
                reaction = await self.session.send(Feed(self.journal[self.fed :]))
                self.fed += reaction.taken
            except Evicted:
                self.evictions += 1
                self.fed = 0
        return json.loads(getattr(reaction.commands[-1], "input", "null"))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
