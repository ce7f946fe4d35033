"""Kill a batch of refunds in the middle of a payment, resume it, and count what really happened.

Usage: python demo.py [refunds.py] [refunds.js]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

HELD_ORDER = "A-103"
CUT_STEP = ("bank.refund", HELD_ORDER)
OWED = [("A-101", 4200), ("A-103", 9900), ("A-104", 725)]

console = Console(highlight=False)


def demonstrate(program: str, project: Path) -> bool:
    world = project / "world"
    hold = world / f"hold-{HELD_ORDER}"
    world.mkdir()
    hold.touch()

    console.rule(f"[bold]{program}", align="left", style="dim")
    console.print(f"\n[bold]1. Start the refunds. The bank will pay {HELD_ORDER}, and hang.")
    with ripresa(project, "run", program, "--params", "@batch.json", "--id", "batch-1") as first:
        try:
            wait_for(world / "holding", first)
        finally:
            first.kill()
    console.print(f"\n\n[bold red]2. kill -9 {first.pid}")
    calls_before = read_calls(world)
    hold.unlink()

    console.print("\n[bold]3. Resume in a new process.")
    exit_code = ripresa(project, "resume", "batch-1").wait()

    console.print("\n[bold]4. Ask the outside world what happened.\n")
    calls = read_calls(world)
    show_calls(calls_before, calls)
    return judge(world, calls_before, calls, exit_code)


def ripresa(project: Path, *arguments: str) -> subprocess.Popen:
    console.print(f"[cyan]$ ripresa {' '.join(arguments)}\n")
    # The demo must not touch a store or an app of the user's own.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RIPRESA_")}
    command = [sys.executable, "-m", "ripresa", *arguments]
    return subprocess.Popen(command, cwd=project, env=environment)


def wait_for(sign: Path, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + 60
    while not sign.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit("the run did not get as far as the payment")
        time.sleep(0.02)
    time.sleep(0.6)  # for the viewer


def read_calls(world: Path) -> dict:
    """For each step, the idempotency key of each of its executions."""
    calls = defaultdict(list)
    for line in (world / "calls.jsonl").read_text().splitlines():
        capability, order_id, key = json.loads(line)
        calls[capability, order_id].append(key)
    return dict(calls)


def show_calls(before: dict, calls: dict) -> None:
    table = Table("call", "order", "before the kill", "after", "idempotency keys", box=None)
    for step, keys in calls.items():
        early = len(before.get(step, []))
        table.add_row(
            *step,
            "●" * early,
            "●" * (len(keys) - early),
            " ".join(f"…{key[-8:]}" for key in keys),
            style="yellow" if len(keys) > 1 else None,
        )
    console.print(table, "")


def judge(world: Path, before: dict, calls: dict, exit_code: int) -> bool:
    finished = [step for step in before if step != CUT_STEP]
    payouts = [json.loads(file.read_text()) for file in (world / "payouts").iterdir()]
    letters = [len(file.read_text().splitlines()) for file in (world / "mail").iterdir()]
    claims = {
        "the run completed": exit_code == 0,
        f"none of the {len(finished)} finished steps ran again": (
            bool(finished) and all(len(calls[step]) == 1 for step in finished)
        ),
        "the step that was cut off ran again, under the same idempotency key": (
            calls[CUT_STEP] == before[CUT_STEP] * 2
        ),
        "the bank paid each refund once": (
            sorted((payout["order_id"], payout["cents"]) for payout in payouts) == OWED
        ),
        "each customer got one mail": letters == [1] * len(OWED),
    }
    for claim, holds in claims.items():
        console.print(f" [green]✓[/] {claim}" if holds else f" [bold red]✗ not so: {claim}")
    console.print()
    return all(claims.values())


def main() -> None:
    for program in sys.argv[1:] or ["refunds.py", "refunds.js"]:
        with tempfile.TemporaryDirectory(prefix="ripresa-demo-") as folder:
            project = Path(folder, "shop")
            leftovers = shutil.ignore_patterns("world", ".ripresa", "__pycache__")
            shutil.copytree(Path(__file__).parent, project, ignore=leftovers)
            if not demonstrate(program, project):
                sys.exit(1)


if __name__ == "__main__":
    main()
