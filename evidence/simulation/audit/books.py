"""Entities: what was sent to each book, held against what is written in it at the end."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from evidence.simulation.audit.runs import RunStory
from evidence.simulation.history import History, Invariant
from ripresa.protocol.journal import Entry, Stored

_CRASHES_BEFORE_FAILING = 5


class Books:
    def __init__(self, history: History, mistakes: set[str]) -> None:
        self._history = history
        # For each book, the tags that one sender sent, within one section or outside all.
        self._streams: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(dict)
        self._failing = set(mistakes)
        self._keys: dict[str, str] = {}  # the idempotency key of each tag
        self._positions: dict[str, dict[str, int]] = defaultdict(dict)
        self._intents: list[tuple[str, bytes]] = []
        self._executions: Counter[tuple[str, str]] = Counter()

    def sent(
        self, sender: str, book: str, args: dict[str, Any], section: str = "", key: str = ""
    ) -> None:
        if key:
            self._keys[args["tag"]] = key
        stream = self._streams[book].setdefault((sender, section), [])
        if args["tag"] not in stream:  # a client may send it again under its id
            stream.append(args["tag"])
        if args["how"].get("fails"):
            self._failing.add(args["tag"])

    def answered(self, book: str, answer: list[Any]) -> None:
        tag, place = answer
        first = self._positions[book].setdefault(tag, place)
        self._history.require(place == first, Invariant.MESSAGES, f"{tag} has two answers")

    def read(self, process: str, entry: Entry) -> None:
        cells = [c for record in entry.records if isinstance(record, Stored) for c in record.cells]
        self._intents += [(process, c.value) for c in cells if c.table == "intent" and c.value]

    def operation(self, process: str, tag: str, key: str) -> None:
        history = self._history
        history.note(process, "executes", tag)
        history.coverage["effects"] += 1
        self._executions[process, key] += 1
        self._keys[tag] = key
        intents = sum(by == process and key.encode() in ids for by, ids in self._intents)
        history.require(self._executions[process, key] <= intents, Invariant.INTENT, f"{tag} ran")

    def check_exclusion(self, runs: Iterable[RunStory]) -> None:
        held = [book for run in runs for books in run.locks.values() for book in books]
        self._history.require(len(held) == len(set(held)), Invariant.EXCLUSION, f"held: {held}")

    def check(self, book: str, entries: list[str]) -> None:
        def require(holds: bool, invariant: Invariant, problem: str) -> None:
            self._history.require(holds, invariant, f"book {book} has {entries}: {problem}")

        places = {tag: place for place, tag in enumerate(entries)}
        require(len(places) == len(entries), Invariant.MESSAGES, "one is there twice")
        for tag in entries:
            failed = tag.removesuffix("+") in self._failing  # or it is a copy of one that did
            require(not failed, Invariant.MESSAGES, f"{tag} failed, and left a trace")
        for tag, place in self._positions[book].items():
            require(places.get(tag) == place, Invariant.DURABLE, f"{tag} was put at {place}")
        for (sender, section), tags in self._streams[book].items():
            for tag in tags:
                require(tag in places or self._may_fail(tag), Invariant.DURABLE, f"{tag} is lost")
            found = [places[tag] for tag in tags if tag in places and not self._may_fail(tag)]
            require(found == sorted(found), Invariant.ORDER, f"{sender} sent {tags}")
            if section and found:
                between = entries[found[0] : found[-1]]
                require(set(between) <= set(tags), Invariant.EXCLUSION, f"a section sent {tags}")

    def _may_fail(self, tag: str) -> bool:
        """By raising, or by being cut off so often that it is given up."""
        key = self._keys.get(tag, tag).encode()
        intents = sum(key in ids for _, ids in self._intents)
        return tag in self._failing or intents >= _CRASHES_BEFORE_FAILING
