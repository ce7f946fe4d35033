import argparse
import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path

from benchmarks import fleet
from benchmarks.fleet.cases import CASES, Sizes
from benchmarks.fleet.fleet import Fleet
from services.postgres import Postgres

STORES = ("sqlite", "postgres")


async def measure(case: str, store: str, sizes: Sizes, seconds: float, table) -> None:
    began = time.monotonic()
    async with AsyncExitStack() as stack, asyncio.timeout(seconds):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        async for label, figure in CASES[case](Fleet(store, folder, stack), sizes):
            table[label][store] = figure
            print(f"{store}: {label}: {figure}", file=sys.stderr)
    print(f"{store}: {case} took {time.monotonic() - began:.0f} s", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=fleet.__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add("--stores", nargs="+", choices=STORES, default=STORES)
    add("--scale", type=float, default=1.0, help="multiplies the numbers of runs, such as 0.1")
    add("--limited-steps", type=int, default=4, help="of each run's 200, in the case `limit`")
    add("--timeout", type=float, default=300, help="seconds after which a case fails")
    options = parser.parse_args()
    if not (options.scale > 0 and 1 <= options.limited_steps <= 200):
        parser.error("--scale must be above 0, and --limited-steps from 1 to 200")
    if "dbos" in options.cases and not find_spec("dbos"):
        parser.error("the case `dbos` needs the peers: use `make bench-fleet`, or choose --cases")
    if "postgres" in options.stores and (reason := Postgres.missing()):
        parser.error(f"{reason}; or pass --stores sqlite")

    sizes, table = Sizes(options.scale, options.limited_steps), defaultdict(dict)
    try:
        for case in options.cases:
            for store in options.stores:
                asyncio.run(measure(case, store, sizes, options.timeout, table))
    finally:
        print("| Case |", " | ".join(options.stores), "|\n|---|" + "--:|" * len(options.stores))
        for label, figures in table.items():
            print(f"| {label} |", *(f"{figures.get(store, '')} |" for store in options.stores))


if __name__ == "__main__":
    main()
