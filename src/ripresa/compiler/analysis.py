"""What the flow analysis has proven about a program, in the form that the views are built from."""

from contextlib import suppress
from functools import cache

from msgspec import Struct, structs
from msgspec.structs import FieldInfo

from ripresa.compiler import ir
from ripresa.compiler.flow.calls import Performed
from ripresa.compiler.flow.cells import (
    CONSTANT,
    CONTEXT,
    UNKNOWN,
    Cell,
    Constant,
    TooComplex,
    Value,
    Where,
)
from ripresa.compiler.flow.certainty import SureConstants
from ripresa.compiler.flow.constants import Constants
from ripresa.compiler.flow.library import Flow, only_may_perform
from ripresa.compiler.flow.values import Class, ClassInstance, Closure, Invocation, Object, Op
from ripresa.compiler.flow.walk import Walk
from ripresa.protocol.declarations import Declaration
from ripresa.protocol.operations import OPERATIONS

# The work is kept in proportion to the size of the source. An analysis that uses up its budget of
# steps starts again with cells that hold fewer values, which is quicker and proves less.
_CAPACITIES = (128, 16, 2)
_BASE_BUDGET = 30_000
_BUDGET_PER_CHARACTER = 2

Names = frozenset[str] | None  # None means that the names are known only at run time.


class Use(Struct, frozen=True):
    """A node that may perform an operation."""

    op: str
    where: Where
    # The possible names for each target field that is given or required.
    targets: dict[str, Names]
    # True if the node itself calls the operation, and false if it hands it to code that does.
    direct: bool
    # True if no other callee is possible, and the node's arguments are the operation's own.
    certain: bool
    branches: list[ir.Function]  # the functions that it is known to run in new scopes
    performed: Performed
    # What its target may be besides a text. It is empty if the target is known only at run time.
    declarations: tuple[Declaration, ...]
    # False if the node may as well call something else that is known, as from a table of functions.
    is_meant: bool = True


class Analysis(Struct, frozen=True):
    modules: dict[str, ir.Module]  # the entry first
    run: list[Where] | None  # the functions that `run` may be; None if it cannot be called
    uses: list[Use]
    # Operations with no place in the source: a library module that performs them has escaped.
    unplaced: frozenset[str]
    # The places where the analysis loses track of `ctx`, after which anything may be done with it.
    escapes: list[Where]
    context_reads: list[tuple[Where, str]]  # members read from what is surely `ctx`
    callees: dict[ir.Node, list[ir.Function]]  # the program's functions that each node may run
    declared: Names  # the top-level `CAPABILITIES`
    label_params: Names  # the top-level `LABEL_PARAMS`
    walk: Walk  # the solved flow, for the questions that only the views ask
    prover: "Prover"


def analyse(modules: dict[str, ir.Module]) -> Analysis:
    """Analyses a program.

    Raises `TooComplex` if that would take time out of proportion to the size of the source.
    """
    for capacity in _CAPACITIES:
        with suppress(TooComplex):
            return _analyse(modules, Flow(capacity, budget_for(modules)))
    raise TooComplex


def budget_for(modules: dict[str, ir.Module]) -> int:
    characters = sum(len(module.file.text) for module in modules.values())
    return _BASE_BUDGET + _BUDGET_PER_CHARACTER * characters


def _analyse(modules: dict[str, ir.Module], flow: Flow) -> Analysis:
    walk = Walk(modules, flow)
    entry = walk.module
    run = walk.program()
    prover = Prover(flow)

    def listed(name: str) -> Names:
        variable = entry.variables.get(name) or entry.exports.get(name)
        return prover.listed(walk.variable(variable)) if variable else frozenset()

    declared, label_params = listed("CAPABILITIES"), listed("LABEL_PARAMS")
    can_run = any(not isinstance(value, Object) and value is not CONSTANT for value in run.values)
    performed = list(flow.performed)
    callees: dict[ir.Node, dict[ir.Function, None]] = {}
    for call, closure in flow.entered:
        callees.setdefault(call.where.node, {})[closure.node] = None
    return Analysis(
        modules,
        [each.where for each in walk.runs] if can_run else None,
        [prover.use(each, each.call) for each in performed if each.call],
        frozenset(each.op for each in performed if not each.call),
        list(dict.fromkeys(where or flow.origin for where in flow.escapes)),
        [(where, name) for where, obj, name, _ in walk.reads if obj.values == [CONTEXT]],
        {node: list(functions) for node, functions in callees.items()},
        declared,
        label_params,
        walk,
        prover,
    )


