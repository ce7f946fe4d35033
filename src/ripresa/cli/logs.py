"""The logs of a long-lived command, as one JSON object a line."""

import logging
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, TextIO, TypeAlias

from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option
from ripresa.cli.terminal import Line, Stream, text_of
from ripresa.protocol.values import printable

LogFormat: TypeAlias = Annotated[
    Literal["text", "json"],
    Option(help="With json, stderr has an object a line, and tells as runs start and end."),
]

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def use_log_format(invocation: Invocation, log_format: LogFormat) -> None:
    """Call it before the app is loaded, which may log."""
    invocation.log_failed_attempts()
    if log_format == "text":
        return
    handler = _JsonLines(sys.stderr)
    logging.getLogger().handlers = [handler]
    logging.captureWarnings(True)
    own = logging.getLogger("ripresa")
    own.handlers = [handler]
    own.getChild("runs").setLevel(logging.INFO)
    own.getChild("cli").setLevel(logging.INFO)
    invocation.err = _Remarks(own.getChild("cli"))
    if invocation.app is not None:
        handler.redact = invocation.app.redact


class _Remarks(Stream):
    def __init__(self, log: logging.Logger) -> None:
        super().__init__(sys.stderr)
        self._log = log

    def write(self, lines: Iterable[Line]) -> None:
        if text := "\n".join("".join(map(text_of, line)) for line in lines).strip():
            self._log.log(logging.ERROR if text.startswith("error: ") else logging.INFO, "%s", text)


class _JsonLines(logging.Handler):
    def __init__(self, file: TextIO) -> None:
        super().__init__()
        self.redact: Callable[[str], str] = str
        self._stream = Stream(file)
        # On a terminal, each object would be spread over several lines.
        self._stream.is_terminal = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = _fields(record).items()
            self._stream.write_json({printable(name): self._plain(each) for name, each in fields})
        except Exception:
            self.handleError(record)

    def _plain(self, value: object) -> object:
        if value is None or type(value) in (bool, int, float):
            return value
        return printable(self.redact(str(value)))


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields: dict[str, object] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
    }
    if record.exc_info:
        fields["exception"] = logging.Formatter().formatException(record.exc_info)
    trace = sys.modules.get("opentelemetry.trace")
    if trace and (span := trace.get_current_span().get_span_context()).is_valid:
        fields |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    own = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    return fields | {name: value for name, value in own.items() if name not in fields}
