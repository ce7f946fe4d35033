"""Signals and requests: each arrives once, and is taken once, oldest first."""

from collections import defaultdict

from evidence.simulation.history import History, Invariant


class Mail:
    def __init__(self, history: History) -> None:
        self.received: set[str] = set()
        self._history = history
        self._unread: dict[str, dict[str, str]] = defaultdict(dict)  # for each run, names by tag
        self._taken: dict[str, list[str]] = defaultdict(list)
        self._to_carry: list[str] = []  # into the generation that is being opened

    def has_unread(self, run: str, name: str) -> bool:
        return name in self._unread[run].values()

    def receive(self, run: str, name: str, tag: str) -> None:
        if tag in self._to_carry:
            self._to_carry.remove(tag)
        else:
            self._require(tag not in self.received, f"{run} receives {tag} again")
        self.received.add(tag)
        self._unread[run][tag] = name

    def take(self, run: str, name: str, tag: str) -> None:
        unread = self._unread[run]
        oldest = next((each for each in unread if unread[each] == name), None)
        self._require(tag == oldest, f"{run} takes {tag}, and the oldest is {oldest}")
        unread.pop(tag, None)
        self._taken[run].append(tag)

    def continue_as_new(self, run: str, seen: list[str], keeps_mailbox: bool) -> None:
        """A generation's last turn leaves no records, but the program says what it took."""
        unread, taken = self._unread[run], self._taken[run]
        for tag in seen[len(taken) :]:
            if tag not in unread:
                self.receive(run, "", tag)
            del unread[tag]
            taken.append(tag)
        self.check_seen(run, seen)
        self._to_carry = [] if keeps_mailbox else list(unread)

    def check_carried(self, run: str) -> None:
        self._require(not self._to_carry, f"{run} continues as new without {self._to_carry}")

    def check_seen(self, run: str, seen: list[str]) -> None:
        self._require(seen == self._taken[run], f"{run} took {self._taken[run]}, and saw {seen}")

    def end(self, run: str) -> None:
        """Its end refuses the open requests. The signals stay, in case it is retried."""
        unread = self._unread[run]
        self._unread[run] = {tag: name for tag, name in unread.items() if name != "question"}

    def _require(self, holds: bool, detail: str) -> None:
        self._history.require(holds, Invariant.MESSAGES, detail)
