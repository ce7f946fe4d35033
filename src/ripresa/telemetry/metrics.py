"""The metrics that Ripresa records, and a collector that renders them as Prometheus text."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol, TypeAlias

PROMETHEUS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

# Anyone who submits a program chooses its workflow's name, so label values have no natural bound.
# Past this many series, new ones are counted under one label.
_MOST_SERIES = 2000
_OTHER = "(other)"

Labels: TypeAlias = tuple[str, ...]


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "histogram", "gauge"]  # a histogram measures seconds
    labels: Labels
    help: str


RUNS_STARTED = Metric("ripresa.runs.started", "counter", ("workflow",), "Runs created.")
RUNS_ENDED = Metric("ripresa.runs.ended", "counter", ("workflow", "status"), "Runs ended.")
RUNS_HALTED = Metric("ripresa.runs.halted", "counter", ("workflow",), "Runs halted for repair.")
STEPS = Metric("ripresa.steps", "counter", ("op", "outcome"), "Steps ended.")
ATTEMPTS = Metric(
    "ripresa.attempt.duration",
    "histogram",
    ("capability", "outcome"),
    "Time from an attempt's intent to its result.",
)
COMMITS = Metric("ripresa.commits", "counter", ("kind",), "Turns committed.")
ACTIVE = Metric("ripresa.instances.active", "gauge", (), "Instances in this worker's memory.")

RECORDED = (RUNS_STARTED, RUNS_ENDED, RUNS_HALTED, STEPS, ATTEMPTS, COMMITS)


class Meter(Protocol):
    def record(self, metric: Metric, labels: Labels, amount: float) -> None: ...

    def watch(self, active: Callable[[], int]) -> None:
        """Read the gauge `ACTIVE` from this function from now on."""


class Metrics:
    """Give one to a `Runtime`, and read it on that runtime's event loop."""

    def __init__(self) -> None:
        self._sums: dict[Metric, dict[Labels, float]] = {metric: {} for metric in RECORDED}
        self._buckets: dict[tuple[Metric, Labels], list[int]] = defaultdict(
            lambda: [0] * (len(BUCKETS) + 1)
        )
        self._active: Callable[[], int] = int

    def record(self, metric: Metric, labels: Labels, amount: float) -> None:
        sums = self._sums[metric]
        if len(sums) >= _MOST_SERIES and labels not in sums:
            labels = (_OTHER, *labels[1:])
        sums[labels] = sums.get(labels, 0) + amount
        if metric.kind == "histogram":
            self._buckets[metric, labels][bisect_left(BUCKETS, amount)] += 1

    def watch(self, active: Callable[[], int]) -> None:
        self._active = active

    def prometheus(self) -> str:
        return "".join(f"{line}\n" for each in (*RECORDED, ACTIVE) for line in self._lines(each))

    def _lines(self, metric: Metric) -> Iterator[str]:
        suffix = {"counter": "_total", "histogram": "_seconds", "gauge": ""}[metric.kind]
        name = metric.name.replace(".", "_") + suffix
        yield f"# HELP {name} {metric.help}"
        yield f"# TYPE {name} {metric.kind}"
        if metric is ACTIVE:
            yield f"{name} {self._active()}"
            return
        for values, total in sorted(self._sums[metric].items()):
            labels = ",".join(map(_label, metric.labels, values))
            if metric.kind == "counter":
                yield f"{name}{{{labels}}} {total}"
                continue
            counts = list(accumulate(self._buckets[metric, values]))
            for bound, count in zip((*BUCKETS, "+Inf"), counts, strict=True):
                yield f'{name}_bucket{{{labels},le="{bound}"}} {count}'
            yield f"{name}_sum{{{labels}}} {total}"
            yield f"{name}_count{{{labels}}} {counts[-1]}"


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{name}="{escaped}"'
