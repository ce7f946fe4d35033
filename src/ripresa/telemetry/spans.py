"""Episodes as OpenTelemetry spans.

A span may begin in one process and end in another, so none is kept open. The worker that commits
its end creates the whole span, with the times and ids that follow from the journal.
"""

from collections.abc import Callable
from copy import copy

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from ripresa.telemetry.timeline import Episode, Timeline, span_id, trace_id
from ripresa.worker.observer import TRACER

_TEXT_CHARS = 200


class _GivenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class Spans:
    def __init__(self, tracer: Tracer, redact: Callable[[str], str]) -> None:
        # The API has no way to choose a span's id, so the id generator is replaced. That is done on
        # a copy, since the application may share the tracer.
        self._tracer = copy(tracer)
        self._plain_tracer = tracer
        self._tracer.id_generator = self._ids = _GivenIds()
        self._redact = redact

    def emit(self, family: str, run: Timeline, episode: Episode) -> None:
        attributes = {f"ripresa.{name}": value for name, value in episode.details.items()} | {
            "ripresa.run_id": run.run_id,
            "ripresa.workflow": run.started.workflow,
            "ripresa.op": episode.op,
            "ripresa.target": self._clean(episode.target),
            "ripresa.outcome": episode.outcome,
            "error.type": self._clean(episode.error_type),
        }
        for name, value in run.labels.items():
            attributes[f"ripresa.label.{name}"] = self._clean(value)
        target = attributes["ripresa.target"]
        words = (
            ("attempt", target or episode.op) if episode.kind == "attempt" else (episode.op, target)
        )
        self._ids.trace, self._ids.span = trace_id(family), span_id(family, episode)
        span = self._tracer.start_span(
            " ".join(map(str, words)).strip(),
            context.Context() if episode.parent is None else self._under(family, episode.parent),
            attributes={name: value for name, value in attributes.items() if value != ""},
            start_time=_nanoseconds(episode.began),
        )
        if episode.outcome in ("failed", "cut"):
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(episode.ended))

    def enter(self, family: str, attempt: Episode | str) -> None:
        """Make the attempt the current span. Its context ends with it, so no detach is needed."""
        context.attach(context.set_value(TRACER, self._plain_tracer, self._under(family, attempt)))

    def _under(self, family: str, parent: Episode | str) -> context.Context:
        """A context whose current span is `parent`.

        The root span is created last, so its sampling decision is not known yet. The sampler is
        asked the same question that it will be asked for the root.
        """
        id = trace_id(family)
        decision = self._tracer.sampler.should_sample(context.Context(), id, "run").decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if sampled else 0)
        span = trace.NonRecordingSpan(trace.SpanContext(id, span_id(family, parent), False, flags))
        return trace.set_span_in_context(span, context.Context())

    def _clean(self, text: str) -> str:
        return self._redact(text)[:_TEXT_CHARS]


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
