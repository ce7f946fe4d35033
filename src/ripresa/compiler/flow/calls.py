"""Models calls: of a function, a class, an operation of `ctx`, or something unknown."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import CONTEXT, UNKNOWN, Cell, Marker, Value, Where
from ripresa.compiler.flow.heap import Heap, key_of
from ripresa.compiler.flow.values import (
    Arguments,
    Class,
    ClassInstance,
    Closure,
    Descriptor,
    Invocation,
    Kind,
    Library,
    Method,
    Object,
    Op,
    Partial,
    Role,
)
from ripresa.protocol.operations import OPERATIONS

# A call that passes through more partials and library functions than this counts as unknown.
MAX_INDIRECTION = 6

# JavaScript's methods that call their first argument on each item, before they return.
VISITING_METHODS = frozenset(
    {"map", "flatMap", "forEach", "filter", "some", "every", "reduce", "reduceRight"}
    | {"find", "findLast", "findIndex", "findLastIndex"}
)

# Python's methods that call their first argument later, with their other ones.
_DEFERRING_METHODS = frozenset({"callback", "push_async_callback", "call_soon"})

Model = TypeVar("Model")


class Models(dict[str, Model]):
    """What library functions do with their arguments, by name."""

    def model(self, names: str) -> Callable[[Model], Model]:
        def register(function: Model) -> Model:
            self.update(dict.fromkeys(names.split(), function))
            return function

        return register


class Performed(Struct, eq=False):
    """One way in which a call performs an operation."""

    op: str
    call: Invocation | None  # None where a library function that performs it has escaped
    targets: dict[str, Cell] = {}  # by field; each holds the names
    fns: Cell | None = None  # the list or mapping of its branches, if it takes one
    branches: Cell | None = None  # the functions that it runs in new scopes


class Calls(Heap):
    def __init__(self, capacity: int, budget: int) -> None:
        super().__init__(capacity, budget)
        self.performed: list[Performed] = []
        self.escapes: list[Where | None] = []  # the places where `ctx` is lost
        self.entered: list[tuple[Invocation, Closure]] = []
        self._lost: set[Value] = set()
        self.anything = Arguments([], self.unknown, {}, self.unknown)
        self.origin: Where

    def start(self, origin: Where) -> None:
        self.origin = origin

    def call_builtin(self, callee: Library | Method, call: Invocation) -> None:
        raise NotImplementedError

    def lose(self, value: Value, where: Where | None) -> None:
        if value is CONTEXT:
            self.escapes.append(where)
        elif type(value) is not Marker and value not in self._lost:
            self._lost.add(value)
            if isinstance(value, Object):
                where = where or value.where
                self.put(value, None, self.unknown)
                self.escape(self.view(value, None), where)
                if value.kind not in ("class", "instance"):
                    return
            if isinstance(value, Descriptor):
                self.escape(value.function, where)
            else:
                call = Invocation(where or self.origin, self.anything, Cell())
                self.invoke(self.holding(value), call)
                self.escape(call.result, where)

    # Arguments

    def argument(self, call: Invocation, index: int | None, keyword: str | None = None) -> Cell:
        given = call.given
        if index is not None and index < len(given.positional):
            return given.positional[index]
        if keyword in given.keywords:
            return given.keywords[keyword]
        found = []
        if index is not None and given.spread:
            key = str(index - len(given.positional))
            found.append(self.member(given.spread, key, call.where, item=True))
        if keyword and given.spread_keywords:
            found.append(self.member(given.spread_keywords, keyword, call.where, item=True))
        return self.either(*found) if found else self.nothing

    def literal_argument(self, call: Invocation, index: int) -> str | None:
        recipe = self.argument(call, index).recipe
        return str(recipe) if isinstance(recipe, str | int) else None

    def arguments_from(self, call: Invocation, start: int) -> list[Cell]:
        given = call.given
        return given.positional[start:] + ([self.elements(given.spread)] if given.spread else [])

    def every_argument(self, call: Invocation) -> list[Cell]:
        given = call.given
        spread = [self.values_in(given.spread_keywords)] if given.spread_keywords else []
        return [*self.arguments_from(call, 0), *given.keywords.values(), *spread]

    def list_of(self, where: Where, *items: Cell) -> Cell:
        """Makes a list that holds these items, in no known order."""
        return self.holding(Object("list", where, rest=self.either(*items)))

    def made_by(self, call: Invocation, kind: Kind) -> Object:
        """The new container that the call returns. It is made once, so that the solver ends."""
        if kind not in call.made:
            call.made[kind] = Object(kind, call.where)
            self.add(call.result, call.made[kind])
        return call.made[kind]

    # For the models of library functions

    def first(self, call: Invocation) -> Cell:
        return self.argument(call, 0)

    def give(self, call: Invocation, *results: Cell) -> None:
        for cell in results:
            self.link(cell, call.result)

    def give_list(self, call: Invocation, *items: Cell) -> None:
        for cell in items:
            self.put(self.made_by(call, "list"), None, cell)

    def give_rows(self, call: Invocation, *columns: Cell) -> None:
        row = Object("list", call.where)
        for index, column in enumerate(columns):
            self.put(row, str(index), column)
        self.give_list(call, self.holding(row))

    def give_this(self, function: Value, this: Cell) -> None:
        if isinstance(function, Closure) and function.this:
            self.link(this, function.this)

    def apply(self, call: Invocation, function: Cell, *given: Cell) -> Cell:
        return self.call_back(function, list(given), call.where, call.depth, call.on_behalf("each"))

    # Calling

    def invoke(self, callee: Cell, call: Invocation) -> None:
        if callee is self.unknown or call.depth > MAX_INDIRECTION:
            self.escape(callee, call.where)
            self.call_unknown(call)
        else:
            self.watch(callee, lambda value: self._call(value, call))

    def call_back(
        self, callee: Cell, given: list[Cell], where: Where, depth: int = 0, role: Role = "hidden"
    ) -> Cell:
        call = Invocation(where, Arguments(given), Cell(), depth=depth + 1, role=role)
        self.invoke(callee, call)
        return call.result

    def pass_on(self, callee: Cell, call: Invocation, given: Arguments) -> None:
        """Makes the same call, of another callee with other arguments."""
        self.invoke(callee, replace(call, given=given, depth=call.depth + 1, made={}))

    def call_unknown(self, call: Invocation) -> None:
        defers = call.role == "call" and method_name(call.where.node) in _DEFERRING_METHODS
        if defers and call.given.positional:
            self._defer(call)
            return
        arguments = self.every_argument(call)
        visits = call.role == "call" and method_name(call.where.node) in VISITING_METHODS
        if visits and call.given.positional:
            self.watch(arguments.pop(0), lambda value: self._visit_unknown(value, call.where))
        for cell in arguments:
            self.escape(cell, call.where)
        self.add(call.result, UNKNOWN)

    def call_unmodelled(self, callee: Library | Method | None, call: Invocation) -> None:
        """Calls a library function or, with None, an operator."""
        if isinstance(callee, Method):
            self.lose(callee.obj, call.where)
        self.call_unknown(call)

    def give_back(self, cell: Cell, call: Invocation) -> None:
        """Lets the cell's values escape to code that may put them in the call's result."""
        self.escape(cell, call.where)
        self.add(call.result, UNKNOWN)

    def _defer(self, call: Invocation) -> None:
        given = call.given
        rest = replace(given, positional=given.positional[1:])
        later = Invocation(call.where, rest, Cell(), depth=call.depth + 1, role="hidden")
        self.invoke(given.positional[0], later)
        self.give(call, given.positional[0])

    def _visit_unknown(self, visitor: Value, where: Where) -> None:
        """Handles the `f` of `ctx.params.ids.map(f)`, where the list is unknown.

        It is called with anything, as if it had escaped, but the views can still show it as a loop.
        """
        if isinstance(visitor, Closure):
            call = Invocation(where, self.anything, Cell(), role="each")
            self._enter(visitor, call)
            self.escape(call.result, where)
        else:
            self.lose(visitor, where)

    def _call(self, callee: Value, call: Invocation) -> None:
        if isinstance(callee, Op):
            self._perform(callee.name, call)
        elif isinstance(callee, Closure):
            self._enter(callee, call)
        elif callee in call.through:  # a cycle, such as `f = partial(f, x)`
            self.lose(callee, call.where)
            self.call_unknown(call)
        elif isinstance(callee, Library | Method):
            self.call_builtin(callee, call)
        elif isinstance(callee, Partial):
            call.through.add(callee)
            self.pass_on(callee.callee, call, self._joined(callee.given, call))
        elif isinstance(callee, Class):
            self._construct(callee, call)
        elif isinstance(callee, ClassInstance):
            call.through.add(callee)
            self.pass_on(self.view(callee, "__call__"), call, call.given)
        elif not isinstance(callee, Object):
            self.call_unknown(call)

    def _joined(self, first: Arguments, call: Invocation) -> Arguments:
        then = call.given
        spreads = list(filter(None, (first.spread_keywords, then.spread_keywords)))
        joined = Arguments(first.positional + then.positional, then.spread)
        joined.keywords = first.keywords | then.keywords
        joined.spread_keywords = self.either(*spreads) if spreads else None
        if first.spread:
            later = self.elements(first.spread), *self.arguments_from(call, 0)
            joined.positional, joined.spread = first.positional, self.list_of(call.where, *later)
        return joined

    def _enter(self, callee: Closure, call: Invocation) -> None:
        """Links the call's arguments to the function's parameters, and its result back."""
        self.entered.append((call, callee))
        given, parameters = call.given, callee.node.parameters
        for index, (parameter, cell) in enumerate(zip(parameters, callee.parameters, strict=True)):
            if parameter.kind in ("positional", "keyword"):
                place = index if parameter.kind == "positional" else None
                self.link(self.argument(call, place, parameter.keyword), cell)
        for start, collected in callee.collected:
            for index, cell in enumerate(given.positional[start:]):
                self.put(collected, str(index), cell)
            if given.spread and len(given.positional) == start:
                self.link(given.spread, self.parents(collected))
            elif given.spread:
                self.put(collected, None, self.elements(given.spread))
        if extra := callee.extra_keywords:
            taken = {parameter.keyword for parameter in parameters}
            for keyword, cell in given.keywords.items():
                if keyword not in taken:
                    self.put(extra, keyword, cell)
            self.link(given.spread_keywords or self.nothing, self.parents(extra))
        self.link(callee.outcome, call.result)
        node = call.where.node
        # JavaScript's `new` on a plain function makes an object that is not modelled.
        if callee.this and call.callee and isinstance(node, ir.CallExpr) and node.new:
            self.link(self.returning, callee.this)
            self.link(self.returning, call.result)

    def _construct(self, of: Class, call: Invocation) -> None:
        instance = self.instance(of)
        self.add(self.selves(instance), instance)
        self.add(call.result, instance)
        setup = Invocation(call.where, call.given, Cell(), depth=call.depth + 1, role=call.role)
        constructor = self.view(instance, ir.CONSTRUCTOR)
        self.invoke(constructor, setup)
        for makers in (constructor, self.lookup(of, "__new__")):
            self.watch(makers, lambda maker: self._give_made(maker, of, call))
        seen: set[Value] = set()

        def fill(base: Value, later: list[str]) -> None:
            """A generated constructor takes the fields of the base classes first."""
            if not isinstance(base, Class):
                names = list(dict.fromkeys(later))
                for index, name in enumerate(names):
                    for key in (name, str(index)):
                        self.put(instance, key, self.argument(call, index, name))
            elif base not in seen and ir.CONSTRUCTOR not in base.shadows:
                seen.add(base)
                names = base.parameters + later
                self.watch(base.parents or self.unknown, lambda parent: fill(parent, names))

        fill(of, [])

    def _give_made(self, maker: Value, of: Class, call: Invocation) -> None:
        """JavaScript's constructor and Python's `__new__` may give some other object."""
        if isinstance(maker, Closure) and maker.node.name == "constructor":
            self.give(call, maker.outcome)
        elif isinstance(maker, Closure) and maker.node.name == "__new__":
            given = replace(call.given, positional=[self.holding(of), *call.given.positional])
            self._enter(maker, Invocation(call.where, given, call.result))

    # Operations

    def _given(self, op: str, call: Invocation, field: str) -> Cell:
        operation = OPERATIONS[op]
        index = operation.__struct_fields__.index(field)
        if index < operation.positional:
            return self.argument(call, index, field)
        options = self.argument(call, operation.positional)
        in_options = self.member(options, field, call.where, item=True)
        found = self.either(self.argument(call, None, field), in_options)
        # An option under a computed key may be this one or any other, so nothing is known of it.
        keys = self.keys_in(self.either(options, call.given.spread_keywords or self.nothing))
        self.watch(keys, lambda key: self.add(found, key) if key is UNKNOWN else None)
        return found

    def targets_of(self, op: str, call: Invocation) -> dict[str, Cell]:
        """The names that the call gives for each target, if it is a call of this operation."""
        targets = {}
        for field, section in OPERATIONS[op].targets.items():
            names = self._given(op, call, field)
            is_plain = section == "capabilities"
            targets[field] = names if is_plain else self._names_in(names, call.where)
        return targets

    def _perform(self, op: str, call: Invocation) -> None:
        operation, given = OPERATIONS[op], partial(self._given, op, call)
        performed = Performed(op, call, self.targets_of(op, call))
        # An operation that runs functions has either the field `fn`, which is called on each of the
        # `items` if there are any, or the field `fns`. The function of a query is left out: only a
        # copy of the run calls it, so nothing that it does can lead to a step.
        fields = operation.__struct_fields__
        if operation.mode != "local" and ("fn" in fields or "fns" in fields):
            performed.fns = given("fns") if "fns" in fields else None
            performed.branches = self.values_in(performed.fns) if performed.fns else given("fn")
            items = [self.elements(given("items"))] if "items" in fields else []
            role = call.on_behalf("branch")
            outcome = self.call_back(performed.branches, items, call.where, call.depth, role)
            self.give_back(outcome, call)
        else:
            self.add(call.result, UNKNOWN)
        self.performed.append(performed)

    def _names_in(self, target: Cell, where: Where) -> Cell:
        """The names in a target: one name or, for `lock`, the first of each pair in a list."""
        names = Cell()

        def read(value: Value) -> None:
            if isinstance(value, Object) and value.kind == "list":
                self.link(self.member(self.lookup(value, None), "0", where, item=True), names)
            else:
                self.carry(target, value, names)

        self.watch(target, read)
        return names


def method_name(node: ir.Node) -> str | None:
    """The `m` of a call `x.m(...)`."""
    if isinstance(node, ir.CallExpr) and isinstance(node.callee, ir.Member):
        return key_of(node.callee.key)
    return None
