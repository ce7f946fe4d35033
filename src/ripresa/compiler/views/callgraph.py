"""The call graph: what each node may do, and which functions lead to an operation."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, Use
from ripresa.compiler.flow.cells import UNKNOWN, Cell, Value, Where
from ripresa.compiler.flow.values import (
    Class,
    ClassInstance,
    Closure,
    Library,
    Method,
    Object,
    Partial,
    Role,
)
from ripresa.compiler.text import Position, SourceFile
from ripresa.protocol.artifact import Site
from ripresa.protocol.operations import OPERATIONS


class Effects(Struct):
    """All that one node may do on the way to an operation."""

    where: Where
    uses: list[Use] = []
    functions: dict[Role, dict[ir.Function, None]] = {}
    loses_context: bool = False

    def take(self, role: Role) -> list[ir.Function]:
        return list(self.functions.pop(role, ()))


class CallGraph:
    def __init__(self, analysis: Analysis, sites: dict[ir.Node, Site]) -> None:
        self.analysis = analysis
        self.sites = sites
        self.flow = analysis.walk.flow
        self.effects: dict[ir.Node, Effects] = {}
        self.definitions: dict[ir.Function, Where] = {}
        self.callers: defaultdict[ir.Function, set[ir.Node]] = defaultdict(set)
        # A call by one of these names may be of the program's own method, and not a list's.
        self.own_methods = analysis.walk.methods
        self._calls = analysis.walk.calls
        self._leaves: dict[Cell, list[Value]] = {}
        for call, closure in self.flow.entered:
            self.definitions[closure.node] = closure.where
            self.callers[closure.node].add(call.where.node)
        for use in analysis.uses:
            self._at(use.where).uses.append(use)
        for where in analysis.escapes:
            self._at(where).loses_context = True
        # The functions that lead to any operation, and those that lead to one that waits.
        self.effectful = self._leading_to(self.effects)
        self.waiting = self._leading_to(use.where.node for use in analysis.uses if waits(use))
        for call, closure in self.flow.entered:
            if closure.node in self.effectful:
                self._at(call.where).functions.setdefault(call.role, {})[closure.node] = None
        self._starts: defaultdict[SourceFile, list[Position]] = defaultdict(list)
        for node in sorted(self.effects, key=lambda each: each.at):
            self._starts[self.effects[node].where.file].append(node.at)
        # In the async style an operation gives something to await, and so may what performs one.
        runs = [where.node for where in analysis.run or ()]
        self.is_async = any(
            isinstance(each, ir.Function) and each.is_async for each in (*runs, *self.waiting)
        )

    def _at(self, where: Where) -> Effects:
        if where.node not in self.effects:
            self.effects[where.node] = Effects(where)
        return self.effects[where.node]

    def has_effects(self, file: SourceFile, node: ir.Node) -> bool:
        """Whether any node with effects starts within this one's text."""
        starts, half = self._starts[file], len(node.at) // 2
        index = bisect_left(starts, node.at[:half])
        return index < len(starts) and starts[index] < node.at[half:]

    def enclosing(self, node: ir.Node) -> ir.Function | None:
        """The function whose body has this call, or None for the top level and default values."""
        return self._calls[node][1] if node in self._calls else None

    def _leading_to(self, nodes: Iterable[ir.Node]) -> set[ir.Function]:
        found: set[ir.Function] = set()
        pending = list(nodes)
        while pending:
            enclosing = self.enclosing(pending.pop())
            if enclosing and enclosing not in found:
                found.add(enclosing)
                pending += self.callers.get(enclosing, ())
        return found

    def is_pending(self, function: ir.Function) -> bool:
        """Whether a call of the function may return before its operations have ended."""
        may_wait = function.is_async or function in self.waiting
        return self.is_async and may_wait and not function.is_generator

    def callees(self, call: ir.CallExpr) -> list[Value]:
        return self.leaves(self._calls[call][0].callee or self.flow.unknown)

    def library(self, call: ir.Node) -> str | None:
        """The library function that the node surely calls."""
        match self.callees(call) if isinstance(call, ir.CallExpr) else None:
            case [Library(name=name)]:
                return name
        return None

    def leaves(self, cell: Cell) -> list[Value]:
        """The functions that a call of the cell ends up in, through partials and constructors."""
        if cell not in self._leaves:
            self._leaves[cell] = [UNKNOWN]  # A cycle finds this answer, and stops.
            found = [leaf for value in cell.values for leaf in self._leaves_of(value)]
            self._leaves[cell] = list(dict.fromkeys(found))
        return self._leaves[cell]

    def _leaves_of(self, value: Value) -> list[Value]:
        if isinstance(value, Partial):
            return self.leaves(value.callee)
        if isinstance(value, Class):
            return self.leaves(self.flow.view(self.flow.instance(value), ir.CONSTRUCTOR)) or [value]
        if isinstance(value, ClassInstance):
            return self.leaves(self.flow.view(value, "__call__"))
        if isinstance(value, Method) and value.name in ("call", "apply"):
            return self._leaves_of(value.obj)
        return [value]

    def listed_branches(self, use: Use) -> dict[str | int, Cell] | None:
        """The entries of the operation's `fns`, if that is one literal which nothing changes."""
        match use.performed.fns.values if use.performed.fns else None:
            case [Object(kind="list" | "dict" | "object", parents=None) as fns]:
                is_open = fns.rest and (fns.rest.values or fns.rest.changed)
                if not is_open and not any(cell.changed for cell in fns.fields.values()):
                    cells = fns.fields
                    return dict(enumerate(cells.values()) if fns.kind == "list" else cells.items())
        return None


def waits(use: Use) -> bool:
    return OPERATIONS[use.op].mode in ("step", "scopes")


def functions_in(leaves: list[Value]) -> list[ir.Function]:
    return [leaf.node for leaf in leaves if isinstance(leaf, Closure)]