class Prover:
    """Works out from the solved flow which names a call can be given."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._constants = Constants(flow)
        self._sure = SureConstants(flow, self._constants)
        self._texts: dict[frozenset[Constant], Names] = {}

    def names(self, cell: Cell) -> Names:
        """All the texts that the cell can hold, or None if it may hold anything else."""
        return self._as_names(self._constants.of(cell))

    def sure_names(self, use: Use, field: str) -> frozenset[str]:
        """Those of a target's names that the source surely gives to the operation."""
        names, cell = use.targets[field], use.performed.targets[field]
        if not names or not use.is_meant:
            return frozenset()
        if isinstance(cell.recipe, str):
            return names
        defined = [_stands_for(use.op, value) for value in cell.values if value is not CONSTANT]
        sure: frozenset[Constant] = frozenset()
        with suppress(TooComplex):
            sure = self._sure.among(cell) or sure
        if len(cell.values) == 1 or not cell.narrows:
            sure = sure.union(filter(None, defined)) if defined else sure
        return self._as_names(sure) or frozenset()

    def _as_names(self, found: frozenset[Constant] | None) -> Names:
        if found is None:
            return None
        if found not in self._texts:
            names = [each.name if isinstance(each, Declaration) else each for each in found]
            texts = [name for name in names if isinstance(name, str)]
            self._texts[found] = frozenset(texts) if len(texts) == len(names) else None
        return self._texts[found]

    def _targets(self, op: str, cell: Cell) -> frozenset[Constant] | None:
        """Like the cell's constants, with what each of its functions and classes stands for."""
        if cell.values == [CONSTANT]:
            return self._constants.of(cell)
        defined = [_stands_for(op, value) for value in cell.values if value is not CONSTANT]
        if not defined or None in defined or (constants := self._constants.among(cell)) is None:
            return None
        return constants.union(filter(None, defined))

    def listed(self, cell: Cell) -> Names:
        """The texts in the list that the cell holds, or None if it is not a constant list."""
        is_list = all(isinstance(value, Object) and value.kind == "list" for value in cell.values)
        items = self._flow.elements(cell)
        self._flow.solve()
        if cell.changed or not is_list or any(map(_is_changed, cell.values)):
            return None
        return self.names(items) if items.values else frozenset()

    def use(self, performed: Performed, call: Invocation) -> Use:
        required = {field.name for field in fields_of(performed.op) if field.required}
        found = {
            field: self._targets(performed.op, cell)
            for field, cell in performed.targets.items()
            if cell.values or field in required
        }
        targets = {field: self._as_names(constants) for field, constants in found.items()}
        first = next(iter(found.values()), None) if self._flow.has_declarations else None
        declarations = sorted((d for d in first or () if isinstance(d, Declaration)), key=repr)
        callees = call.callee.values if call.callee else []
        certain = len(callees) == 1 and isinstance(callees[0], Op)
        branches = performed.branches.values if performed.branches else []
        functions = [value.node for value in branches if isinstance(value, Closure)]
        direct = bool(call.callee)
        known = [value for value in callees if value is not UNKNOWN]
        return Use(
            performed.op,
            call.where,
            targets,
            direct,
            certain,
            functions,
            performed,
            tuple(declarations),
            is_meant=len(known) <= 1 and not any(map(only_may_perform, known)),
        )


def _is_changed(value: Value) -> bool:
    cells = (value.rest, *value.fields.values()) if isinstance(value, Object) else ()
    return any(cell and cell.changed for cell in cells)


def _stands_for(op: str, value: Value) -> Constant | None:
    """The target that a function, a class or an instance names, as the guest reads it."""
    if not isinstance(value, Closure | Object):
        return None
    node = value.where.node
    if isinstance(node, ir.Class) and op in ("signal", "wait_signal"):
        # A signal is sent as an instance, and waited for by its class.
        is_python = value.where.file.path.endswith(".py")
        return (
            node.name
            if is_python and isinstance(value, ClassInstance) == (op == "signal")
            else None
        )
    if isinstance(node, ir.Function | ir.Class) and isinstance(value, Class | Closure):
        return node.declaration
    return None


def may_take_type(use: Use) -> bool:
    """Whether it may be a `wait_signal` with a class, or with a type after the name."""
    if use.op != "wait_signal" or use.performed.call is None:
        return False
    given = use.performed.call.given
    second = [value for cell in given.positional[1:2] for value in cell.values]
    return (
        given.spread is not None
        or any(isinstance(value, Class) for value in use.performed.targets["name"].values)
        or not all(isinstance(value, Object) and value.kind == "dict" for value in second)
    )


def is_typed_query(use: Use) -> bool:
    """Whether it may define a query whose function has an annotated parameter."""
    if use.op != "query" or use.performed.call is None:
        return False
    given = use.performed.call.given
    cell = given.positional[1] if len(given.positional) > 1 else given.keywords.get("fn")
    # A function with `**keywords` may be a decorator's wrapper around one that has annotations.
    return cell is None or not all(
        isinstance(value, Closure)
        and not any(each.is_annotated or each.kind == "keywords" for each in value.node.parameters)
        for value in cell.values
    )


@cache
def fields_of(op: str) -> tuple[FieldInfo, ...]:
    return structs.fields(OPERATIONS[op])
