"""What a root run and its descendants share: a count of what they spent, and of those alive."""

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
        # By incarnation. The root's is the name of the tree.
        self._members: Table[bool] = self.table("members", bool)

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
            return self.heading("waiting")
        # A retried run may draw on the budget again, so it stays until it is pruned with them.
        return self.heading("completed") if self._spent else None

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
