"""The tool with which a model runs the repo's checks on its edits so far."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ripresa.agents.overlay import Overlay, changes_of
from ripresa.agents.tools import RESULT_CHARS, Tool
from ripresa.protocol.values import printable
from ripresa.repos.checks import run_checks_until
from ripresa.repos.mirror import Stamp
from ripresa.repos.repository import Repository
from ripresa.worker.handlers.base import Services

_DESCRIPTION = (
    "Run the repo's checks, such as its tests, on the files as they are now, and get their output."
    " Whatever the checks write is discarded."
)
_PASSED_CHARS = 1000
_COMMAND_CHARS = 200


def check_tool(repository: Repository, services: Services, open: Callable[[], Overlay]) -> Tool:
    def run(cancellation: threading.Event) -> str:
        overlay = open()
        mirror, commit = overlay.mirror, overlay.commit
        if overlay.edits:
            tree = mirror.tree_with(commit, changes_of(overlay.edits))
            commit = mirror.commit(tree, [commit], Stamp("Work in progress", "", 0))
        # The model can write a test that prints any file, so what it may not read must be absent.
        denied = overlay.unreadable.patterns
        return _report(run_checks_until(cancellation, repository, services, commit, denied))

    async def use(arguments: str) -> str:
        cancellation = threading.Event()
        # Checks take minutes, and a few at once would use up the threads of `asyncio.to_thread`.
        thread = ThreadPoolExecutor(1, "ripresa-checks")
        try:
            return printable(await asyncio.wrap_future(thread.submit(run, cancellation)))
        finally:
            thread.shutdown(wait=False)
            cancellation.set()  # a thread outlives the task that awaited it

    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    return Tool("run_checks", _DESCRIPTION, lambda: schema, use)


def _report(checks: list[dict[str, Any]]) -> str:
    """The checks that failed come first, and share the room, so that none of them is cut off."""
    if not checks:
        return "The repo has no checks."
    failed = [each for each in checks if not each["passed"]]
    parts = [f"{len(checks) - len(failed)} of {len(checks)} checks passed."]
    for check in failed:
        how = "Timed out" if check["timed_out"] else f"Failed with exit code {check['exit_code']}"
        parts.append(_section(how, check, RESULT_CHARS // 2 // len(failed)))
    parts += (_section("Passed", each, _PASSED_CHARS) for each in checks if each["passed"])
    return "\n\n".join(parts)


def _section(verdict: str, check: dict[str, Any], room: int) -> str:
    output = check["output"].rstrip()
    if (excess := len(output) - room) > 0:
        head = room // 4  # the end says more about a failure
        output = f"{output[:head]}\n[{excess:,} characters left out]\n{output[head + excess :]}"
    return f"{verdict}: {check['command']:.{_COMMAND_CHARS}}\n{output}".rstrip()
