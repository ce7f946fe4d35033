"""Holds the topology under construction: its functions, each described once, and opaque regions.

The walk over a function takes each effect out of the call graph as it places it. Whatever is left
at the end goes in an opaque region, so a construct that the walk does not know is flagged and never
missed.
"""

from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

from ripresa.compiler import ir
from ripresa.compiler.analysis import Names, Use
from ripresa.compiler.text import Position, SourceFile
from ripresa.compiler.views.callgraph import CallGraph, Effects
from ripresa.protocol import views
from ripresa.protocol.artifact import COMPUTED
from ripresa.protocol.values import printable
from ripresa.protocol.views import Body

Place: TypeAlias = tuple[str, int, int]

_LONGEST_TEXT = 80
_MOST_TARGETS = 8

_REASONS = {
    "context-escapes": "ctx goes to code that cannot be followed",
    "callback": "a function is called from code that cannot be followed",
    "lazy": "a generator or iterator runs as it is consumed",
    "indirect": "an operation is performed by other code",
    "unordered": "a call is at the top level, or in a class body, default or pattern",
}


class Builder:
    def __init__(self, graph: CallGraph) -> None:
        self.graph = graph
        self.caveats: list[views.Caveat] = []  # those that the topology does not show
        self.file = graph.flow.origin.file
        self.out: list[views.Node] = []
        self.acts = 0  # how many of the nodes so far do something, unlike decisions and exits
        self.ids = count(1)
        self._places: dict[tuple[SourceFile, Position], Place] = {
            (graph.analysis.modules[site.file].file, node.at): (site.file, site.line, site.column)
            for node, site in graph.sites.items()
        }
        self._names: dict[ir.Function, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._queue: list[ir.Function] = []
        self._inlined: set[ir.Function] = set()
        # The functions whose unplaced effects have yet to be collected. None is the top level.
        self._described: list[ir.Function | None] = [None]

    def function_body(self, function: ir.Function, inline: bool) -> Body:
        raise NotImplementedError

    def topology(self) -> views.Topology:
        origin, functions = self.graph.flow.origin, self._start()
        elsewhere: list[views.Opaque] = []
        by_function: dict[ir.Function | None, list[ir.Node]] = {}
        for node, effects in self.graph.effects.items():
            # An escape is noted only where it is first seen, which may be in code that never runs.
            escapes = effects.loses_context or "hidden" in effects.functions
            escapes = escapes or not all(use.direct for use in effects.uses)
            by_function.setdefault(None if escapes else self.graph.enclosing(node), []).append(node)
        while self._queue or self._described:
            while self._queue:
                batch, self._queue = self._queue, []
                functions += map(self._describe, batch)
            described, self._described = self._described, []
            for node in [
                node for enclosing in described for node in by_function.pop(enclosing, ())
            ]:
                if left := self.graph.effects.pop(node, None):
                    self.file = left.where.file
                    elsewhere += self.regions(left, "unordered")
        self.file = origin.file
        for op in sorted(self.graph.analysis.unplaced):
            step = views.StepNode(*self.place(origin.node.at), op, None, ())
            elsewhere.append(self.region(origin.node.at, "indirect", (step,)))
        return views.Topology(tuple(functions), tuple(elsewhere))

    def _start(self) -> list[views.Function]:
        """Puts `run` first in the queue or, if it is not one function, describes the choice."""
        origin, run = self.graph.flow.origin, self.graph.analysis.run or []
        effectful = (self.graph.effects.get(origin.node) or Effects(origin)).take("branch")
        if len(run) == 1 and isinstance(only := run[0].node, ir.Function) and not effectful[1:]:
            self.name_of(only)
            return []
        self._namesakes["run"] += 1
        body = self.collect(self.one_of, origin.node.at, "run", effectful, not run)
        return [views.Function(*self.place(origin.node.at), "run", body)]

    def _describe(self, function: ir.Function) -> views.Function:
        self.file = self.graph.definitions[function].file
        self._described.append(function)
        body = self.function_body(function, inline=False)
        return views.Function(*self.place(function.at), self._names[function], body)

    # Places and texts

    def place(self, at: Position) -> Place:
        key = self.file, at
        if key not in self._places:
            self._places[key] = self.file.path, *self.file.place(at)[:2]
        return self._places[key]

    def text(self, node: ir.Node) -> str:
        return clipped(" ".join(self.file.as_written(node.at)[: 8 * _LONGEST_TEXT].split()))

    # Adding nodes

    def act(self, node: views.Node) -> None:
        self.acts += 1
        self.out.append(node)

    def collect(self, add: Callable[..., object], *arguments: Any) -> Body:
        """Calls `add`, and returns the nodes that it makes instead of appending them to `out`."""
        outer, self.out = self.out, []
        add(*arguments)
        inner, self.out = self.out, outer
        return tuple(inner)

    def step(self, use: Use) -> views.StepNode:
        site = self.graph.sites[use.where.node].id if use.direct else None
        return views.StepNode(*self.place(use.where.node.at), use.op, site, self.targets(use))

    def targets(self, use: Use) -> tuple[str, ...]:
        groups: list[Names] = list(use.targets.values())
        if use.op == "phase" and use.performed.call:
            name = self.graph.flow.argument(use.performed.call, 0, "name")
            groups = [self.graph.analysis.prover.names(name)]
        return tuple(name for names in groups for name in _shown(names))

    def name_of(self, function: ir.Function) -> str:
        if function not in self._names:
            outer = self.graph.definitions[function].function
            name = clipped(".".join(filter(None, (outer, function.name or "(anonymous)"))))
            name = name.replace("~", "_")
            self._namesakes[name] += 1
            ordinal = self._namesakes[name]
            self._names[function] = f"{name}~{ordinal}" if ordinal > 1 else name
            self._queue.append(function)
        return self._names[function]

    def enter(self, at: Position, function: ir.Function, now: bool = True) -> None:
        """Adds a call of a function.

        An anonymous one that is written inside its only call is described in place, and any other
        becomes a helper.
        """
        if function.is_generator and now:
            self.act(self.region(at, "lazy", self.collect(self.enter, at, function, False)))
        elif (
            not function.name
            and len(self.graph.callers[function]) == 1
            and function not in self._inlined
            and self.graph.definitions[function].file is self.file
            and _holds(at, function.at)
        ):
            self._inlined.add(function)
            self._described.append(function)
            self.out += self.function_body(function, inline=True)
        else:
            self.act(views.Helper(*self.place(at), self.name_of(function)))

    def one_of(self, at: Position, subject: str, functions: list[ir.Function], sure: bool) -> None:
        """Adds a call of one of the functions. Unless `sure` is set, it may call none of them."""
        if sure and len(functions) == 1:
            self.enter(at, functions[0])
        elif functions:
            self.choice(at, subject, [self.alternative(at, each) for each in functions])

    def alternative(self, at: Position, function: ir.Function) -> views.Arm:
        name = clipped(function.name or "(anonymous)")
        return views.Arm(*self.place(at), name, self.collect(self.enter, at, function))

    def choice(self, at: Position, subject: str, arms: list[views.Arm]) -> None:
        self.out.append(views.Decision(*self.place(at), tuple(arms), subject))
        message = f"which function `{subject}` is, is known only when it runs"
        self.caveats.append(views.Caveat(*self.place(at), "computed-callee", message))

    # What cannot be placed

    def region(self, at: Position, code: str, body: Body) -> views.Opaque:
        anything = code == "context-escapes"
        return views.Opaque(*self.place(at), code, _REASONS[code], body, anything)

    def regions(self, effects: Effects, code: str) -> list[views.Opaque]:
        """Makes opaque regions for a node's unplaced effects.

        `code` is the reason to give for the calls that the node makes itself.
        """
        at, functions = effects.where.node.at, effects.functions
        if not (functions or effects.uses or effects.loses_context):
            return []
        hidden = [each for role in functions if role != "call" for each in functions[role]]
        parts = {"callback": self.any_of(at, hidden), "indirect": (), code: ()}
        parts[code] += self.any_of(at, list(functions.get("call", ())))
        for use in effects.uses:
            parts[code if use.direct else "indirect"] += (self.step(use),)
        found = [self.region(at, each, body) for each, body in parts.items() if body]
        return [*found, self.region(at, "context-escapes", ())] if effects.loses_context else found

    def any_of(self, at: Position, functions: list[ir.Function]) -> Body:
        bodies = [self.collect(self.enter, at, each, False) for each in dict.fromkeys(functions)]
        return tuple(node for body in bodies for node in body)


def clipped(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")


def _shown(names: Names) -> list[str]:
    """The names to show for a target.

    A long list becomes `*`, since it would be repeated at each site that shares it, and the
    manifest has it whole.
    """
    if names is None or len(names) > _MOST_TARGETS:
        return [COMPUTED]
    return sorted(map(printable, names))


def _holds(outer: Position, inner: Position) -> bool:
    half = len(outer) // 2
    return outer[:half] <= inner[:half] and inner[half:] <= outer[half:]
