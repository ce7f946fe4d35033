"""Sets up the flow of values through the IR's expressions and patterns."""

from collections import Counter

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import CONSTANT, UNKNOWN, Cell, Join, Lookup, Value, Where
from ripresa.compiler.flow.formats import formatted, interpolated, template
from ripresa.compiler.flow.heap import key_of, literal
from ripresa.compiler.flow.library import Flow, is_modelled
from ripresa.compiler.flow.values import (
    Arguments,
    ClassInstance,
    Descriptor,
    Invocation,
    Kind,
    Object,
)
from ripresa.protocol.declarations import Declaration

# Members that the language calls by itself, besides Python's `__names__` and JavaScript's symbols.
_IMPLICIT = {"toString", "toJSON", "valueOf", "then"}
# The analysis models the calls of these special methods, so they need not escape.
_FOLLOWED = {ir.CONSTRUCTOR, "__call__", "__enter__", "__aenter__", "__init_subclass__"}


class DataWalk:
    """Each `on_X` sets up the flow for a node of the class `ir.X`, and gives its value's cell."""

    def __init__(self, modules: dict[str, ir.Module], flow: Flow) -> None:
        self.flow = flow
        self.modules = modules
        self.module = next(iter(modules.values()))
        self.function = ""
        # Each read of a member by its name, with the cells of the object and of what is read.
        self.reads: list[tuple[Where, Cell, str, Cell]] = []
        self._is_testing = False  # whether the walk is inside a condition
        self.enclosing: ir.Function | None = None  # the function whose body this is
        # Each call, with the function that it is in.
        self.calls: dict[ir.Node, tuple[Invocation, ir.Function | None]] = {}
        self.writes: Counter[ir.Variable] = Counter()  # how many places bind each variable
        self.methods: set[str] = set()  # the names of the methods that the program defines
        self._variables: dict[ir.Variable, Cell] = {}
        self._clock = 0  # counts the writes that the walk has passed
        self._written_at: dict[ir.Variable, int] = {}
        # The clock's ranges for the earlier arms of each decision that the walk is inside.
        self._other_arms: list[range] = []
        self._handlers = {
            getattr(ir, name.removeprefix("on_")): getattr(self, name)
            for name in dir(type(self))
            if name.startswith("on_")
        }

    def walk(self, node: ir.Node | None) -> Cell:
        cell: Cell | None = self._handlers[type(node)](node) if node else None
        return cell or self.flow.nothing

    def all(self, nodes: list[ir.Node]) -> list[Cell]:
        return list(map(self.walk, nodes))

    def test(self, node: ir.Node | None) -> Cell:
        """Walks a condition. It may keep some values of its variables from the code it guards."""
        outer, self._is_testing = self._is_testing, True
        cell = self.walk(node)
        self._is_testing = outer
        return cell

    def default(self, node: ir.Node | None) -> Cell:
        """Walks a default value, which may never be needed."""
        if node is None:
            return self.flow.nothing
        cell = self.flow.either(self.walk(node))
        cell.strays = True
        return cell

    def where(self, node: ir.Node) -> Where:
        return Where(self.module.file, node, self.function)

    def variable(self, variable: ir.Variable) -> Cell:
        cell = self._variables.get(variable)
        if cell is None:
            cell = self._variables[variable] = Cell()
        return cell

    # Names and members

    def on_Const(self, node: ir.Const) -> Cell:
        if (value := literal(node)) is not None:
            return self.flow.constant(value)
        if isinstance(node.value, Declaration):
            self.flow.has_declarations = True
            return self.flow.constant(node.value)
        return self.flow.nothing if node.value is None else self.flow.unknown

    def on_Name(self, node: ir.Name) -> Cell:
        if node.variable:
            cell = self.variable(node.variable)
            cell.narrows |= self._is_testing
            return cell
        return self._starred(self.module, node.name, set()) or self.flow.library(node.name)

    def _starred(self, module: ir.Module, name: str, seen: set[str]) -> Cell | None:
        """What `from module import *` has bound the name to."""
        for star in reversed(module.stars):
            if not star.path:
                if is_modelled(f"{star.name}.{name}"):
                    return self.flow.library(f"{star.name}.{name}")
            elif star.path not in seen:
                seen.add(star.path)
                source = self.modules[star.path]
                if name in source.exports:
                    return self.variable(source.exports[name])
                if found := self._starred(source, name, seen):
                    return found
        return None

    def on_Member(self, node: ir.Member) -> Cell:
        return self.read(self.walk(node.obj), node.key, node, node.item)

    def read(self, obj: Cell, key: ir.Node, node: ir.Node, item: bool) -> Cell:
        name, where = key_of(key), self.where(node)
        if name is not None:
            found = self.flow.member(obj, name, where, item)
            self.reads.append((where, obj, name, found))
            return found
        keys = self.walk(key)
        chosen = self.flow.either(self.flow.computed_member(obj, keys, where, item))
        chosen.recipe = Lookup(obj, keys, where)
        return chosen

    def on_Slice(self, node: ir.Slice) -> Cell:
        items = self.flow.elements(self.walk(node.obj))
        self.all(node.bounds)
        return self.flow.list_of(self.where(node), self.flow.some_of(items))

    # Containers

    def on_Spread(self, node: ir.Spread) -> Cell:
        return self.flow.elements(self.walk(node.value))

    def on_Items(self, node: ir.Items) -> Cell:
        made, in_order = Object("list", self.where(node)), True
        for index, item in enumerate(node.items):
            in_order = in_order and not isinstance(item, ir.Spread)
            self.flow.put(made, str(index) if in_order else None, self.walk(item))
        return self.flow.holding(made)

    def on_Record(self, node: ir.Record) -> Cell:
        made = Object(node.kind, self.where(node))
        self.fill(made, made, node.entries)
        return self.flow.holding(made)

    def fill(self, made: Object, receiver: Object, entries: list[ir.Entry]) -> None:
        flow, methods = self.flow, []
        for entry in entries:
            key = key_of(entry.key)
            key_cell = self.walk(entry.key) if key is None else flow.nothing
            value = self.walk(entry.value)
            if entry.key is None or (key == "__proto__" and made.kind == "object"):
                flow.link(value, flow.parents(made))
                made.shadows.clear()
                continue
            flow.put(made, key, value)
            if key is None:
                flow.escape(key_cell, made.where)
            else:
                made.shadows.add(key)
            if made.kind == "class" or isinstance(entry.value, ir.Function | ir.Accessor):
                methods.append((entry, key, value))
        for entry, key, value in methods if made.kind != "dict" else ():
            self.methods.add(key or "")
            # Reading it binds its `this`, even if the program never does.
            bound = flow.view(receiver, key)
            flow.note(key, bound)
            if key is None:
                if isinstance(entry.key, ir.Member):
                    flow.escape(value, made.where)
            elif key in _IMPLICIT or (key[:2] == key[-2:] == "__" and key not in _FOLLOWED):
                flow.escape(bound, made.where)

    def on_Accessor(self, node: ir.Accessor) -> Cell:
        return self.flow.holding(Descriptor("property", self.walk(node.function)))

    # Operators

    def on_Template(self, node: ir.Template) -> Cell:
        return template(self.all(node.parts))

    def on_Inspect(self, node: ir.Inspect) -> Cell:
        for operand in node.operands:
            self.test(operand)
        return self.flow.unknown

    def on_Operator(self, node: ir.Operator) -> Cell:
        operands = self.all(node.operands)
        result = self.combine(node.symbol, operands, self.where(node))
        return interpolated(self.flow, node, operands) or result

    def combine(self, symbol: str, operands: list[Cell], where: Where) -> Cell:
        flow = self.flow
        call = Invocation(where, Arguments(operands), Cell(recipe=Join(operands, as_text=False)))
        if symbol not in ("+", "|"):
            call.result.recipe = None
            flow.call_unmodelled(None, call)
            return call.result

        def merge(value: Value) -> None:
            if isinstance(value, Object) and value.kind == "list":
                flow.give_list(call, flow.lookup(value, None))
            elif isinstance(value, Object) and value.kind == "dict":
                flow.add(flow.parents(flow.made_by(call, "dict")), value)
            elif isinstance(value, ClassInstance):  # Its class may define the operator.
                flow.give_back(flow.either(*operands), call)
            elif value is CONSTANT:
                flow.add(call.result, value if symbol == "+" else UNKNOWN)
            else:
                flow.link(flow.made_from(value), call.result)

        for operand in operands:
            flow.watch(operand, merge)
        return call.result

    def on_ShortCircuit(self, node: ir.ShortCircuit) -> Cell:
        operands = [*map(self.test, node.operands[:-1]), self.walk(node.operands[-1])]
        # An earlier operand of `and` is the result only if it is empty.
        return operands[-1] if node.symbol == "and" else self.flow.either(*operands)

    def on_Conditional(self, node: ir.Conditional) -> Cell:
        self.test(node.test)
        return self.flow.either(self.walk(node.then), self.walk(node.otherwise))

    def on_Await(self, node: ir.Await) -> Cell:
        return self.flow.awaited(self.walk(node.value))

    def on_CallExpr(self, node: ir.CallExpr) -> Cell:
        flow, where, given = self.flow, self.where(node), Arguments()
        callee = self.walk(node.callee)
        for index, argument in enumerate(node.arguments):
            if not isinstance(argument, ir.Spread):
                given.positional.append(self.walk(argument))
                continue
            later = node.arguments[index:]
            given.spread = (
                flow.list_of(where, *self.all(later)) if later[1:] else self.walk(argument.value)
            )
            break
        self.add_keywords(given, node.keywords)
        call = Invocation(where, given, Cell(narrows=True), callee, role="call")
        self.calls[node] = call, self.enclosing
        flow.invoke(callee, call)
        return formatted(flow, node, call) or call.result

    def add_keywords(self, given: Arguments, entries: list[ir.Entry]) -> None:
        flow = self.flow
        for entry in entries:
            value = self.walk(entry.value)
            if keyword := key_of(entry.key):
                given.keywords[keyword] = value
            else:
                given.spread_keywords = flow.either(given.spread_keywords or flow.nothing, value)

    # Binding

    def on_Assign(self, node: ir.Assign) -> Cell:
        value, target = self.walk(node.value), node.target
        if not node.symbol:
            self.bind(target, value)
            return value
        if isinstance(target, ir.Member):
            obj = self.walk(target.obj)
            new = self._updated(node, self.read(obj, target.key, target, target.item), value)
            self.flow.store(obj, key_of(target.key), new, self.where(node))
        else:
            new = self._updated(node, self.walk(target), value)
            # Any other target is an error, and may nest, as in `----x`.
            if isinstance(target, ir.Name):
                self.bind(target, new)
        return new

    def _updated(self, node: ir.Assign, old: Cell, operand: Cell) -> Cell:
        if node.symbol in ("and", "or", "??"):
            return self.flow.either(old, operand)

        def change_in_place(container: Value) -> None:
            if isinstance(container, Object):
                self.flow.change(container, None, self.flow.values_in(operand))

        self.flow.watch(old, change_in_place)
        return self.combine(node.symbol, [old, operand], self.where(node))

    def on_Delete(self, node: ir.Delete) -> Cell:
        self.bind(node.target, self.flow.nothing)
        return self.flow.unknown

    def bind(self, target: ir.Node, value: Cell, rebinds: bool = True) -> None:
        flow = self.flow
        match target:
            case ir.Name(variable=None):
                flow.escape(value, self.where(target))
            case ir.Name(variable=ir.Variable() as variable):
                flow.link(value, self.variable(variable))
                self.writes[variable] += 1
                if rebinds:
                    self._note_write(variable)
            case ir.Member():
                obj = self.walk(target.obj)
                self.walk(target.key)
                flow.store(obj, key_of(target.key), value, self.where(target), target.item)
            case ir.Default():
                self.bind(target.target, flow.either(value, self.default(target.value)), rebinds)
            case ir.Patterns():
                for pattern in target.patterns:
                    self.bind(pattern, value, rebinds)
            case ir.Items():
                self._unpack(target, value, rebinds)
            case ir.Record():
                for entry in target.entries:
                    if entry.key:
                        part = self.read(value, entry.key, entry, target.kind == "dict")
                    else:
                        part = self._copy(target.kind, value, entry)
                    self.bind(entry.value, part, rebinds)
            case _:
                self.walk(target)

    def _unpack(self, pattern: ir.Items, value: Cell, rebinds: bool) -> None:
        flow, where, in_order = self.flow, self.where(pattern), True
        for index, item in enumerate(pattern.items):
            if isinstance(item, ir.Spread):
                in_order = False
                self.bind(
                    item.value, flow.list_of(where, flow.some_of(flow.elements(value))), rebinds
                )
            else:
                part = flow.member(value, str(index) if in_order else None, where, item=True)
                self.bind(item, part if in_order else flow.some_of(part), rebinds)

    def _copy(self, kind: Kind, value: Cell, node: ir.Node) -> Cell:
        return self.flow.holding(Object(kind, self.where(node), parents=self.flow.either(value)))

    def _note_write(self, variable: ir.Variable) -> None:
        """Marks a variable as changed at its second write, unless the two are alternatives."""
        last = self._written_at.get(variable)
        if last is not None and not any(last in times for times in self._other_arms):
            self.variable(variable).changed = True
        self._written_at[variable] = self._clock
        self._clock += 1

    def arms(self, arms: list[ir.Arm], subject: Cell) -> None:
        start = self._clock
        for arm in arms:
            self._other_arms.append(range(start, self._clock))
            if arm.pattern:
                self.bind(arm.pattern, subject, rebinds=False)
            self.test(arm.test)
            self.all(arm.body)
            self._other_arms.pop()
