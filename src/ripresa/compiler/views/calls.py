"""Adds calls to the topology: operations with their branches, helpers, and library callbacks."""

from collections.abc import Callable

from ripresa.compiler import ir
from ripresa.compiler.analysis import Use
from ripresa.compiler.flow.calls import VISITING_METHODS, method_name
from ripresa.compiler.flow.heap import key_of
from ripresa.compiler.flow.values import Op
from ripresa.compiler.views.builder import clipped
from ripresa.compiler.views.callgraph import Effects, functions_in, waits
from ripresa.compiler.views.control import Control
from ripresa.protocol import views
from ripresa.protocol.operations import OPERATIONS

# These consume an iterator before they return, so its operations happen at the call.
_CONSUMERS = {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max"}
_CONSUMERS |= {"any", "all"}
_CONSUMING_METHODS = {"join", "extend"}
_LAZY = {"map", "filter"}
_GIVE_ITERATORS = {"values", "keys", "entries"}


class Calls(Control):
    def start(self, node: ir.CallExpr, add: Callable[[], object], for_each: bool = False) -> None:
        """Adds the work that a call starts and does not wait for."""
        raise NotImplementedError

    def call(self, node: ir.CallExpr, *, awaited: bool, consumed: bool = False) -> None:
        self.run(node.callee)
        self.if_present(node, self.collect(self._after_callee, node, awaited, consumed))

    def _after_callee(self, node: ir.CallExpr, awaited: bool, consumed: bool) -> None:
        library = self.graph.library(node)
        consumes = library in _CONSUMERS or self.is_builtin_method(node, _CONSUMING_METHODS)
        for argument in node.arguments:
            (self.consume if consumes else self.run)(argument)
        self.run_all(node.keywords)
        if not (effects := self.graph.effects.pop(node, None)):
            return
        called, each = effects.functions.get("call", ()), effects.take("each")
        is_pending = any(map(self.graph.is_pending, called)) or any(map(waits, effects.uses))
        if is_pending and self.graph.is_async and not awaited:
            self.start(node, lambda: self._perform(node, effects))
        else:
            self._perform(node, effects)
        if each and self._is_lazy(node) and not consumed:
            self.act(self.region(node.at, "lazy", self.any_of(node.at, each)))
        elif each and method_name(node) in self.graph.own_methods:
            self.act(self.region(node.at, "callback", self.any_of(node.at, each)))
        elif each:
            body = self.collect(self._visit, node, each)
            self.out.append(
                views.Loop(*self.place(node.at), next(self.ids), body, self.visited(node, each))
            )
        for region in self.regions(effects, "indirect"):
            self.act(region)

    def is_builtin_method(self, node: ir.Node, names: set[str]) -> bool:
        return (name := method_name(node)) in names and name not in self.graph.own_methods

    # Iterators and callbacks

    def consume(self, node: ir.Node) -> None:
        """Adds an expression whose items are taken at once."""
        if isinstance(node, ir.Comprehension):
            self.run(node.loop)
        elif isinstance(node, ir.CallExpr) and self._is_lazy(node):
            self.call(node, awaited=False, consumed=True)
        else:
            self.run(node)

    def on_Spread(self, node: ir.Spread) -> None:
        self.consume(node.value)

    def on_Comprehension(self, node: ir.Comprehension) -> None:
        if node.kind != "generator":
            self.run(node.loop)
        elif body := self.body(node.loop):
            self.act(self.region(node.at, "lazy", body))

    def _is_lazy(self, node: ir.CallExpr) -> bool:
        """Whether its callback runs only as items are taken, as with Python's `map`."""
        source: ir.Node = node
        while method_name(source) in VISITING_METHODS:
            source = receiver(source)
        if source is node or not isinstance(source, ir.CallExpr):
            return self.graph.library(node) in _LAZY
        is_iterator = method_name(source) in _GIVE_ITERATORS and not source.arguments
        return is_iterator or any(f.is_generator for f in functions_in(self.graph.callees(source)))

    def _visit(self, node: ir.CallExpr, functions: list[ir.Function]) -> None:
        def add() -> None:
            self.one_of(node.at, "the callback", functions, sure=True)

        if any(map(self.graph.is_pending, functions)):
            self.start(node, add, for_each=True)
        else:
            add()

    def visited(self, node: ir.CallExpr, functions: list[ir.Function]) -> str:
        """Says what the call goes over, as in `item in items`."""
        is_method = method_name(node) and not self.graph.library(node)
        items = [each for each in node.arguments if not isinstance(each, ir.Function)]
        return self._each(receiver(node) if is_method else (items or [node])[-1], node, functions)

    def _each(self, items: ir.Node, call: ir.CallExpr, functions: list[ir.Function]) -> str:
        match functions[0].parameters if functions else None:
            case [ir.Parameter(target=ir.Name(name=name)), *_] if method_name(call) != "reduce":
                return clipped(f"{name} in {self.text(items)}")
        return clipped(f"item in {self.text(items)}")

    # Operations and helpers

    def _perform(self, node: ir.CallExpr, effects: Effects) -> None:
        """Adds what the call itself does, and takes that out of its effects."""
        uses = {use.op: use for use in effects.uses if use.direct and self._is_plain(node, use)}
        effects.uses = [use for use in effects.uses if not (use.direct and use.op in uses)]
        functions, branches = effects.take("call"), effects.take("branch")
        if len(self.graph.callees(node)) > 1:
            arms = [
                self.arm(node, f"ctx.{op}", self.collect(self._operation, node, use, branches))
                for op, use in uses.items()
            ]
            arms += [self.alternative(node.at, each) for each in functions]
            if arms:
                self.choice(node.at, self.text(node.callee), arms)
            return
        for use in uses.values():
            self._operation(node, use, branches)
        self.one_of(node.at, self.text(node.callee), functions, sure=True)

    def _is_plain(self, node: ir.CallExpr, use: Use) -> bool:
        """Whether the operation happens at this call.

        A library's timeout does not, and nor does a lock that is entered later.
        """
        if use.op == "lock":
            return bool(use.performed.branches and use.performed.branches.values)
        if use.op == "sleep" and Op not in map(type, self.graph.callees(node)):
            return self.graph.library(node) == "asyncio.sleep"
        return True

    def _operation(self, node: ir.CallExpr, use: Use, functions: list[ir.Function]) -> None:
        step = self.step(use)
        place, cell = self.place(node.at), use.performed.branches
        if cell is None or step.site is None:
            self.act(step)
            return
        given = _arguments(node, use)
        listed = self.graph.listed_branches(use) if use.certain else None

        def run_one(leaves: list[ir.Function], sure: bool) -> views.Body:
            return self.collect(self.one_of, node.at, "the branch", leaves, sure)

        sure = len(self.graph.leaves(cell)) == 1
        if use.op == "lock":
            self.act(views.Section(*place, step.site, step.targets, run_one(functions, sure)))
            return
        if listed is not None:
            branches = []
            for key, entry in listed.items():
                leaves = self.graph.leaves(entry)
                effectful = [each for each in functions_in(leaves) if each in self.graph.effectful]
                name = clipped(key) if isinstance(key, str) else None
                branches.append(views.Branch(run_one(effectful, len(leaves) == 1), name))
        elif "items" in given:
            over = self._each(given["items"], node, functions)
            branches = [views.Branch(run_one(functions, sure), over=over)]
        else:
            over = clipped(f"branch in {self.text(given.get('fns', node))}")
            branches = [views.Branch(run_one(functions, sure), over=over)]
        settle = given.get("settle") or given.get("*")
        settles = bool(settle) and not (isinstance(settle, ir.Const) and not settle.value)
        fork = views.Fork(
            *place,
            next(self.ids),
            tuple(branches),
            "first" if use.op == "race" else "all",
            f"ctx.{use.op}",
            step.site,
            settles and use.op != "race",
        )
        self.act(fork)

    def on_With(self, node: ir.With) -> None:
        manager, effects = node.manager, self.graph.effects.get(node.manager)
        uses = effects.uses if effects else []
        lock = uses.pop() if len(uses) == 1 and uses[0].op == "lock" and uses[0].certain else None
        self.run(manager)
        self.frame.guards += 1
        body = self.body(*node.body)
        self.frame.guards -= 1
        if lock:
            site = self.graph.sites[manager].id
            self.act(views.Section(*self.place(manager.at), site, self.targets(lock), body))
        elif body:
            self.out.append(views.Within(*self.place(node.at), self.text(manager), body))


def receiver(call: ir.Node) -> ir.Node:
    assert isinstance(call, ir.CallExpr) and isinstance(call.callee, ir.Member)
    return call.callee.obj


def _arguments(node: ir.CallExpr, use: Use) -> dict[str, ir.Node]:
    """The call's arguments by field. The key "*" has an argument that may supply any field."""
    if not use.certain:
        return {"*": node}
    operation = OPERATIONS[use.op]
    names = operation.__struct_fields__[: operation.positional]
    given: dict[str, ir.Node] = dict(zip(names, node.arguments, strict=False))
    entries = list(node.keywords)
    for index, argument in enumerate(node.arguments):
        if index >= len(names) and isinstance(argument, ir.Record):
            entries += argument.entries
        elif index >= len(names) or isinstance(argument, ir.Spread):
            given["*"] = argument
    return given | {key_of(entry.key) or "*": entry.value for entry in entries}
