"""A `gen_ai` span for each request that is really sent to a model, made by Pydantic AI.

Its capability for this would keep a span open for as long as a task is parked, and would repeat
the spans of requests whose replies are taken from the state. So only the model is wrapped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from opentelemetry import context, metrics, trace
from pydantic_ai import RunContext
from pydantic_ai.models import Model
from pydantic_ai.models.instrumented import InstrumentationSettings, InstrumentedModel

from ripresa.worker.observer import TRACER


def is_instrumented(ctx: RunContext[Any]) -> bool:
    """Whether the agent makes spans of its own, as its owner has set it up."""
    return not isinstance(ctx.tracer, trace.NoOpTracer)


@contextmanager
def under(variables: Context) -> Iterator[None]:
    """Make current the span of the attempt that has these variables."""
    token = context.attach(variables.run(context.get_current))
    try:
        yield
    finally:
        context.detach(token)


def traced(model: Model) -> Model | None:
    """None unless Ripresa's spans are on. They never hold what was said."""
    tracer = context.get_value(TRACER)
    if not isinstance(tracer, trace.Tracer):
        return None
    settings = InstrumentationSettings(
        meter_provider=metrics.NoOpMeterProvider(),
        include_content=False,
        include_binary_content=False,
        include_message_history=False,
        include_model_request_parameters=False,
    )
    settings.tracer = tracer
    return InstrumentedModel(model, settings)
