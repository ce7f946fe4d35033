"""Gives the steps that Ripresa 0.1.0 recorded their old keys again, for both languages.

That version made keys from site ids such as `run/call:orders.get~2`, which depended on what its
analysis could prove. Today's analysis may prove something else, so it is not consulted. A step
takes the key of the first equal step in the journal, and a step that the journal lacks keeps the
key that the guest made for it.

A call of `parallel`, `map` or `race` (a fork) has no record of its own, and its key is needed
before any of its steps, since `ctx.uuid` derives from it. Its site id is therefore predicted from
the syntax alone, by `compiler/old_sites.py`, and corrected from the keys of the recorded steps.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

import msgspec

from ripresa.protocol.hostapi import OldStep
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.step_keys import identify
from ripresa.protocol.values import Json

# One level of a scope's path: a branch, as in `run/map~2#0[3]/`, or a critical section.
_LEVEL = re.compile(
    r"(?P<site>[^/]+/(?P<ops>[\w+]+)(~\d+)?)#(?P<occurrence>\d+)\[[^/]*\]/"
    r"|[^/]+/(\w+\+)*lock(\+\w+)*(:[\w.\-$]*)?(~\d+)?#\d+\+?/"
)


class OldKeys:
    """The old keys of one execution of a program. Each is handed out once."""

    def __init__(self, recorded: Iterable[OldStep], predicted_sites: Iterable[str]) -> None:
        self._predicted = frozenset(predicted_sites)
        self._mispredicted: set[str] = set()
        self._keys: set[str] = set()
        # By scope, operation, target and digest: the keys not yet handed out, in journal order.
        self._steps: defaultdict[tuple[str, str, str, bytes], deque[str]] = defaultdict(deque)
        # By scope and operation, and then by site: each fork's occurrence and its journal position.
        self._forks: defaultdict[tuple[str, str], dict[str, deque[tuple[int, int]]]]
        self._forks = defaultdict(dict)
        self._occurrences: Counter[tuple[str, str]] = Counter()
        for position, step in enumerate(recorded):
            self._keys.add(step.key)
            self._steps[_scope_of(step.key), step.op, step.target, step.digest].append(step.key)
            for level in _levels(step.key):
                for op in level["ops"].split("+") if level["site"] else ():
                    sites = self._forks[step.key[: level.start()], op]
                    forks = sites.setdefault(level["site"], deque())
                    forks.append((int(level["occurrence"]), position))

    def for_step(self, key: str, op: str, text: Json) -> str:
        """The key to request a step under, given the key that the guest made and its input."""
        if key.startswith("@"):  # The program chose it.
            return key
        try:
            operation = msgspec.json.decode(text, type=OPERATIONS[op])
        except (msgspec.DecodeError, RecursionError):
            operation = None
        if equal := self._steps.get((_scope_of(key), op, *identify(operation, text))):
            return equal.popleft()
        # The two formats look alike, so a new step's key may be that of some other old step.
        return f"{key}+" if key in self._keys else key

    def for_fork(self, key: str, op: str, predicted: str | None) -> str:
        """The key of a fork, given the key that the guest made and the site id that is predicted.

        There is no prediction for a call through an alias, such as `fan_out = ctx.map`.
        """
        scope = _scope_of(key)
        to_come = self._sites_to_come(scope, op)
        if predicted is None or predicted in self._mispredicted:
            site = to_come[0] if to_come else key[len(scope) :].rpartition("#")[0]
            self._mispredicted.add(site)
        elif predicted in to_come:
            site = predicted
        else:
            # Either this fork recorded no step, or the old analysis gave it an id that nothing
            # predicts, such as `?/map` for a call that it could not follow.
            site = next((each for each in to_come if each not in self._predicted), predicted)
        occurrence = self._occurrences[scope, site]
        self._occurrences[scope, site] += 1
        return f"{scope}{site}#{occurrence}"

    def _sites_to_come(self, scope: str, op: str) -> list[str]:
        """The sites with a recorded fork that the program has yet to repeat, earliest first."""
        positions = {}
        for site, forks in self._forks.get((scope, op), {}).items():
            while forks and forks[0][0] < self._occurrences[scope, site]:
                forks.popleft()
            if forks:
                positions[site] = forks[0][1]
        return sorted(positions, key=positions.__getitem__)


def _levels(key: str) -> Iterator[re.Match[str]]:
    start = 0
    while level := _LEVEL.match(key, start):
        yield level
        start = level.end()


def _scope_of(key: str) -> str:
    return "".join(level[0] for level in _levels(key))
