"""Spans through the host application's own provider."""

from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from support.collector import from_memory, outline
from support.runs import failure
from support.waiting import parked

from ripresa import CapabilityError, Done, source_from_text


def install(monkeypatch, **options):
    """The real `set_tracer_provider` works once in a process."""
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@pytest.fixture
def exporter(monkeypatch):
    return install(monkeypatch)


def python(*body):
    text = "def run(ctx):\n" + "".join(f"    {line}\n" for line in body)
    return source_from_text(text, "python", "p.py")


def test_a_span_has_the_labels_that_its_run_has_when_it_ends(world, exporter):
    program = python("ctx.sleep(0.01)", 'ctx.set_labels({"stage": "sent"})')
    with world.open() as rt:
        rt.run(program, labels={"tenant": "a"})
    spans = {span.name: span.attributes for span in exporter.get_finished_spans()}
    assert {each["ripresa.label.tenant"] for each in spans.values()} == {"a"}
    assert spans["run p"]["ripresa.label.stage"] == "sent"


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_a_run_has_steps_and_they_have_attempts(world, exporter, language, profile):
    call = 'ctx.call("work", {"name": "a", "fails": 1}, {"retry": {"backoff": 0}})'
    with world.open() as rt:
        rt.run(world.program(language, call), profile=profile)
    assert outline(from_memory(exporter)) == [
        "run program0 > call work > attempt work: completed",
        "run program0 > call work > attempt work: failed",
        "run program0 > call work: completed",
        "run program0: completed",
    ]
    (failed,) = [span for span in exporter.get_finished_spans() if not span.status.is_ok]
    assert failed.attributes["error.type"] == "Flaky"


def test_replay_repeats_no_span(world, exporter):
    program = python('ctx.call("work", {"name": "a"})', 'ctx.wait_signal("go")')
    with world.open() as rt:
        parked(rt.start(program, id="r"), "signal")
    with world.open() as rt:
        rt.get("r").signal("go")
        rt.get("r").result()
        assert rt.get("r").replay().matches
        rt.run(program, id="r")
    assert outline(from_memory(exporter)) == [
        "run p > call work > attempt work: completed",
        "run p > call work: completed",
        "run p > wait_signal: completed",
        "run p: completed",
    ]


def test_children_and_their_machines_are_in_the_trace(world, exporter):
    @world.app.machine("m", phases=["only"])
    class Machine:
        def only(self):
            return Done(1)

    with world.open() as rt:
        rt.publish(python('return ctx.call("m")'), "child")
        rt.run(python('ctx.join(ctx.spawn("child", id="kid", detach=True))'))
    machine = "run p > spawn child > run child > call m > run m"
    assert f"{machine} > call m#only > attempt m#only: completed" in outline(from_memory(exporter))


def test_a_generation_and_a_retry_are_spans_under_the_first(world, exporter):
    program = python(
        'ctx.call("work", {"name": "a", "fails": ctx.params.get("fails", 0)})',
        'if not ctx.params: ctx.continue_as_new({"fails": 1})',
    )
    with world.open() as rt:
        assert failure(rt, program, id="r").type == "Flaky"
        rt.get("r").retry()
        rt.get("r").wait()
    assert [line for line in outline(from_memory(exporter)) if "attempt" not in line] == [
        "run p > call work: completed",
        "run p > continue_as_new: completed",
        "run p > run p > call work: failed",
        "run p > run p > call work: failed",
        "run p > run p: failed",
        "run p > run p: failed",
        "run p: continued",
    ]


def test_cancelling_ends_every_span(world, exporter):
    with world.open() as rt:
        run = rt.start(python('ctx.call("work", {"name": "a", "gate": "never"})'))
        world.wait_for("a")
        run.cancel(force=True)
    assert outline(from_memory(exporter)) == [
        "run p > call work > attempt work: abandoned",
        "run p > call work: abandoned",
        "run p: cancelled",
    ]


def test_a_remote_step_runs_inside_its_attempt(world, exporter):
    @world.app.capability
    def far():
        trace.get_tracer("shop").start_span("query").end()

    with world.open(only="far"), world.open(only="work", serve=False) as rt:
        rt.run(python('ctx.call("far")'))
    assert "run p > call far > attempt far > query: None" in outline(from_memory(exporter))


@pytest.mark.parametrize("name", ["plain", "coroutine"])
def test_a_capability_runs_inside_its_attempt(world, exporter, name):
    @world.app.capability
    def plain():
        trace.get_tracer("shop").start_span("query").end()

    @world.app.capability
    async def coroutine():
        plain()

    with world.open() as rt:
        rt.run(python(f'ctx.map(range(3), lambda _: ctx.call("{name}"))'))
    spans = from_memory(exporter)
    assert outline(spans).count(f"run p > call {name} > attempt {name} > query: None") == 3
    assert len({span.parent for span in spans if span.name == "query"}) == 3


def test_no_data_is_in_a_span(world, exporter):
    secret = world.app.secret("PRIVATE-token")

    @world.app.capability
    def leak(text: str):
        raise CapabilityError(text, type=secret, data=text)

    @world.app.entity
    class Box:
        def put(self, text: str):
            return text

    program = python(
        'text = ctx.params["text"]',
        "ctx.log(text); ctx.set_status(text)",
        'ctx.call("work", {"name": "a", "value": text}, key=text)',
        'ctx.call_entity("Box", text, "put", {"text": text})',
        "ctx.wait_signal(text)",
        'ctx.call("leak", {"text": text})',
    )
    with world.open() as rt:
        rt.start(program, {"text": "PRIVATE"}, signal=("PRIVATE", "PRIVATE")).wait()
    spans = exporter.get_finished_spans()
    assert len(spans) == 7
    assert "PRIVATE" not in "".join(span.to_json() for span in spans)


def test_a_trace_is_sampled_whole_or_not_at_all(world, monkeypatch):
    exporter = install(monkeypatch, sampler=ParentBasedTraceIdRatio(0.5))
    with world.open() as rt:
        for _ in range(40):
            rt.run(python('ctx.call("work", {"name": "a"})'))
    traces = [span.trace for span in from_memory(exporter)]
    assert 0 < len(set(traces)) < 40
    assert {traces.count(each) for each in traces} == {3}


def test_a_broken_sampler_does_not_stop_a_run(world, monkeypatch, caplog):
    install(monkeypatch, sampler=ParentBasedTraceIdRatio(1))
    monkeypatch.setattr(ParentBasedTraceIdRatio, "should_sample", lambda *_: 1 / 0)
    with world.open() as rt:
        assert rt.run(python('ctx.call("work", {"name": "a"})', "return 1")) == 1
    assert world.names() == ["a"]
    assert "telemetry has lost track" in caplog.text


def test_a_fork_has_a_trace_of_its_own_without_the_copied_steps(world, exporter):
    with world.open() as rt:
        original = rt.start(python("ctx.sleep(0)", "ctx.sleep(0)"))
        original.wait()
        original.fork(1).wait()
    spans = exporter.get_finished_spans()
    assert sorted(Counter(span.context.trace_id for span in spans).values()) == [2, 3]
