"""The solver, which propagates values between cells until nothing changes.

Only ordered collections are used, because the views rest on the outcome and must be the same in
every process.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from ripresa.compiler import ir
from ripresa.compiler.text import SourceFile
from ripresa.protocol.declarations import Declaration


class Where(NamedTuple):
    file: SourceFile
    node: ir.Node
    function: str  # the path of the named function around it; empty at the entry's top level


class Value(Struct, eq=False):
    pass


class Marker(Value):
    name: str


CONTEXT = Marker("ctx")
UNKNOWN = Marker("anything that the program did not make, or that has escaped")
# One marker stands for all constants, which keeps cells small. Where it matters which constant a
# cell holds, `constants.py` works that out afterwards by going back through `Cell.sources`.
CONSTANT = Marker("a text, an integer or a declaration that the source spells out")
Constant: TypeAlias = str | int | Declaration


class Join(Struct):
    """A constant that is made by concatenating or adding others."""

    parts: list[Cell]
    as_text: bool  # true for a template, and false for `+`, which adds integers


class Lookup(Struct):
    """A constant that is read from a table with a computed key."""

    table: Cell
    key: Cell
    where: Where


Watcher: TypeAlias = Callable[[Value], object]


class Cell(Struct, eq=False):
    """All the values that one variable, field or expression may ever have."""

    values: list[Value] = []
    recipe: Constant | Join | Lookup | None = None  # its own constant, or how to compute that
    changed: bool = False  # it is rebound or mutated, so it is no constant
    # A reader may get only some of its values, as from a filter or a helper with many callers.
    narrows: bool = False
    # A reader may get none of its values, as of a default or of those under computed keys.
    strays: bool = False
    escaped: bool = False
    delivered: int = 0  # how many of the values have been passed to the targets and watchers
    sources: list[Cell] = []
    targets: list[Cell] = []
    watchers: list[Watcher] = []
    full: bool = False  # it is at capacity, so further values escape


class TooComplex(Exception):
    pass


class Solver:
    def __init__(self, capacity: int, budget: int) -> None:
        """Values beyond a cell's `capacity` escape. After `budget` steps, `solve` gives up."""
        self.capacity = capacity
        self.unknown = self.holding(UNKNOWN)  # This cell and the next are shared, and never change.
        self.nothing = Cell()
        self.returning = self.unknown  # what may come back after it has escaped
        self.budget = budget
        self._stale: deque[Cell] = deque()
        self._backlog: deque[tuple[Watcher, list[Value]]] = deque()

    def lose(self, value: Value, where: Where | None) -> None:
        """Lets one value escape."""
        raise NotImplementedError

    @staticmethod
    def holding(value: Value) -> Cell:
        return Cell([value], delivered=1)

    def either(self, *cells: Cell) -> Cell:
        union = Cell()
        for cell in cells:
            self.link(cell, union)
        return union

    def some_of(self, cell: Cell) -> Cell:
        part = self.either(cell)
        part.narrows = True
        return part

    def add(self, cell: Cell, value: Value) -> None:
        values = cell.values
        if value in values:
            return
        if (cell.full or len(values) >= self.capacity) and type(value) is not Marker:
            dropped = [value]
            if not cell.full:
                cell.full, waiting = True, values[cell.delivered :]
                dropped += [each for each in waiting if type(each) is not Marker]
                values[cell.delivered :] = [each for each in waiting if type(each) is Marker]
                self.add(cell, UNKNOWN)
            self._backlog.append((lambda each: self.lose(each, None), dropped))
            return
        if len(values) == cell.delivered:
            self._stale.append(cell)
        values.append(value)

    def link(self, source: Cell, target: Cell) -> None:
        """Makes `target` hold whatever `source` holds, now or later."""
        if source is self.unknown:
            self.add(target, UNKNOWN)
        elif source is not self.nothing and source is not target:
            source.targets.append(target)
            target.sources.append(source)
            self.budget -= 1 + source.delivered
            for value in source.values[: source.delivered]:
                self.add(target, value)

    def carry(self, source: Cell, value: Value, target: Cell) -> None:
        """Passes on one value of `source`.

        A constant gets a link, so that it can be traced back.
        """
        if value is CONSTANT:
            self.link(source, target)
        else:
            self.add(target, value)

    def watch(self, cell: Cell, watcher: Watcher) -> None:
        """Calls `watcher` once for each value that the cell holds or comes to hold."""
        cell.watchers.append(watcher)
        if cell.delivered:
            self._backlog.append((watcher, cell.values[: cell.delivered]))

    def escape(self, cell: Cell, where: Where | None) -> None:
        if not cell.escaped:
            cell.escaped = True
            self.watch(cell, lambda value: self.lose(value, where))

    def solve(self) -> None:
        while self._backlog or self._stale:
            if self.budget < 0:
                raise TooComplex
            if self._backlog:
                watcher, values = self._backlog.popleft()
                self.budget -= len(values)
                for value in values:
                    watcher(value)
                continue
            cell = self._stale.popleft()
            values = cell.values[cell.delivered :]
            cell.delivered = len(cell.values)
            self._backlog.extend([(watcher, values) for watcher in cell.watchers])
            self.budget -= len(values) * len(cell.targets)
            for target in cell.targets:
                for value in values:
                    self.add(target, value)
