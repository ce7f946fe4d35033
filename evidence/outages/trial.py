"""Nodes on one store, and what a scenario can wait for."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from evidence.outages.events import Acknowledged, Entered, Resting, Step, Stored, witness_in
from evidence.outages.node import Node, Setting
from services.base import Service

S = TypeVar("S", bound=Service)

# Every run calls both `left` and `right`, so neither of these nodes can take all of its steps.
_PARTIAL_OFFERS = (["step", "left", "Ledger"], ["step", "right", "Ledger"])


class Stuck(Exception):
    pass


class Trial(ExitStack):
    def __init__(self, setting: Setting, spell_seconds: float) -> None:
        super().__init__()
        self.setting = setting
        self.folder = Path(setting.folder)
        self.witness = witness_in(self.folder)
        self.store = str(self.folder / "state.db")
        self.spell_seconds = spell_seconds
        self.nodes: list[Node] = []  # those that should be alive
        self.findings: list[str] = []
        self.has_partial_nodes = False
        self._variables: dict[str, str] = {}

    def serve(self, kind: Callable[[Path], S]) -> S:
        (self.folder / "server").mkdir()
        service = self.enter_context(kind(self.folder / "server"))
        self.store, self._variables = service.new_store(), service.environment
        return service

    def start(self, *names: str) -> list[Node]:
        """Of nodes that start together, the first two each offer only a part of the app."""
        offers = _PARTIAL_OFFERS if len(names) > 1 else ()
        self.has_partial_nodes |= bool(offers)
        nodes = [
            Node(name, self.store, self.setting, self._variables, only or [])
            for name, only in zip_longest(names, offers)
        ]
        self.nodes += nodes
        for node in nodes:
            self.callback(_end, node)
        return nodes

    def kill(self, node: Node) -> None:
        self.nodes.remove(node)
        _end(node)

    def work(self) -> float:
        """Let the load run for a spell. Gives the seconds until each node had had a new result."""
        began = time.time()

        def all_have_results() -> bool:
            results = (each for each in self.witness.saw(Acknowledged) if each.input == "result")
            busy = {each.node for each in results if each.at > began}
            return busy >= {node.name for node in self.nodes}

        seconds = self._until(all_have_results, "a node got no result")
        time.sleep(self.spell_seconds)
        return seconds

    def wait_for_step_on(self, node: Node) -> None:
        """Until it is running one that has a while to go, so that a fault now cuts it off."""

        def is_running() -> bool:
            ends = [s.at + s.seconds for s in self.witness.saw(Step) if s.node == node.name]
            return max(ends) > time.time() + 0.25

        self._until(is_running, f"{node.name} ran no step")

    def takeover_from(self, node: Node, since: float) -> float:
        """Wait until a step that the node began runs elsewhere. Gives the seconds after `since`."""

        def taken() -> list[float]:
            steps = self.witness.saw(Step)
            its = {step.idempotency_key: step.attempt for step in steps if step.node == node.name}
            return [
                step.at
                for step in steps
                if step.at > since and step.attempt > its.get(step.idempotency_key, step.attempt)
            ]

        self._until(lambda: bool(taken()), f"nobody took over from {node.name}")
        return min(taken()) - since

    def settle(self) -> None:
        for node in self.nodes:
            node.tell("rest")
        self._until(self._is_at_rest, "the clients did not rest")
        self.nodes[0].tell("settle")
        self._until(lambda: bool(self.witness.saw(Entered)), "the store was not read")

    def figures(self) -> str:
        counts = Counter(each.input for each in self.witness.saw(Acknowledged))
        acknowledged = ", ".join(f"{count:,} {input}s" for input, count in counts.items())
        cut = sum(step.count("cut") for run in self.witness.saw(Stored) for step in run.outcomes)
        steps = len(self.witness.saw(Step))
        remote = sum(run.remote_attempts for run in self.witness.saw(Stored))
        attempts = f"{steps:,} attempts at steps, {remote:,} remote, {cut:,} cut off"
        return f"acknowledged {acknowledged}; {attempts}"

    def _is_at_rest(self) -> bool:
        return {node.name for node in self.nodes} <= {e.node for e in self.witness.saw(Resting)}

    def _until(self, condition: Callable[[], bool], or_else: str) -> float:
        began = time.monotonic()
        while not condition():
            for node in self.nodes:
                if node.poll() is not None:
                    raise Stuck(f"node {node.name} ended by itself, with code {node.returncode}")
            if time.monotonic() > began + 2 * self.setting.patience_seconds + 30:
                raise Stuck(or_else)
            time.sleep(0.1)
        return time.monotonic() - began


def _end(node: Node) -> None:
    node.kill()
    node.wait()
