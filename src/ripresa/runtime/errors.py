"""Errors that carry a program's diagnostics, or a run's outcome."""

from collections.abc import Sequence

from ripresa.core.run.report import RunInfo
from ripresa.protocol.artifact import Diagnostic, Source
from ripresa.protocol.errors import Refused, RipresaError


class InvalidProgram(Refused):
    """The program cannot run here. No run was created."""

    def __init__(self, source: Source, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.source = source
        self.diagnostics = diagnostics


class RunError(RipresaError):
    """The run gave no result."""

    def __init__(self, info: RunInfo) -> None:
        super().__init__(f"run {info.id} {info.status}: {info.error}")
        self.info = info
        self.error = info.error


class RunFailed(RunError):
    pass


class RunCancelled(RunError):
    pass


class RunHalted(RunError):
    """The run has stopped and lost nothing; it needs repair."""


BY_STATUS = {"failed": RunFailed, "cancelled": RunCancelled, "halted": RunHalted}
