"""Samples as tables and a chart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeAlias

from benchmarks.workloads import WORKLOADS

Sample: TypeAlias = dict[str, float]


def is_ours(system: str) -> bool:
    return system.startswith("ripresa")


def shown(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


@dataclass
class Results:
    systems: list[str]
    workloads: list[str]
    samples: Mapping[tuple[str, str], list[Sample]]

    def figure(self, system: str, workload: str) -> float | None:
        taken = self.samples.get((system, workload))
        return median(sample["figure"] for sample in taken) if taken else None

    def ratio(self, system: str, workload: str) -> float | None:
        """How many times better than the best peer."""
        ours = self.figure(system, workload)
        figures = [self.figure(peer, workload) for peer in self.systems if not is_ours(peer)]
        peers = [figure for figure in figures if figure is not None]
        if not peers or ours is None or ours <= 0:
            return None
        return min(peers) / ours if WORKLOADS[workload].lower_is_better else ours / max(peers)

    def cpu_microseconds(self, system: str, workload: str) -> float | None:
        taken = [each for each in self.samples.get((system, workload), ()) if each["steps"]]
        return median(1e6 * each["cpu"] / each["steps"] for each in taken) if taken else None

    def print_tables(self, fsyncs: Mapping[tuple[str, str], float | None]) -> None:
        self._table("Median", self.figure, units=True)
        self._table("Times the best peer", lambda s, w: self.ratio(s, w) if is_ours(s) else None)
        self._table("CPU µs a step", self.cpu_microseconds)
        self._table("fsyncs a step", lambda *key: fsyncs.get(key))

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        ours = list(filter(is_ours, self.systems))
        chart = Figure(figsize=(7, 0.5 * len(self.workloads) + 1.3), layout="constrained")
        axes = chart.subplots()
        bar = 0.8 / len(ours)
        for index, system in enumerate(ours):
            ratios = [self.ratio(system, workload) or float("nan") for workload in self.workloads]
            rows = [row + (index - (len(ours) - 1) / 2) * bar for row in range(len(ratios))]
            axes.barh(rows, [ratio - 1 for ratio in ratios], bar * 0.9, left=1, label=system)
        axes.axvline(1, color="black", linewidth=1)
        axes.axvline(2, color="grey", linewidth=1, linestyle=":")
        axes.set(xscale="log", xlabel="times better than the best peer")
        axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], [f"{tick:g}" for tick in ticks])
        axes.set_yticks(range(len(self.workloads)), self.workloads)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="outside upper center", ncols=3, frameon=False)
        chart.savefig(path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)

    def _table(
        self, title: str, cell: Callable[[str, str], float | None], units: bool = False
    ) -> None:
        systems = [s for s in self.systems if any(cell(s, w) for w in self.workloads)]
        if not systems:
            return
        print(f"\n| {title} | {' | '.join(systems)} |\n|---|{'--:|' * len(systems)}")
        for workload in self.workloads:
            cells = [shown(cell(system, workload)) for system in systems]
            label = f"{workload}, {WORKLOADS[workload].unit}" if units else workload
            if any(cells):
                print(f"| {label} | {' | '.join(cells)} |")
