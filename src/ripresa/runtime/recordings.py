"""Reads a run out of its store, for a debugger."""

from ripresa.core.run import replay
from ripresa.guests.debugging.recording import Recording
from ripresa.protocol.errors import NotFound, Refused
from ripresa.runtime.paths import file_in_project
from ripresa.runtime.waiting import run_key
from ripresa.worker import logs
from ripresa.worker.worker import Worker


async def recording_of(worker: Worker, id: str) -> Recording:
    log = await logs.whole(worker.store, run_key(id))
    loaded = replay.load(id, log)
    if loaded is None:
        raise NotFound(f"there is no run {id}")
    state = loaded[0]
    if not state.source:
        raise Refused(f"run {id} is a machine's, which is host code: debug it in its worker")
    if state.transient:
        raise Refused(f"run {id} is transient, so it cannot be replayed: use `ripresa run --debug`")
    source = await worker.artifacts.source(state.source)
    if source.language != "python":
        language = "TypeScript" if source.language == "typescript" else "JavaScript"
        raise Refused(
            f"run {id} is in {language}, whose engine has no debugger; `ripresa show` gives its"
            " steps, log and trace, and `ripresa replay` tries it against changed source"
        )
    file = file_in_project(state.started.file) if state.started.file else None
    # Unlike the worker's cache, this starts no guest.
    return Recording(id, log, await worker.artifacts.compile(source), worker.limits, file)
