"""A tree: the budget and the count of live descendants that a root run shares with them.

A root counts its own spending until it starts its first child, and then sends a `Join`. From then
on, every member sends a `Draw` before a step that counts against the budget or starts a child, and
a `Release` when it ends.
"""

from collections.abc import Sequence

from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.turn import Turn
from ripresa.protocol import policy
from ripresa.protocol.instances import Head
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Draw, Join, Message, Release


class Tree(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._spent: Table[int] = self.table("spent", int)
        # The runs that have not ended, by incarnation. The tree is named after the root's.
        self._members: Table[bool] = self.table("members", bool)

    @property
    def spent(self) -> policy.Budget:
        return dict(self._spent)

    def receive(self, turn: Turn, message: Message) -> None:
        match message:
            case Join():
                self._members[message.member] = True
                self._spent.update(message.spent)
            case Draw():
                self._draw(turn, message)
            case Release():
                self._members.pop(message.holder, None)

    def advance(self, turn: Turn) -> None:
        pass

    def describe(self) -> Head | None:
        if self._members:
            return self.make_head("waiting")
        # A retried run draws on the same budget, so the count stays until the runs are pruned.
        return self.make_head("completed") if self._spent else None

    def _draw(self, turn: Turn, draw: Draw) -> None:
        descendants = len(self._members) - (self.name in self._members)
        most = turn.host.limits.descendants
        if reason := policy.overspent(draw.budget, self._spent, draw.charges):
            turn.refuse(draw.reply_to, reason, "BudgetExceeded")
        elif draw.member and descendants >= most:
            message = f"too many live descendants: the limit descendants is {most:,}"
            turn.refuse(draw.reply_to, message, "LimitExceeded")
        else:
            for name in draw.charges:
                self._spent[name] = self._spent.get(name, 0) + 1
            if draw.member:
                self._members[draw.member] = True
            turn.reply(draw.reply_to)
