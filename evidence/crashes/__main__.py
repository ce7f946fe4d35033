"""python -m evidence.crashes --kills 1000 --seed 1"""

import argparse
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp

from evidence.crashes import damage, gate
from evidence.crashes.scenarios import SCENARIOS
from evidence.crashes.stores import FLAWS
from evidence.crashes.victim import Kill, Setting, warm_up


@dataclass
class Session:
    options: argparse.Namespace
    failures: int = 0

    def trial(
        self, program: Path, kills: Sequence[Kill], harm: damage.Damage | None = None
    ) -> gate.Verdict:
        folder, options = Path(mkdtemp(prefix="ripresa-crash-")), self.options
        verdict = gate.trial(Setting(program, folder, options.flaw, options.patience), kills, harm)
        if not verdict.violations:
            shutil.rmtree(folder)
            return verdict
        story = ", then ".join([*map(str, verdict.kills), *filter(None, [verdict.damage])])
        print(f"FAILED: seed {options.seed}, {program.name}, killed {story or 'never'}")
        print(*verdict.violations, f"The store and the witness are in {folder}", sep="\n")
        self.failures += 1
        if not options.keep_going:
            sys.exit(1)
        return verdict

    def kill(self, commits: dict[Path, int], random: Random) -> str:
        plan, done = gate.plan(commits, random), []
        while len(done) < self.options.kills:
            program, kills = next(plan)
            done += [(program, kill) for kill in self.trial(program, kills).kills]
        exact = [each for each in done if each[1].delay_seconds is None]
        return (
            f"{len(done)} kills: {len(done) - len(exact)} at random moments, and {len(exact)} at"
            f" commit boundaries ({len(set(exact))} of the {len(gate.boundaries(commits))}"
            f" in {len(commits)} programs)"
        )

    def damage(self, commits: dict[Path, int], random: Random) -> str:
        done: list[gate.Verdict] = []
        while len(done) < self.options.kills:
            program, kill = random.choice(gate.boundaries(commits))
            verdict = self.trial(
                program, [kill], partial(damage.at_random, Random(random.random()))
            )
            done += [verdict] if verdict.damage else []
        sound = [each for each in done if not each.violations]
        refused = sum(each.refused for each in sound)
        return f"{len(done)} damaged stores: {refused} reported, {len(sound) - refused} harmless"


def main() -> None:
    parser = argparse.ArgumentParser("python -m evidence.crashes")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="fixes the plan, not the timing")
    parser.add_argument("--scenario", choices=SCENARIOS, help="this one only")
    parser.add_argument("--damage", action="store_true", help="damage the file after each kill")
    parser.add_argument("--flaw", choices=FLAWS, help="break the store, to see the gate fail")
    parser.add_argument("--patience", type=float, default=30, help="seconds until a run is stuck")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at a failure")
    session, began = Session(options := parser.parse_args()), time.monotonic()
    programs = [each for each in warm_up() if options.scenario in (None, each.stem)]
    commits = {program: session.trial(program, []).commits for program in programs}
    if session.failures:
        sys.exit(1)
    summary = (session.damage if options.damage else session.kill)(commits, Random(options.seed))
    verdict = f"{session.failures} FAILED" if session.failures else "clean"
    print(f"{verdict}: {summary}, in {time.monotonic() - began:.0f} s")
    sys.exit(bool(session.failures))


if __name__ == "__main__":
    main()
