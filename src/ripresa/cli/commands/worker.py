"""The command that drives everything in a store."""

import time

from ripresa.cli import exits
from ripresa.cli.inputs import duration_seconds
from ripresa.cli.invocation import HOW_TO_GIVE_AN_APP, Invocation
from ripresa.cli.logs import LogFormat, use_log_format
from ripresa.cli.stopping import TICK_SECONDS, Grace, Stop
from ripresa.cli.views import catalog
from ripresa.cli.views.layout import done


def worker(
    invocation: Invocation,
    grace: Grace = "5s",
    log_format: LogFormat = "text",
) -> int:
    """Drive every run, entity and schedule in the store, until stopped."""
    use_log_format(invocation, log_format)
    grace_seconds = duration_seconds(grace, "--grace")
    unopened = invocation.runtime(invocation.app, serve=True, grace=grace_seconds)
    with Stop(invocation, unopened) as stop, unopened as runtime:
        offered = {
            "capabilities": sorted(unopened.app.capabilities),
            "entities": sorted(unopened.app.entities),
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
