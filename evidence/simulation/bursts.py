"""Bursts of starts with `restart`, beside a schedule's other work. No signal of them may be lost.

The runs that take turns at one id are audited here, since a `RunStory` follows only one.
"""

import asyncio
from collections import Counter
from typing import TYPE_CHECKING

from evidence.simulation.history import History, Invariant
from ripresa import Refused, RipresaError, Signal, Source
from ripresa.protocol import journal, values
from ripresa.protocol.instances import key_of

if TYPE_CHECKING:
    from evidence.simulation.world import World

_ID = "burst"
BURST_KEY = key_of("run", _ID)
# It reads one or two signals, and is then deaf for a while before it ends.
_PROGRAM = """
def run(ctx):
    ctx.wait_signal("item")
    try:
        ctx.wait_signal("item", timeout=0.05)
    except TimeoutError:
        pass
    ctx.sleep(0.2)
    return 1 / ctx.params
"""


class Bursts:
    def __init__(self, history: History) -> None:
        self._history = history
        self._acknowledged: set[str] = set()
        self._taken: Counter[str] = Counter()
        self._stored: dict[str, None] = {}

    async def send(self, world: "World") -> None:
        """A client that does not hear back sends its signal again, under the same id."""
        random = world.random
        source, params = Source("python", "burst.py", {"burst.py": _PROGRAM}), random.randint(0, 1)
        for tag in (f"burst.{number}" for number in range(random.randint(2, 8))):
            await asyncio.sleep(random.choice([0, 0.05, 0.2, 0.6]))
            delay = random.choice([0, 0, 0.3])
            options = {"id": _ID, "signal": Signal("item", tag, tag), "delay": delay}
            while tag not in self._acknowledged:
                if up := [each for each in world.processes if each.runtime and not each.loop.dead]:
                    process = random.choice(up)
                    starting = process.runtime.start(source, params, restart=True, **options)
                    process.loop.create_task(self._acknowledge(starting, tag))
                await asyncio.sleep(random.choice([0.05, 1.0]))

    def read(self, entry: journal.Entry) -> None:
        for record in entry.records:
            if isinstance(record, journal.Signalled):
                if record.id in self._stored:
                    self._history.coverage["signals that a successor took over"] += 1
                self._stored[record.id] = None
            elif isinstance(record, journal.Inherited):
                self._history.coverage["restarts"] += 1
            elif isinstance(record, journal.Settled) and record.value != "null":
                self._taken[values.decode(record.value)] += 1

    def check(self) -> None:
        history, taken = self._history, self._taken
        lost = self._acknowledged - taken.keys()
        history.require(not lost, Invariant.DURABLE, f"no run took the signals {sorted(lost)}")
        is_once = list(taken.elements()) == list(self._stored)
        history.require(is_once, Invariant.MESSAGES, f"{list(self._stored)} were taken as {taken}")

    async def _acknowledge(self, starting, tag: str) -> None:
        try:
            await starting
        except RipresaError as error:
            self._history.require(not isinstance(error, Refused), Invariant.SOUND, str(error))
        else:
            self._acknowledged.add(tag)
