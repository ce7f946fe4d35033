"""Tells the constants that surely reach a cell from those that only may.

The solver ignores conditions, and merges all calls of a function and all instances of a class. So
a cell with several values may hold some that never get there. Only a sure one can be an error.
"""

from collections import defaultdict
from functools import cached_property

from ripresa.compiler import ir
from ripresa.compiler.flow.calls import Calls
from ripresa.compiler.flow.cells import UNKNOWN, Cell, Join, Lookup
from ripresa.compiler.flow.constants import Constants, Proven, SomeConstants
from ripresa.compiler.flow.values import Closure, Object

# Objects that come a longer way count as narrowed, which keeps the cost of each read constant.
_MOST_STEPS = 30


class SureConstants(SomeConstants):
    def __init__(self, flow: Calls, possible: Constants) -> None:
        super().__init__(flow)
        self._flow = flow
        self._possible = possible

    def _instead(self, cell: Cell) -> Proven:
        if cell.strays:
            return frozenset()
        if self._narrows(cell) and len(self._possible.among(cell) or ()) != 1:
            return frozenset()
        return None

    def _only_passes_on(self, cell: Cell) -> bool:
        return super()._only_passes_on(cell) and not (cell.strays or self._narrows(cell))

    def _narrows(self, cell: Cell) -> bool:
        return cell.narrows or cell.changed or (bool(cell.sources) and cell in self._mixed)

    def _chosen(self, lookup: Lookup) -> list[Cell]:
        # Input may pick any entry of a table, but a key that is worked out may never.
        is_list = any(isinstance(v, Object) and v.kind == "list" for v in lookup.table.values)
        if lookup.key.values == [UNKNOWN] and not is_list:
            return []
        return Constants._chosen(self, lookup) or [self._flow.nothing]

    def _join(self, join: Join) -> Proven:
        """If two parts vary, they may vary together, as a client's prefix and its methods do."""
        varying = [part for part in join.parts if len(self._possible.of(part) or ()) != 1]
        return None if varying[1:] else super()._join(join)

    @cached_property
    def _mixed(self) -> set[Cell]:
        """The cells that narrow although nothing has marked them."""
        callees: defaultdict[ir.Node, set[Closure]] = defaultdict(set)
        for call, closure in self._flow.entered:
            callees[call.where.node].add(closure)
        # A call of one of several functions passes its arguments to them all.
        mixed = {
            cell
            for closure in set().union(*(each for each in callees.values() if len(each) > 1))
            for cell in closure.parameters
        }
        # A read from several objects narrows, if they have come through a cell that does.
        for objects, found in self._flow.reads():
            if self._holds_several(objects) and self._comes_narrowed(objects, mixed):
                mixed.add(found)
        return mixed

    @staticmethod
    def _holds_several(cell: Cell) -> bool:
        return sum(isinstance(value, Object) for value in cell.values) > 1

    def _comes_narrowed(self, start: Cell, mixed: set[Cell]) -> bool:
        pending, seen = [start], {start}
        while pending:
            cell = pending.pop()
            if cell.narrows or cell.changed or cell in mixed or len(seen) > _MOST_STEPS:
                return True
            for source in cell.sources[:_MOST_STEPS]:
                if source not in seen and self._holds_several(source):
                    seen.add(source)
                    pending.append(source)
        return False
