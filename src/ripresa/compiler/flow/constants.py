"""Finds which constants a cell can hold, by going back along the links that lead to it."""

from itertools import product
from math import prod
from typing import TypeAlias

from ripresa.compiler.flow.cells import CONSTANT, Cell, Constant, Join, Lookup
from ripresa.compiler.flow.heap import Heap
from ripresa.protocol.declarations import Declaration

# All the constants that a cell can hold, or None if it may hold something else.
Proven: TypeAlias = frozenset[Constant] | None

# Past these bounds a name counts as computed. They keep the cost of each question constant.
MOST_CONSTANTS = 1000
_MOST_CELLS = 5 * MOST_CONSTANTS
_LONGEST_TEXT = 1000
_DEEPEST_RECIPE = 50
# Many questions lead to a cell with more sources than this, so its answer is cached.
_HUB_SOURCES = 32


class Constants:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._known: dict[Cell, Proven] = {}
        self._open: set[Cell] = set()  # the cells whose answer is being worked out
        self._answers: dict[Proven, Proven] = {}  # Equal answers share one set, to save memory.

    def of(self, cell: Cell) -> Proven:
        return self._answer(cell) if cell.values == [CONSTANT] else None

    def among(self, cell: Cell) -> Proven:
        """Like `of`, but it passes over the cell's other values."""
        return self._answer(cell) if CONSTANT in cell.values else frozenset()

    def _answer(self, cell: Cell) -> Proven:
        # Many questions lead along a plain chain to one cell, and share its answer.
        chain: set[Cell] = set()
        while cell not in self._known and cell not in chain and _only_passes_on(cell):
            chain.add(cell)
            cell = cell.sources[0]
        if cell not in self._known:
            if cell in self._open or len(self._open) > _DEEPEST_RECIPE:
                # It is built from itself, as in `s = s + "x"`, or from too many others.
                return None
            self._open.add(cell)
            answer = self._collect(cell)
            self._known[cell] = self._answers.setdefault(answer, answer)
            self._open.remove(cell)
        self._known.update(dict.fromkeys(chain, self._known[cell]))
        return self._known[cell]

    def _collect(self, start: Cell) -> Proven:
        found: set[Constant] = set()
        pending, seen = [start], {start}
        # Nothing can compute a declaration, so those stay proven in a variable that is rebound or
        # in a list that grows, such as a saga's compensations.
        changed = False
        while pending:
            cell = pending.pop()
            sources = cell.sources
            changed = changed or cell.changed
            if changed and not self._heap.has_declarations:
                return None
            if len(sources) > _HUB_SOURCES and cell not in self._open and CONSTANT in cell.values:
                if not (shared := self._answer(cell)):
                    return None
                found |= shared
                sources = []
            elif isinstance(cell.recipe, Lookup):
                sources = self._chosen(cell.recipe) or sources
            elif isinstance(cell.recipe, Join):
                if CONSTANT in cell.values:
                    if not (joined := self._join(cell.recipe)):
                        return None
                    found |= joined
            elif cell.recipe is not None:
                found.add(cell.recipe)
            if len(found) > MOST_CONSTANTS or len(seen) + len(sources) > _MOST_CELLS:
                return None
            for source in sources:
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
        if changed and not all(isinstance(each, Declaration) for each in found):
            return None
        return frozenset(found) or None

    def _chosen(self, lookup: Lookup) -> list[Cell]:
        """The entries of a table that its key can pick, if the key is proven."""
        keys = sorted(map(str, self.of(lookup.key) or ()))
        entries = [self._heap.member(lookup.table, key, lookup.where, item=True) for key in keys]
        self._heap.solve()
        return entries

    def _join(self, join: Join) -> Proven:
        proven = [self.of(part) or frozenset() for part in join.parts]
        if prod(map(len, proven)) > MOST_CONSTANTS:
            return None
        choices = [[each for each in part if isinstance(each, str | int)] for part in proven]
        if prod(map(len, choices)) < prod(map(len, proven)):
            return None
        joined: set[str | int] = set()
        for parts in product(*choices):
            total: str | int = "" if join.as_text else parts[0]
            for part in parts if join.as_text else parts[1:]:
                if isinstance(total, int) and isinstance(part, int):
                    total += part
                elif len(total := f"{total}{part}") > _LONGEST_TEXT:
                    return None
            joined.add(total)
        return frozenset(joined)


def _only_passes_on(cell: Cell) -> bool:
    return len(cell.sources) == 1 and cell.recipe is None and not cell.changed
