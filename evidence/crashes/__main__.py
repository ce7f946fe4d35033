"""python -m evidence.crashes --kills 1000 --seed 1"""

import argparse
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random
from tempfile import mkdtemp

from evidence.crashes import gate
from evidence.crashes.scenarios import SCENARIOS
from evidence.crashes.stores import FLAWS
from evidence.crashes.victim import Kill, Setting, warm_up


def main() -> None:
    parser = argparse.ArgumentParser("python -m evidence.crashes")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="fixes the plan, not the timing")
    parser.add_argument("--scenario", choices=SCENARIOS, help="this one only")
    parser.add_argument("--flaw", choices=FLAWS, help="break the store, to see the gate fail")
    parser.add_argument("--patience", type=float, default=30, help="seconds until a run is stuck")
    options = parser.parse_args()

    def passed(program: Path, kills: Sequence[Kill]) -> gate.Verdict:
        folder = Path(mkdtemp(prefix="ripresa-crash-"))
        verdict = gate.trial(Setting(program, folder, options.flaw, options.patience), kills)
        if verdict.violations:
            killed = ", then ".join(map(str, verdict.kills)) or "never"
            print(f"FAILED: seed {options.seed}, {program.name}, killed {killed}")
            print(*verdict.violations, f"The store and the witness are in {folder}", sep="\n")
            sys.exit(1)
        shutil.rmtree(folder)
        return verdict

    began = time.monotonic()
    programs = [each for each in warm_up() if options.scenario in (None, each.stem)]
    commits = {program: passed(program, []).commits for program in programs}
    done: list[tuple[Path, Kill]] = []
    for trials, (program, kills) in enumerate(gate.plan(commits, Random(options.seed))):  # noqa: B007
        if len(done) >= options.kills:
            break
        done += [(program, kill) for kill in passed(program, kills).kills]
    exact = [each for each in done if each[1].delay_seconds is None]
    print(
        f"clean: {len(done)} kills in {trials} trials, {time.monotonic() - began:.0f} s;"
        f" {len(done) - len(exact)} at random moments, and {len(exact)} at commit boundaries"
        f" ({len(set(exact))} of the {len(gate.boundaries(commits))} in {len(programs)} programs)"
    )


if __name__ == "__main__":
    main()
