"""Spans, metrics and log lines, all derived from the records that turns commit.

A replay writes no record a second time, so it repeats no telemetry either.

switch     Finds out whether anything is wanted. It is the only module that is always imported.
timeline   Reads a run's records as episodes: things that began and ended.
observer   Is called by the worker, and passes episodes on to metrics, spans and the log.
metrics    Defines the metrics, and renders them for Prometheus.
spans      Turns episodes into OpenTelemetry spans.
otel       Sets up OpenTelemetry's providers and exporters.
"""
