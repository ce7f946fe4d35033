from opentelemetry import metrics as otel
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from support.runs import failure, until
from support.waiting import parked

from ripresa.telemetry.metrics import ATTEMPTS, RUNS_STARTED, Metrics


def samples(metrics):
    lines = [line for line in metrics.prometheus().splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def test_each_thing_is_counted_once_across_restarts(world):
    metrics = Metrics()
    good = world.program("python", 'ctx.call("work", {"name": "a"})\nctx.wait_signal("go")')
    bad = world.program("python", 'ctx.call("work", {"name": "b", "fails": 1})')
    with world.open(metrics=metrics) as rt:
        parked(rt.start(good, id="r"), "signal")
        failure(rt, bad)
    with world.open(metrics=metrics) as rt:
        rt.get("r").signal("go")
        rt.get("r").result()
    found = samples(metrics)
    assert {name: value for name, value in found.items() if "runs" in name or "steps" in name} == {
        'ripresa_runs_started_total{workflow="program0"}': 1,
        'ripresa_runs_started_total{workflow="program1"}': 1,
        'ripresa_runs_ended_total{workflow="program0",status="completed"}': 1,
        'ripresa_runs_ended_total{workflow="program1",status="failed"}': 1,
        'ripresa_steps_total{op="call",outcome="completed"}': 1,
        'ripresa_steps_total{op="call",outcome="failed"}': 1,
        'ripresa_steps_total{op="wait_signal",outcome="completed"}': 1,
    }
    assert found['ripresa_attempt_duration_seconds_count{capability="work",outcome="failed"}'] == 1
    assert found['ripresa_commits_total{kind="run"}'] >= 6


def test_a_run_that_continues_at_once_is_still_counted(world):
    metrics = Metrics()
    program = world.program("python", 'if not ctx.params: ctx.continue_as_new({"n": 1})')
    with world.open(metrics=metrics) as rt:
        rt.run(program)
    assert [value for name, value in samples(metrics).items() if "runs" in name] == [1, 1]


def test_active_instances(world):
    metrics = Metrics()
    with world.open(metrics=metrics) as rt:
        rt.start(world.program("python", 'ctx.call("work", {"name": "a", "gate": "g"})'))
        world.wait_for("a")
        assert samples(metrics)["ripresa_instances_active"] == 1
        world.release("g")
        until(lambda: samples(metrics)["ripresa_instances_active"] == 0)


def test_the_hosts_own_provider_serves_one_runtime_after_another(world, monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(otel, "get_meter_provider", lambda: provider)
    program = world.program("python", 'ctx.call("work", {"name": "a", "gate": "g"})')
    with world.open() as rt:
        rt.start(program)
        world.wait_for("a")
    with world.open() as rt:
        rt.start(program)
        world.wait_for("a", 3)
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points[0] for metric in scope.metrics}
    assert points["ripresa.runs.started"].value == points["ripresa.instances.active"].value == 2


def test_buckets_are_cumulative_and_labels_stay_text():
    metrics = Metrics()
    for seconds in (0.001, 0.002, 9999):
        metrics.record(ATTEMPTS, ('a"\\\n', "completed"), seconds)
    bucket = r'ripresa_attempt_duration_seconds_bucket{capability="a\"\\\n",outcome="completed",le='
    found = samples(metrics)
    assert [found[f'{bucket}"{le}"}}'] for le in (0.001, 0.005, 1800, "+Inf")] == [1, 2, 2, 3]


def test_series_are_bounded_and_totals_stay_right():
    metrics = Metrics()
    for number in range(5000):
        metrics.record(RUNS_STARTED, (f"w{number}",), 1)
    counts = [value for name, value in samples(metrics).items() if "started" in name]
    assert (len(counts), sum(counts)) == (2001, 5000)
