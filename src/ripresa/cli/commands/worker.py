"""The command that drives everything in a store."""

import os
import sys
import time
from collections.abc import Iterable
from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.inputs import duration_seconds
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.logs import LogFormat, use_log_format
from ripresa.cli.parameters import Option
from ripresa.cli.stopping import TICK_SECONDS, Grace, Stop
from ripresa.cli.views import catalog
from ripresa.cli.views.layout import done

_ROOM = (1, 1_000_000)

Only = Annotated[
    list[str] | None,
    Option("PATTERN", "Offer only the capabilities, entities and machines that match. Repeatable."),
]


def skip_unattended_breakpoints() -> None:
    """With no terminal, pdb would hold the worker up for good, or fail the step that it stops in.

    A `breakpoint()` that was meant for a workflow reaches the host too, if it is in shared code.
    """
    is_chosen = "PYTHONBREAKPOINT" in os.environ or sys.breakpointhook is not sys.__breakpointhook__
    if not (is_chosen or os.isatty(0)):
        sys.breakpointhook = lambda *_, **__: None


def worker(
    invocation: Invocation,
    only: Only = None,
    max_threads: Annotated[
        int | None, Option("N", "Run at most this many blocking steps at once.", bounds=_ROOM)
    ] = None,
    max_tasks: Annotated[
        int | None, Option("N", "Run at most this many async steps at once.", bounds=_ROOM)
    ] = None,
    grace: Grace = "5s",
    log_format: LogFormat = "text",
) -> int:
    """Drive every run, entity and schedule in the store, until stopped."""
    from ripresa.app.config import WorkerSettings
    from ripresa.protocol.policy import matches

    use_log_format(invocation, log_format)
    skip_unattended_breakpoints()
    grace_seconds = duration_seconds(grace, "--grace")
    room = WorkerSettings(max_threads=max_threads, max_tasks=max_tasks).given()
    unopened = invocation.runtime(
        invocation.app, serve=True, only=only, grace=grace_seconds, **room
    )

    def among_offers(names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if not only or matches(name, only))

    with Stop(invocation, unopened) as stop, unopened as runtime:
        offered = {
            "capabilities": among_offers(unopened.app.capabilities),
            "entities": among_offers(unopened.app.entities),
            "roles": sorted(unopened.app.roles),
            "repos": sorted(unopened.app.repos),
            "knowledge": sorted(unopened.app.knowledge_sources),
            "workflows": [f"{each.name}@{each.version}" for each in runtime.workflows()],
            "schedules": [each.name for each in runtime.schedules()],
        }
        store = invocation.shown_store
        invocation.print({"store": store, **offered}, catalog.service(store, offered))
        if invocation.app is None:
            invocation.remark(f"with no app, it serves no capability; {HOW_TO_GIVE_AN_APP}")
        while not stop.signal:
            time.sleep(TICK_SECONDS)
            unopened.raise_if_fenced()
        stop.announce()
    invocation.err.write([done("stopped; unfinished runs stay in the store")])
    return exits.DONE
