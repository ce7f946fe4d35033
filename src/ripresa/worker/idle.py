"""Which idle instances a worker keeps in memory and goes on holding, and for how long.

A run that leaves memory has to replay its journal before its next step, and a queue has to read its
whole backlog. So an instance that is dear to load is kept while it waits. It stays held too, since
otherwise two workers would take it in turns, and each would load it again every time.
"""

from collections.abc import Callable
from typing import Protocol

from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.core.checkpoint.queue import Queue
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.turn import Instance
from ripresa.protocol.instances import Head

MOST_KEPT = 10_000

# An instance's cost is that of loading it again, counted in steps of a replay. Reading this much of
# a checkpointed instance's log costs about as much as one step.
_BYTES_PER_STEP = 1024
# Below this cost an instance is not kept, because letting go of it later takes a commit of its own.
_LEAST_COST = 8
# A run that waits in a line is sure to be woken, so it is worth keeping sooner and for longest.
_LEAST_COST_IN_LINE = 2
_LINES = frozenset({"queue", "lock", "entity", "step"})
# Any other instance is kept this long for each step of its cost. The longer a replay would take,
# the more rarely it can then happen.
_SECONDS_PER_STEP = 1.0
LONGEST_SECONDS = 300.0
# Members stay a little beyond the load that keeps newcomers out, or they would all leave at once.
_MOST_LOAD_FOR_MEMBERS = 1.25


class Keepable(Protocol):
    def let_go(self) -> None:
        """Stop holding the instance, and leave memory."""


class KeptInstances:
    """A bounded set of idle instances.

    Runs behind a limit take their steps in rotation, so dropping the least recently used would
    always drop the one that is needed next. When the set is full, a newcomer is refused instead,
    unless it costs several times as much as a member. The members then never replay.
    """

    def __init__(self, capacity: int, guest_load: Callable[[], float]) -> None:
        """`guest_load` gives 1 or more when the guests should take no further idle runs."""
        self._capacity = capacity
        self._guest_load = guest_load
        # Each member's class, which is the bit length of its cost, and the members of each class.
        self._classes: dict[Keepable, int] = {}
        self._by_class: dict[int, dict[Keepable, None]] = {}

    def __len__(self) -> int:
        return len(self._classes)

    def offer(self, actor: Keepable, instance: Instance, has_guest: bool, now: float) -> float:
        """Keep an instance if that is worthwhile. Return for how many seconds, or else 0."""
        head, was_member = instance.head, actor in self._classes
        self.discard(actor)
        if head is None or head.status != "waiting":
            return 0
        cost = head.steps if has_guest else _cost_of_checkpoint(instance)
        seconds = _patience(head, cost, now)
        if not seconds:
            return 0
        most_load = _MOST_LOAD_FOR_MEMBERS if was_member else 1
        is_full = len(self) >= self._capacity or (has_guest and self._guest_load() >= most_load)
        # Every run behind a limit needs its queue at every step, so a queue is never refused.
        is_queue = isinstance(instance, Queue)
        if is_full and not self._displace(cost.bit_length() - 2) and not is_queue:
            return 0
        self._classes[actor] = cost.bit_length()
        self._by_class.setdefault(cost.bit_length(), {})[actor] = None
        return seconds

    def discard(self, actor: Keepable) -> None:
        if (its_class := self._classes.pop(actor, None)) is not None:
            del self._by_class[its_class][actor]
            if not self._by_class[its_class]:
                del self._by_class[its_class]

    def _displace(self, highest_class: int) -> bool:
        """Let go of one of the cheapest members, if those are cheap enough."""
        lowest = min(self._by_class, default=None)
        if lowest is None or lowest > highest_class:
            return False
        member = next(reversed(self._by_class[lowest]))
        self.discard(member)
        member.let_go()
        return True


def _cost_of_checkpoint(instance: Instance) -> int:
    """This is 0 for the kinds that are not worth keeping, however large they are."""
    # A worker that kept a queue of another app would stop that app's deploys from reaching it.
    if isinstance(instance, Queue) and not instance.knows_limit:
        return 0
    if isinstance(instance, Queue | EntityInstance | Tree):
        return instance.logged_bytes // _BYTES_PER_STEP
    return 0


def _patience(head: Head, cost: int, now: float) -> float:
    """How long an instance is worth keeping."""
    if cost < _LEAST_COST_IN_LINE:
        return 0
    kinds = {wait.kind for wait in head.waiting_for}
    if "worker" in kinds or head.needs:  # Another worker may have the code that it needs.
        return 0
    if not kinds.isdisjoint(_LINES) and (head.tier == "replay" or cost >= _LEAST_COST):
        return LONGEST_SECONDS
    seconds = min(cost * _SECONDS_PER_STEP, LONGEST_SECONDS)
    sleeps_longer = kinds and all(
        wait.kind in ("timer", "retry") and (wait.until or now) > now + seconds
        for wait in head.waiting_for
    )
    return 0 if cost < _LEAST_COST or (sleeps_longer and head.tier == "replay") else seconds
