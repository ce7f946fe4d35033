"""services/only-loopback python -m evidence.outages [SCENARIO ...]"""

import argparse
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from tempfile import mkdtemp

from evidence.outages import audit
from evidence.outages.node import Setting
from evidence.outages.scenarios import CONTROLS, SCENARIOS
from evidence.outages.trial import Stuck, Trial
from ripresa.store.contract import LEASE_SECONDS


def passes(name: str, scenario: Callable[[Trial], None], options: argparse.Namespace) -> bool:
    began, folder = time.monotonic(), mkdtemp(prefix="ripresa-outage-")
    setting = Setting(folder, options.clients, options.lease, options.patience)
    with Trial(setting, options.spell) as trial:
        try:
            scenario(trial)
            trial.settle()
            violations = list(audit.violations(trial.witness, trial.has_partial_nodes))
        except Stuck as stuck:
            violations = [f"stuck: {stuck}", *audit.failures(trial.witness)]
    verdict = "FAILED" if violations else "clean"
    print(f"{verdict}: {name}, in {time.monotonic() - began:.0f} s")
    cases = defaultdict(list)
    for kind, _, case in (each.partition(": ") for each in violations):
        cases[kind].append(case)
    complaints = [f"{kind}: {found[0]} ({len(found):,} in all)" for kind, found in cases.items()]
    for line in [trial.figures(), *trial.findings, *complaints]:
        print(f"  {line}", flush=True)
    if violations:
        print(f"  The witness and the logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return not violations


def main() -> None:
    known = SCENARIOS | CONTROLS
    parser = argparse.ArgumentParser(
        "python -m evidence.outages",
        epilog="\n".join(f"{name:18}{each.__doc__}" for name, each in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", help="by default, all but the control")
    parser.add_argument("--clients", type=int, default=32, help="in each worker")
    parser.add_argument("--spell", type=float, default=10, help="seconds between two faults")
    parser.add_argument("--lease", type=float, default=LEASE_SECONDS, help="seconds")
    parser.add_argument("--patience", type=float, default=60, help="seconds until a run is stuck")
    options = parser.parse_args()
    for name in set(options.scenarios) - known.keys():
        parser.error(f"there is no scenario {name}")
    verdicts = [passes(name, known[name], options) for name in options.scenarios or SCENARIOS]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
