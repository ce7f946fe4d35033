"""Guesses the operations and names that the analysis could not prove.

A program in which everything is proven is not solved a second time.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from msgspec import Struct

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, budget_for
from ripresa.compiler.flow.calls import Calls, Performed, method_name
from ripresa.compiler.flow.cells import CONSTANT, CONTEXT, UNKNOWN, Cell, TooComplex, Value, Where
from ripresa.compiler.flow.constants import Constants, GuessedConstants, Proven, SomeConstants
from ripresa.compiler.flow.heap import key_of
from ripresa.compiler.flow.loose import Bag, LooseFlow, is_named_like_ctx
from ripresa.compiler.flow.values import Arguments, Invocation, Object
from ripresa.compiler.flow.walk import Walk
from ripresa.protocol.declarations import Declaration
from ripresa.protocol.operations import OPERATIONS


class Found(Struct):
    """One target of a call that may be an operation."""

    op: str
    field: str
    where: Where
    names: frozenset[str]
    is_whole: bool  # False if it may have a name that is not among them
    takes_input: bool  # It is written as a call of `ctx`, and its name is computed.


class Guesses:
    def __init__(self, analysis: Analysis) -> None:
        self.operations: set[str] = set()
        self.targets: dict[tuple[ir.Node, str, str], Found] = {}  # by node, operation and field
        # The calls that may be of the program's own functions.
        self.own_calls = _own_calls(analysis.walk.flow)
        self._analysis = analysis
        self._texts = cache(_texts)
        self._is_lost = bool(analysis.escapes) or _may_have_missed(analysis.walk)
        self._computed = {
            use.where.node
            for use in analysis.uses
            if use.op == "call" and use.targets["name"] is None
        }
        if self._is_lost or self._computed:
            with suppress(TooComplex):
                self._read_calls()
            self._solve_again()

    def _read_calls(self) -> None:
        """Takes what is written at the calls themselves, which needs no second solver."""
        walk = self._analysis.walk
        flow, performed = walk.flow, list(walk.flow.performed)
        for node, (call, _) in walk.calls.items() if self._is_lost else ():
            is_open = not _callees(call) or UNKNOWN in _callees(call)
            if is_open and _is_like_operation(call) and (op := method_name(node)):
                performed.append(Performed(op, call, flow.targets_of(op, call)))
        flow.solve()
        self._add(performed, SomeConstants(flow), Constants(flow))

    def _solve_again(self) -> None:
        first, modules = self._analysis.walk.flow, self._analysis.modules
        flow = LooseFlow(first.capacity, budget_for(modules) // 3)
        walk = Walk(modules, flow)
        walk.program()
        if self._is_lost:
            _match_by_name(walk, flow)
        # A function that has escaped may be called by a way that is not guessed either.
        reachable = {closure.node for _, closure in first.entered}
        called = {closure for _, closure in flow.entered}
        anything = flow.returning if self._is_lost else flow.unknown
        for closure in walk.closures:
            if closure not in called and (self._is_lost or closure.node in reachable):
                given = Arguments([], anything, {}, anything)
                flow.give_this(closure, anything)
                flow.invoke(flow.holding(closure), Invocation(closure.where, given, Cell()))
        flow.solve()
        flow.stop()
        self.own_calls += _own_calls(flow)
        whole = None if flow.was_cut_short else GuessedConstants(flow)
        self._add(_plausible(walk), SomeConstants(flow), whole)

    def _add(
        self, performed: Iterable[Performed], some: Constants, whole: Constants | None
    ) -> None:
        fresh: set[object] = set()
        for each in performed:
            if not each.call or not (self._is_lost or each.call.where.node in self._computed):
                continue
            self.operations.add(each.op)
            where = each.call.where
            for field, cell in each.targets.items():
                if not cell.values:
                    continue
                constants = whole.of(cell) if whole else None
                names = self._texts(constants or some.of(cell))
                is_input = isinstance(whole, GuessedConstants) and whole.is_computed(cell)
                takes_input = is_input and _is_on_ctx(where.node)
                found = Found(each.op, field, where, names, constants is not None, takes_input)
                key = where.node, each.op, field
                if earlier := self.targets.get(key):
                    found.names = names if earlier.names <= names else names | earlier.names
                    if key in fresh:  # One solver has come to this call by two ways.
                        found.is_whole &= earlier.is_whole
                        found.takes_input |= earlier.takes_input
                self.targets[key] = found
                fresh.add(key)


def _own_calls(flow: Calls) -> list[Where]:
    return [call.where for call, _ in flow.entered if call.role == "call"]


def _texts(constants: Proven) -> frozenset[str]:
    names = (each.name if isinstance(each, Declaration) else each for each in constants or ())
    return frozenset(name for name in names if isinstance(name, str))


def _callees(call: Invocation) -> list[Value]:
    return call.callee.values if call.callee else []


def _receivers(walk: Walk) -> dict[ir.Node, Cell]:
    """The `x` of each call `x.m(...)`."""
    objects = {where.node: obj for where, obj, _, _ in walk.reads}
    return {
        node: objects[node.callee]
        for node in walk.calls
        if isinstance(node, ir.CallExpr) and node.callee in objects
    }


def _is_on_ctx(node: ir.Node) -> bool:
    """Whether it is written as a call of an operation, as in `self._ctx.call(...)`."""
    match node:
        case ir.CallExpr(callee=ir.Member(obj=obj)) if method_name(node) in OPERATIONS:
            name = obj.name if isinstance(obj, ir.Name) else key_of(getattr(obj, "key", None))
            return is_named_like_ctx(name or "")
    return False


def _is_like_operation(call: Invocation) -> bool:
    """Many things have a `map` or a `call`, but few take a text there, or have a `wait_signal`."""
    op = method_name(call.where.node)
    if op not in OPERATIONS:
        return False
    first = [value for cell in call.given.positional[:1] for value in cell.values]
    options = [call.given.keywords, *(each.fields for each in first if isinstance(each, Object))]
    has_name = any(
        first == [CONSTANT] or any(field in each for each in options)
        for field in OPERATIONS[op].targets
    )
    return has_name or "_" in op or _is_on_ctx(call.where.node)


def _may_have_missed(walk: Walk) -> bool:
    """Looks for signs that `ctx` has gone by a way that the analysis does not know of.

    They are all calls of something unknown: one that is written like an operation, one that is
    given `ctx` although no value ever gets there, and a method of an object that holds `ctx`.
    """
    holds_ctx, receivers = cache(_holds_ctx), _receivers(walk)
    live = {None, *(closure.node for _, closure in walk.flow.entered)}
    for node, (call, enclosing) in walk.calls.items():
        if enclosing in live and (callees := _callees(call)) in ([], [UNKNOWN]):
            given = [] if callees else [*call.given.positional, *call.given.keywords.values()]
            values = [value for cell in given for value in cell.values]
            holders = (*values, *receivers.get(node, walk.flow.nothing).values)
            if CONTEXT in values or any(map(holds_ctx, holders)) or _is_like_operation(call):
                return True
    return False


def _holds_ctx(value: Value) -> bool:
    fields = value.fields.values() if isinstance(value, Object) else ()
    return any(CONTEXT in cell.values for cell in fields)


def _match_by_name(walk: Walk, flow: LooseFlow) -> None:
    """Supposes that a member which has not been found is any member of that name."""
    for _, _, name, found in walk.reads:
        if not found.values and found is not flow.nothing:
            flow.link(flow.named(name), found)
    for node, (call, _) in walk.calls.items():
        is_open = any(each is UNKNOWN or isinstance(each, Bag) for each in _callees(call))
        if is_open and (method := method_name(node)):
            is_operation = _is_like_operation(call)
            flow.invoke(flow.named(method) if is_operation else flow.methods_named(method), call)
    flow.solve()


def _plausible(walk: Walk) -> Iterator[Performed]:
    """Leaves out JavaScript's `f.call(this)`, where nothing suggests that `f` is `ctx`."""
    receivers = _receivers(walk)
    for each in walk.flow.performed:
        where = each.call.where if each.call else walk.flow.origin
        is_ambiguous = method_name(where.node) == "call" and not where.file.path.endswith(".py")
        if each.call and is_ambiguous and not _is_like_operation(each.call):
            objects = receivers.get(where.node, walk.flow.nothing).values
            if UNKNOWN in objects and CONTEXT not in objects:
                continue
        yield each
