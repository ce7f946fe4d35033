"""Finding out whether any telemetry is wanted. If none is, nothing more is imported."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from typing import TYPE_CHECKING

from ripresa.util.extras import how_to_install

if TYPE_CHECKING:
    from ripresa.telemetry.metrics import Meter, Metrics
    from ripresa.worker.observer import Observer

log = logging.getLogger("ripresa")
# This logger is silent unless the application sets a level on it.
runs_log = logging.getLogger("ripresa.runs")

_PROTOCOL = "http/protobuf"
_LAST_EXPORT_SECONDS = 5.0


def open_observer(
    metrics: "Metrics | None", redact: Callable[[str], str], stack: AsyncExitStack
) -> "Observer | None":
    """None if no telemetry is wanted. Closing `stack` exports whatever is still queued."""
    meters: list[Meter] = [] if metrics is None else [metrics]
    spans = None
    if _setting("SDK_DISABLED") != "true":
        send_spans, send_metrics = _exports("TRACES"), _exports("METRICS")
        # An application that has set up a provider has necessarily imported the SDK.
        has_sdk = "opentelemetry.sdk" in sys.modules
        if send_spans or send_metrics or has_sdk:
            of_spans, of_metrics = ExitStack(), ExitStack()
            stack.push_async_callback(asyncio.to_thread, _close, of_spans, of_metrics)
            try:
                from ripresa.telemetry import otel

                spans = otel.open_spans(send_spans, redact, of_spans)
                meters += filter(None, [otel.open_meter(send_metrics, of_metrics)])
            except ImportError as error:
                advice = how_to_install("telemetry")
                log.warning("telemetry is off without the extra telemetry (%s): %s", error, advice)
            except ValueError as error:
                log.warning("an OTEL_ variable is not valid, so some telemetry is off: %s", error)
    logs_runs = runs_log.level != logging.NOTSET
    if not (meters or spans or logs_runs):
        return None

    from ripresa.telemetry.observer import Telemetry

    return Telemetry(meters, spans, runs_log if logs_runs else None, redact)


def _close(*stacks: ExitStack) -> None:
    """Shut the exporters down, in bounded time: they would keep retrying a dead collector."""
    threads = [threading.Thread(target=each.close, daemon=True) for each in stacks]
    deadline = time.monotonic() + _LAST_EXPORT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if any(thread.is_alive() for thread in threads):
        log.warning("the collector did not take the last of the telemetry in time")


def _exports(signal: str) -> bool:
    """Whether to export this signal. Unlike the SDK, Ripresa has no default endpoint."""
    exporters = {each.strip() for each in _setting(f"{signal}_EXPORTER").split(",")} - {""}
    if not (exporters or _otlp_setting(signal, "ENDPOINT")) or "none" in exporters:
        return False
    protocol = _otlp_setting(signal, "PROTOCOL") or _PROTOCOL
    if protocol == _PROTOCOL and (not exporters or "otlp" in exporters):
        return True
    # With the SDK imported, the variables may be meant for the application's own provider.
    if "opentelemetry.sdk" not in sys.modules:
        log.warning(
            "%s are not exported: Ripresa sends only OTLP over %s; for anything else, set up a"
            " provider in the app",
            signal.lower(),
            _PROTOCOL,
        )
    return False


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
