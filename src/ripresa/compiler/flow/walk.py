"""Sets up the flow of values through the IR's statements, functions, classes and modules."""

import posixpath

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import CONTEXT, UNKNOWN, Cell, Value, Where
from ripresa.compiler.flow.data import DataWalk
from ripresa.compiler.flow.entry import Second, decorated, has_telling_default, second_parameter
from ripresa.compiler.flow.heap import is_inert
from ripresa.compiler.flow.library import Flow
from ripresa.compiler.flow.values import (
    Arguments,
    Class,
    Closure,
    Descriptor,
    Invocation,
    Kind,
    Library,
    Object,
)
from ripresa.compiler.text import FILE_START


class Walk(DataWalk):
    def __init__(self, modules: dict[str, ir.Module], flow: Flow) -> None:
        super().__init__(modules, flow)
        self._namespaces: dict[str, Object] = {}
        self._returned, self._yielded, self._bases = Cell(), Cell(), flow.nothing
        self._supers: set[Cell] = set()  # the bases of the classes that use `super`
        self._collecting: list[Object] = []
        self.closures: list[Closure] = []
        self.runs: list[Closure] = []  # Set by `program`, to the functions that `run` may be.
        self._second_cells: dict[ir.Parameter, Cell] = {}
        # Set by `program`. It is the one that may receive the params.
        self.second_parameter: Second | None = None
        flow.start(self.where(ir.Const(FILE_START, None)))

    def program(self) -> Cell:
        """Follows the whole program, and gives the cell of its `run`."""
        flow, entry = self.flow, self.module
        for path in self.modules:
            self._namespaces[path] = Object("module", flow.origin)
        for path, module in self.modules.items():
            self.module = module
            self.function = "" if module is entry else posixpath.splitext(path)[0].replace("/", ".")
            self._export(module, self._namespaces[path])
            self.all(module.body)
        run = self.variable(entry.run) if entry.run else self._starred(entry, "run", set())
        flow.call_back(run or flow.nothing, [flow.holding(CONTEXT)], flow.origin, role="branch")
        flow.solve()
        self.runs = [each for each in (run.values if run else ()) if isinstance(each, Closure)]
        # A decorator that gives back its function seems to give every one that it decorates.
        written = decorated(entry)
        self.runs = [each for each in self.runs if each.node is written] or self.runs
        self.second_parameter = second_parameter(entry, [each.node for each in self.runs])
        if self.second_parameter and not has_telling_default(self.second_parameter.parameter):
            flow.link(flow.unknown, self._second_cells[self.second_parameter.parameter])
            flow.solve()
        return run or flow.nothing

    def _export(self, module: ir.Module, namespace: Object) -> None:
        for name, variable in module.exports.items():
            self.flow.link(namespace.fields.get(name, self.flow.nothing), self.variable(variable))
            namespace.fields[name] = self.variable(variable)
            namespace.shadows.add(name)
        if module.common_js:
            self.flow.link(self.variable(module.common_js), self.flow.parents(namespace))
        for star in module.stars:
            if star.path:
                self.flow.link(self.walk(star), self.flow.parents(namespace))
        if module.package and (package := self._namespaces.get(module.package[0])):
            name = module.package[1]
            if name not in self.modules[module.package[0]].exports:
                self.flow.put(package, name, self.flow.holding(namespace))

    def on_Import(self, node: ir.Import) -> Cell:
        if node.path:
            return self.flow.holding(self._namespaces[node.path])
        return self.flow.library(node.name)

    # Functions and classes

    def _enter(self, name: str) -> str:
        """Extends the function path, and gives the former one."""
        outer = self.function
        self.function = ".".join(filter(None, (outer, name)))
        return outer

    def on_Function(self, node: ir.Function) -> Cell:
        flow, where = self.flow, self.where(node)
        flow.has_declarations |= node.declaration is not None
        closure = Closure(node, where, [], Cell(), None, [], None)
        self.closures.append(closure)
        if node.this and node.this.mentions:
            closure.this = self.variable(node.this)
        if node.arguments and node.arguments.mentions:
            closure.collected.append(
                (0, self._collector("list", where, self.variable(node.arguments)))
            )
        outer = self._enter(node.name), self._returned, self._yielded
        self._returned, self._yielded = Cell(), Cell()
        # Default values count as part of no function, because Python evaluates them here and
        # JavaScript at each call.
        outer_function, self.enclosing = self.enclosing, None
        for index, parameter in enumerate(node.parameters):
            cell = flow.either(self.default(parameter.default))
            if parameter.kind == "rest":
                closure.collected.append((index, self._collector("list", where, cell)))
            elif parameter.kind == "keywords":
                closure.extra_keywords = self._collector("dict", where, cell)
            closure.parameters.append(cell)
            if index == 1:
                self._second_cells[parameter] = cell
            self.bind(parameter.target, cell)
        self.enclosing = node
        self.all(node.body)
        self.enclosing = outer_function
        self._note_alternatives(node)
        if node.is_generator:
            flow.escape(self._returned, where)
            closure.outcome = flow.list_of(where, self._yielded)
        elif node.is_async:
            closure.outcome = flow.holding(Object("promise", where, rest=self._returned))
        else:
            closure.outcome = self._returned
        self.function, self._returned, self._yielded = outer
        return flow.holding(closure)

    def _note_alternatives(self, function: ir.Function) -> None:
        """A test of one parameter may choose among the uses of another, as a `kind` does."""
        targets = [each.target for each in function.parameters]
        variables = [
            each.variable for each in targets if isinstance(each, ir.Name) and each.variable
        ]
        if any(self.variable(each).narrows for each in variables):
            for each in variables:
                self.variable(each).narrows |= each.mentions > 2  # One mention binds it.

    def _collector(self, kind: Kind, where: Where, cell: Cell) -> Object:
        collector = Object(kind, where)
        self.flow.add(cell, collector)
        return collector

    def on_Return(self, node: ir.Return) -> None:
        self.flow.link(self.walk(node.value), self._returned)

    def on_Yield(self, node: ir.Yield) -> Cell:
        value = self.walk(node.value)
        self.flow.link(self.flow.elements(value) if node.delegates else value, self._yielded)
        return self.flow.unknown

    def on_Class(self, node: ir.Class) -> Cell:
        flow, inherited = self.flow, Cell()
        made = Class("class", self.where(node), parameters=node.fields)
        instance = flow.instance(made)

        def inherit(base: Value) -> None:
            if isinstance(base, Class):
                flow.add(inherited, flow.instance(base))
                flow.link(flow.selves(instance), flow.selves(flow.instance(base)))
                if inherited in self._supers:  # A base's class method may get this class.
                    flow.link(flow.selves(made), flow.selves(base))
                flow.add(flow.subclasses(base), made)
                flow.watch(flow.lookup(base, "__init_subclass__"), announce)
            elif not is_inert(base):
                flow.link(flow.returning, inherited)
            elif isinstance(base, Library) and base.name.startswith("enum."):
                flow.enumeration(made)

        def announce(hook: Value) -> None:
            function = hook.function if isinstance(hook, Descriptor) else flow.holding(hook)
            if hook is not UNKNOWN:
                flow.invoke(function, Invocation(made.where, given, Cell()))

        def hand_over(metaclass: Value) -> None:
            if isinstance(metaclass, Class):  # The program's own may do anything with the class.
                flow.lose(made, made.where)

        given = Arguments([flow.holding(made)])
        self.add_keywords(given, node.keywords)
        flow.watch(given.keywords.pop("metaclass", flow.nothing), hand_over)
        if node.bases:
            made.parents = flow.either(*self.all(node.bases))
            flow.watch(made.parents, inherit)
        if node.this:
            flow.link(flow.selves(instance), self.variable(node.this))
        outer = self._enter(node.name), self._bases
        self._bases = inherited
        self.all(node.body)
        self.fill(made, instance, node.members)
        self.function, self._bases = outer
        return flow.holding(made)

    def on_Super(self, node: ir.Super) -> Cell:
        self._supers.add(self._bases)
        return self._bases

    # Control flow. The analysis ignores order, so these only pass values along.

    def on_Block(self, node: ir.Block) -> Cell | None:
        return self.all(node.body)[-1] if node.body else None

    def on_If(self, node: ir.If) -> None:
        self.arms(node.arms, self.flow.nothing)

    def on_Switch(self, node: ir.Switch) -> None:
        self.arms(node.arms, self.test(node.subject))

    def on_Try(self, node: ir.Try) -> None:
        self.all(node.body)
        self.arms(node.handlers, self.flow.returning)
        self.all(node.otherwise + node.finalizer)

    def on_Raise(self, node: ir.Raise) -> None:
        self.flow.escape(self.walk(node.value), self.where(node))

    def on_Loop(self, node: ir.Loop) -> None:
        if node.target:
            source = self.walk(node.source)
            items = self.flow.keys_in(source) if node.over_keys else self.flow.elements(source)
            items = self.flow.awaited(items) if node.is_async else items
            self.bind(node.target, items, rebinds=False)
        self.test(node.test)
        self.all(node.body)
        self.walk(node.update)
        self.all(node.otherwise)

    def on_Comprehension(self, node: ir.Comprehension) -> Cell:
        self._collecting.append(Object("dict" if node.kind == "dict" else "list", self.where(node)))
        self.walk(node.loop)
        return self.flow.holding(self._collecting.pop())

    def on_Collect(self, node: ir.Collect) -> None:
        keys = self.walk(node.key)
        self.flow.put(self._collecting[-1], None, self.walk(node.value), keys)

    def on_With(self, node: ir.With) -> None:
        flow, where, entered = self.flow, self.where(node), Cell()

        def enter(manager: Value) -> None:
            if not isinstance(manager, Object):
                flow.add(entered, UNKNOWN)
            elif manager.kind == "list":  # a generator, under `contextmanager`
                flow.link(flow.lookup(manager, None), entered)
            else:
                method = flow.view(manager, "__aenter__" if node.is_async else "__enter__")
                flow.link(flow.awaited(flow.call_back(method, [], where)), entered)

        flow.watch(self.walk(node.manager), enter)
        if node.target:
            self.bind(node.target, entered)
        self.all(node.body)

    def on_Break(self, node: ir.Break | ir.Continue) -> None:
        pass

    on_Continue = on_Break
