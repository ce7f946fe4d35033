"""python -m evidence.fuzz --seconds 120"""

import argparse
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from random import Random

from evidence.fuzz.targets import TARGETS

_CPU_SECONDS_PER_INPUT = 10


def _too_slow(*_: object) -> None:
    raise TimeoutError(f"one input took {_CPU_SECONDS_PER_INPUT} s")


def main() -> None:
    parser = argparse.ArgumentParser("python -m evidence.fuzz")
    parser.add_argument("--seconds", type=float, default=120, help="shared among the targets")
    parser.add_argument("--seed", type=int, default=0, help="of the first input")
    parser.add_argument("--target", choices=TARGETS, help="this one only")
    parser.add_argument("--show", action="store_true", help="print that input, and try no other")
    options = parser.parse_args()
    names = [options.target] if options.target else list(TARGETS)
    signal.signal(signal.SIGPROF, _too_slow)
    faults: set[object] = set()
    for name in names:
        if options.show:
            given = TARGETS[name].make(Random(options.seed))
            print(ascii(given))
            print(TARGETS[name].judge(given))
            continue
        outcomes: Counter[str] = Counter()
        deadline = time.monotonic() + options.seconds / len(names)
        for seed in count(options.seed):
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_INPUT)
            try:
                outcomes[TARGETS[name].attempt(seed)] += 1
            except Exception as error:
                outcomes["FAULT"] += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (place := f"{name}, {frame.filename}:{frame.lineno}") not in faults:
                    faults.add(place)
                    print(
                        f"FAILED: --target {name} --seed {seed} --show\n  {place}: {error!a:.300}"
                    )
            if time.monotonic() > deadline:
                break
        print(f"{name}: {outcomes.total():,} inputs, {dict(outcomes)}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
