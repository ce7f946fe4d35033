"""Showing a run on stderr as it goes."""

import time
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING, Self

from ripresa.cli.invocation import Invocation
from ripresa.cli.terminal import Line, Stream, styled
from ripresa.cli.views import needs, runs, steps
from ripresa.cli.views.layout import count, paragraph

if TYPE_CHECKING:
    from ripresa import Run, RunInfo, RunReport
    from ripresa.core.run.report import StepReport
    from ripresa.protocol.instances import Wait

_ROWS = 12
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_NOTABLE_TIMER_SECONDS = 2.0


def progress_for(invocation: Invocation, since: float) -> "Progress":
    """The display that suits the output. Log lines from before `since` are left out."""
    if invocation.json:
        return Progress()
    stream = invocation.err
    # A display that redraws itself would overwrite the debugger's prompt.
    live = stream.is_terminal and stream.console.is_interactive and not invocation.debug
    return _LiveSteps(stream, since) if live else _PlainLines(stream, since)


class Progress:
    """Shows nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def look_at(self, run: "Run") -> "RunInfo":
        return await run.info()


class _PlainLines(Progress):
    """The run's id, its new log lines, and a reason for each pause."""

    def __init__(self, stream: Stream, since: float) -> None:
        self._stream = stream
        self._since = since
        self._logs_seen: int | None = None
        self._waits: tuple[Wait, ...] = ()

    async def look_at(self, run: "Run") -> "RunInfo":
        report = await run.report()
        if self._logs_seen is None:
            self._stream.write([runs.title(report.info)])
        logs = report.history.logs
        for log in logs[self._logs_seen :]:
            # A server's clock may be behind ours, so times are compared only at the first look.
            if self._logs_seen is not None or log.at >= self._since:
                self._stream.write(paragraph(("  │ ", "dim"), log.text))
        self._logs_seen = len(logs)
        self._show(report, time.time())
        return report.info

    def _show(self, report: "RunReport", now: float) -> None:
        from ripresa.client.run import PATIENCE_SECONDS

        before, self._waits = self._waits, report.info.waiting_for
        self._stream.write(
            ["  waiting for ", needs.wait_text(wait, now)]
            for wait in self._waits
            if wait not in before
            and (wait.kind == "retry" or (wait.until or now) > now + _NOTABLE_TIMER_SECONDS)
            # A longer wait for input ends the command, which then says so.
            and (wait.kind in ("retry", "timer") or (wait.until or now) <= now + PATIENCE_SECONDS)
        )


class _LiveSteps(_PlainLines):
    """Also shows the latest steps under the log. A redraw skips the steps that have ended."""

    def __init__(self, stream: Stream, since: float) -> None:
        from rich.live import Live

        super().__init__(stream, since)
        self._live = Live(console=stream.console, auto_refresh=False)
        self._steps_seen = 0
        self._open: list[StepReport] = []
        self._ended: deque[StepReport] = deque(maxlen=_ROWS)
        self._rows: list[Line] = []

    def __enter__(self) -> Self:
        self._live.start()
        # Rich hides the cursor, and a process that is killed could not show it again.
        self._stream.console.show_cursor()
        return self

    def __exit__(self, *_: object) -> None:
        self._draw(self._rows)
        self._live.stop()

    def _show(self, report: "RunReport", now: float) -> None:
        every = report.history.steps
        candidates = self._open + every[self._steps_seen :]
        self._steps_seen = len(every)
        self._open = [step for step in candidates if step.ended_at is None]
        self._ended.extend(step for step in candidates if step.ended_at is not None)

        under_way = list(islice(self._open, _ROWS * 2 // 3))
        shown = [*self._ended, *under_way][-_ROWS:]
        self._rows = steps.table(shown, now)
        if len(every) > len(shown):
            self._rows.insert(0, [(f"  … {count(len(every) - len(shown), 'other step')}", "dim")])
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        done = f" {len(every) - len(self._open):,} of {count(len(every), 'step')} done"
        phase = f" · {report.info.phase}" if report.info.phase else ""
        self._draw([*self._rows, [(spinner, "cyan"), (done + phase, "dim")]])

    def _draw(self, lines: list[Line]) -> None:
        from rich.console import Group

        self._live.update(Group(*map(styled, lines)), refresh=True)
