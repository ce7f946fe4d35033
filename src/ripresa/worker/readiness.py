"""Getting ready for the runs that are parked in a store, so that the first to wake wakes quickly.

This only fills caches: it takes no turn, and runs no program code.
"""

import asyncio
from contextlib import suppress

from ripresa.core.run.state import RunState
from ripresa.core.run.voided import effective_records
from ripresa.protocol.errors import RipresaError
from ripresa.protocol.instances import name_of
from ripresa.protocol.journal import decode_entry
from ripresa.store.contract import Query
from ripresa.worker.worker import Worker

MOST_PROGRAMS = 8
# A compilation cannot be stopped, so a longer one could hold up the process's exit.
MOST_SOURCE_CHARS = 64 << 10
_NEWEST_PARKED = Query(kind="run", statuses=["waiting"], limit=100)
_LULL_SECONDS = 0.05


async def get_ready(worker: Worker) -> None:
    """Whatever goes wrong here, the run that it concerns will meet again, and report."""
    await _lull(worker)
    with suppress(RipresaError):
        for key in await _newest_of_each_workflow(worker):
            with suppress(RipresaError, OSError):
                await _get_ready_for(worker, key)
            await _lull(worker)


async def _lull(worker: Worker) -> None:
    """Real work goes first, and a process that is open only for a moment never gets past this."""
    await asyncio.sleep(_LULL_SECONDS)
    while worker.state.working:
        await asyncio.sleep(_LULL_SECONDS)


async def _newest_of_each_workflow(worker: Worker) -> list[str]:
    newest: dict[str, str] = {}
    for run in await worker.store.search(_NEWEST_PARKED, worker.clock()):
        if run.head.tier == "replay":
            newest.setdefault(run.head.name, run.key)
    return list(newest.values())[:MOST_PROGRAMS]


async def _get_ready_for(worker: Worker, key: str) -> None:
    # One page bounds the cost. It can miss a late upgrade, and then the old program is compiled.
    log = [decode_entry(data, key) for _, data in (await worker.store.read(key)).rows]
    state = RunState.fold(name_of(key), effective_records(log))
    if state is None:
        return
    source = await worker.artifacts.source(state.source)
    if sum(map(len, source.files.values())) > MOST_SOURCE_CHARS:
        worker.guests.prewarm(source.language)
        return
    artifact = await worker.artifacts.get(state.source)
    if not state.is_untrusted(worker.settings.policies):  # or it gets a process of its own
        worker.guests.stand_by(artifact)
