"""Finds which constants a cell can hold, by going back along the links that lead to it."""

from itertools import product
from math import prod
from typing import TypeAlias

from ripresa.compiler.flow.cells import CONSTANT, UNKNOWN, Cell, Constant, Join, Lookup
from ripresa.compiler.flow.heap import Heap
from ripresa.compiler.flow.values import Library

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
    """Finds all the constants of a cell that holds nothing else."""

    _is_whole = True  # whether one part that cannot be worked out leaves no answer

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
        while cell not in self._known and cell not in chain and self._only_passes_on(cell):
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
        while pending:
            cell = pending.pop()
            sources = cell.sources
            if CONSTANT not in cell.values:
                continue
            if (part := self._instead(cell)) is not None:
                found |= part
                sources = []
            elif len(sources) > _HUB_SOURCES and cell not in self._open:
                if not (shared := self._answer(cell)) and self._is_whole:
                    return None
                found |= shared or frozenset()
                sources = []
            elif isinstance(cell.recipe, Lookup):
                sources = self._chosen(cell.recipe) or sources
            elif isinstance(cell.recipe, Join):
                if not (joined := self._join(cell.recipe)) and self._is_whole:
                    return None
                found |= joined or frozenset()
            elif cell.recipe is not None:
                found.add(cell.recipe)
            if len(found) > MOST_CONSTANTS or len(seen) + len(sources) > _MOST_CELLS:
                return None
            for source in sources:
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
        return frozenset(found) or None

    def _instead(self, cell: Cell) -> Proven:
        """The constants to take for the cell, or None to go on to its sources."""
        return None

    def _only_passes_on(self, cell: Cell) -> bool:
        return len(cell.sources) == 1 and cell.recipe is None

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


class SomeConstants(Constants):
    """Finds the constants that can be worked out, whatever else the cell holds."""

    _is_whole = False

    def of(self, cell: Cell) -> Proven:
        return self.among(cell)

    def _chosen(self, lookup: Lookup) -> list[Cell]:
        return []


class GuessedConstants(Constants):
    """Finds all the constants of a cell of `LooseFlow`, where other values get mixed in."""

    def of(self, cell: Cell) -> Proven:
        return None if self._holds_input(cell) else self.among(cell) or None

    def _chosen(self, lookup: Lookup) -> list[Cell]:
        return []

    def is_computed(self, cell: Cell) -> bool:
        """Whether it may hold a text that the source does not spell out."""
        return self._holds_input(cell) or self.among(cell) is None

    @staticmethod
    def _holds_input(cell: Cell) -> bool:
        return any(
            value is UNKNOWN or (isinstance(value, Library) and value.name == "str.method")
            for value in cell.values
        )
