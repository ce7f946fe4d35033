"""Lets a forked run be the run that it copies, until it has asked for every step that it copied."""

from collections import deque
from collections.abc import Callable

from ripresa.protocol.hostapi import Begin


class Inheritance:
    def __init__(self, begin: Begin, identify: Callable[[str, str], None]) -> None:
        """`identify` gives the program a run's id and seed."""
        self._identities = deque((each.run_id, each.seed, {*each.keys}) for each in begin.inherited)
        self._own = begin.run_id, begin.seed
        self._identify = identify

    def asked(self, key: str) -> None:
        identities, before = self._identities, len(self._identities)
        for _, _, awaited in identities:
            awaited.discard(key)
        while identities and not identities[0][2]:
            identities.popleft()
        if len(identities) < before:
            self._identify(*(identities[0][:2] if identities else self._own))
