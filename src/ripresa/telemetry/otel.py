"""Setting up OpenTelemetry, with the application's providers or with our own OTLP exporters."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from ripresa.telemetry.metrics import ACTIVE, BUCKETS, RECORDED, Labels, Metric
from ripresa.telemetry.spans import Spans

_SCOPE = "ripresa"
# One wide `map` ends more spans at once than the SDK's default queue holds.
_QUEUED_SPANS = 65_536


def open_spans(export: bool, redact: Callable[[str], str], closing: ExitStack) -> Spans | None:
    provider = trace.get_tracer_provider()
    if export and not isinstance(provider, TracerProvider):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        queued = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), queued))
        closing.callback(provider.shutdown)
    tracer = provider.get_tracer(_SCOPE)
    return Spans(tracer, redact) if isinstance(tracer, Tracer) else None


def open_meter(export: bool, closing: ExitStack) -> "OtelMeter | None":
    provider = metrics.get_meter_provider()
    if export and not isinstance(provider, MeterProvider):
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        provider = MeterProvider([reader], _resource(), shutdown_on_exit=False)
        meter = OtelMeter(provider.get_meter(_SCOPE), closing)
        # Callbacks run in reverse, so the last export happens while the gauge still has its source.
        closing.callback(provider.shutdown)
        return meter
    if not isinstance(provider, MeterProvider):
        return None
    return OtelMeter(provider.get_meter(_SCOPE), closing)


class OtelMeter:
    # A meter keeps only the first callback that is registered for a gauge. So that callback has to
    # add up all the runtimes that share the meter.
    _sources: "dict[OtelMeter, Callable[[], int]]" = {}  # noqa: RUF012

    def __init__(self, meter: metrics.Meter, closing: ExitStack) -> None:
        self._meter = meter
        self._recorders = {metric: _recorder(meter, metric) for metric in RECORDED}
        meter.create_observable_gauge(ACTIVE.name, [self._observe], description=ACTIVE.help)
        closing.callback(self._sources.pop, self, None)

    def record(self, metric: Metric, labels: Labels, amount: float) -> None:
        self._recorders[metric](amount, dict(zip(metric.labels, labels, strict=True)))

    def watch(self, active: Callable[[], int]) -> None:
        self._sources[self] = active

    def _observe(self, _: metrics.CallbackOptions) -> Iterable[metrics.Observation]:
        sources = self._sources.copy().items()
        counts = [active() for each, active in sources if each._meter is self._meter]
        return [metrics.Observation(sum(counts))] if counts else []


def _recorder(meter: metrics.Meter, metric: Metric) -> Callable[[float, Any], None]:
    if metric.kind == "counter":
        return meter.create_counter(metric.name, description=metric.help).add
    return meter.create_histogram(
        metric.name, "s", metric.help, explicit_bucket_boundaries_advisory=BUCKETS
    ).record


def _resource() -> Resource:
    resource = Resource.create()
    is_named = not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource if is_named else resource.merge(Resource({SERVICE_NAME: _SCOPE}))
