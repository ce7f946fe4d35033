"""Run seeded schedules: `python -m evidence.simulation --seeds 20000`."""

import argparse
import sys
import time
from collections import Counter

from evidence.simulation.world import simulate

_MOST_FAILURES = 20


def command_for(seed: int) -> str:
    return f"python -m evidence.simulation --seeds 1 --from {seed} --trace"


def main() -> int:
    parser = argparse.ArgumentParser("python -m evidence.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many schedules to run")
    parser.add_argument("--from", type=int, default=0, dest="first", help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    options = parser.parse_args()

    faults: Counter[str] = Counter()
    coverage: Counter[str] = Counter()
    schedules = failures = 0
    began = time.monotonic()
    for seed in range(options.first, options.first + options.seeds):
        history = simulate(seed)
        schedules += 1
        faults += history.faults
        coverage += history.coverage
        if options.trace:
            print(*history.lines(), sep="\n")
        if history.violations:
            failures += 1
            print(f"seed {seed}: {history.violations[0]}\n  {command_for(seed)}", flush=True)
        if failures == _MOST_FAILURES:
            break

    for title, counts in (("Faults injected", faults), ("Covered", coverage)):
        print(title, *(f"{counts[name]:>12,}  {name}" for name in sorted(counts)), sep="\n")
    took = time.monotonic() - began
    print(f"{schedules:,} schedules, {faults.total():,} faults, {failures} failed, in {took:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
