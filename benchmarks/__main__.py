"""Run the workloads on Ripresa and its peers, taking turns, and print Markdown tables."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]


def take_sample(system: str, workload: str, under: Sequence[str] = ()) -> dict[str, float]:
    command = [*under, sys.executable, "-m", "benchmarks.sample", system, workload]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, timeout=600)
    return json.loads(output.stdout.splitlines()[-1])


def count_fsyncs(system: str, workload: str) -> int:
    """In a sample of its own, since tracing slows the process."""
    with tempfile.NamedTemporaryFile("r") as trace:
        strace = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-ttt",
            "-e",
            "fsync,fdatasync",
            "-o",
            trace.name,
        ]
        sample = take_sample(system, workload, strace)
        moments = re.findall(r"(\d+\.\d+) f(?:data)?sync\(", trace.read())
    return sum(sample["began"] <= float(moment) <= sample["ended"] for moment in moments)


def print_table(
    title: str, systems: list[str], columns: dict[str, str], cell: Callable[[str, str], str]
) -> None:
    print(f"\n| {title} | {' | '.join(columns.values())} |\n|---|{'--:|' * len(columns)}")
    for system in systems:
        print(f"| {system} | {' | '.join(cell(system, workload) for workload in columns)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--fsyncs", action="store_true", help="also count fsyncs; needs strace")
    options = parser.parse_args()
    if options.fsyncs and not shutil.which("strace"):
        parser.error("--fsyncs needs strace")
    systems, workloads = options.systems, options.workloads

    samples = defaultdict(list)
    for _ in range(options.samples):
        for workload in workloads:
            for system in systems:
                samples[system, workload].append(sample := take_sample(system, workload))
                print(f"{workload} {system}: {sample['figure']:.2f}", file=sys.stderr)

    def middle(system: str, workload: str, field: str = "figure") -> float:
        return median(sample[field] for sample in samples[system, workload])

    def figure_and_ratio(system: str, workload: str) -> str:
        figure = middle(system, workload)
        text = f"{figure:,.2f}" if figure < 100 else f"{figure:,.0f}"
        peers = [middle(peer, workload) for peer in systems if not peer.startswith("ripresa")]
        if not peers or not system.startswith("ripresa"):
            return text
        ratio = min(peers) / figure if WORKLOADS[workload].lower_is_better else figure / max(peers)
        return f"{text} ({ratio:.1f}x)"

    def cpu(system: str, workload: str) -> str:
        return f"{middle(system, workload, 'cpu') / WORKLOADS[workload].steps * 1e6:,.0f}"

    def fsyncs(system: str, workload: str) -> str:
        return f"{count_fsyncs(system, workload) / WORKLOADS[workload].steps:.3f}"

    with_units = {name: f"{name}, {WORKLOADS[name].unit}" for name in workloads}
    plain = {name: name for name in workloads}
    print_table("Median (against the best peer)", systems, with_units, figure_and_ratio)
    print_table("CPU microseconds a step", systems, plain, cpu)
    if options.fsyncs:
        print_table("fsyncs a step", systems, plain, fsyncs)


if __name__ == "__main__":
    main()
