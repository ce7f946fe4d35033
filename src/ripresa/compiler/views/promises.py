"""Adds the async style to the topology: work that is started, and where it is surely joined."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ripresa.compiler import ir
from ripresa.compiler.flow.calls import method_name
from ripresa.compiler.flow.heap import key_of
from ripresa.compiler.views.callgraph import CallGraph
from ripresa.compiler.views.calls import Calls, receiver
from ripresa.compiler.views.control import Target
from ripresa.protocol import views

# For each combinator, which of its arguments it waits for, and whether it goes on after a failure.
_COMBINATORS: dict[str, tuple[Literal["all", "first"], bool]] = {
    "asyncio.gather": ("all", False),
    "asyncio.wait_for": ("first", False),
    "Promise.all": ("all", False),
    "Promise.allSettled": ("all", True),
    "Promise.race": ("first", False),
    "Promise.any": ("first", True),
}
# Awaiting the result of one of these is the same as awaiting its argument.
_WRAPPERS = {"asyncio.create_task", "asyncio.ensure_future", "asyncio.shield", "Promise.resolve"}
_CHAINS = {"then", "catch", "finally"}


class Held(Struct):
    """A variable that is bound once, to a pending value, a list of them, or a task group."""

    kind: Literal["one", "list", "group"]
    loop: Target | None  # the innermost loop around its binding
    forks: list[int]
    mentions: int = 1  # how many mentions of it are known to take nothing out of the list


class Promises(Calls):
    def __init__(self, graph: CallGraph) -> None:
        super().__init__(graph)
        self._forks: dict[ir.Node, int] = {}  # by the call that starts each
        self._item_forks: dict[ir.Node, int] = {}  # the same, where it starts one for each item
        self._held: dict[ir.Variable, Held] = {}
        modules = graph.analysis.modules.values()
        self._globals = {each for module in modules for each in module.variables.values()}

    def start(self, node: ir.CallExpr, add: Callable[[], object], for_each: bool = False) -> None:
        if body := self.collect(add):
            fork = (self._item_forks if for_each else self._forks)[node] = next(self.ids)
            self.act(views.Fork(*self.place(node.at), fork, (views.Branch(body),), None))

    def on_CallExpr(self, node: ir.CallExpr) -> None:
        if self.graph.library(node) in _COMBINATORS or self._is_chain(node):
            self.start(node, lambda: self.awaited(node))
            return
        self.call(node, awaited=False)
        name = method_name(node)
        if name in ("append", "push", "create_task") and (held := self._held_in(receiver(node))):
            held.mentions += 1
            held.forks += [fork for each in node.arguments for fork in self._pending(each)]

    def on_Await(self, node: ir.Await) -> None:
        self.awaited(node.value)

    def awaited(self, node: ir.Node) -> None:
        match node:
            case ir.Conditional():
                self.on_Conditional(node, self.awaited)
            case ir.ShortCircuit():
                self.on_ShortCircuit(node, self.awaited)
            case ir.Block(body=[only]):
                self.awaited(only)
            case ir.Name():
                self._join(node, self._pending(node))
            case ir.CallExpr():
                self._awaited_call(node)
            case _:
                self.run(node)

    def _awaited_call(self, node: ir.CallExpr) -> None:
        library = self.graph.library(node)
        waits_for_all = library == "asyncio.wait" and not node.keywords
        if library and node.arguments and (library in _COMBINATORS or waits_for_all):
            self._combine(node, library, *_COMBINATORS.get(library, ("all", True)))
        elif library in _WRAPPERS and len(node.arguments) == 1:
            self.run_all(node.keywords)
            self.awaited(node.arguments[0])
        elif self._is_chain(node):
            self._chain(node)
        else:
            self.call(node, awaited=True)
            return
        self._flag_rest(node)

    def _flag_rest(self, node: ir.Node) -> None:
        if effects := self.graph.effects.pop(node, None):
            for region in self.regions(effects, "indirect"):
                self.act(region)

    def _is_chain(self, node: ir.CallExpr) -> bool:
        is_optional = node.optional or (isinstance(node.callee, ir.Member) and node.callee.optional)
        return self.graph.is_async and not is_optional and self.is_builtin_method(node, _CHAINS)

    def _chain(self, node: ir.CallExpr) -> None:
        """Adds `x.then(f)` as a wait for `x`. The callbacks end up in an opaque region."""
        body = self.collect(self.awaited, receiver(node))
        if body and (method_name(node) == "catch" or node.arguments[1:]):
            body = (views.Try(*self.place(node.at), body, (self.arm(node, None, ()),)),)
        self.out += body

    # Combinators

    def _combine(
        self, node: ir.CallExpr, library: str, join: Literal["all", "first"], settles: bool
    ) -> None:
        first, branches = node.arguments[0], []
        if library == "asyncio.gather":
            entrants = node.arguments
            settles = any(key_of(each.key) in ("return_exceptions", None) for each in node.keywords)
        elif library == "asyncio.wait_for":
            entrants = [first]
        else:
            entrants = first.items if isinstance(first, ir.Items) else [ir.Spread(first.at, first)]
        for entrant in entrants:
            if isinstance(entrant, ir.Spread):
                branches.append(self._branch_for_each(entrant.value, join))
            else:
                branches.append(views.Branch(self.collect(self.awaited, entrant)))
        if library == "asyncio.wait_for" and (effects := self.graph.effects.get(node)):
            branches.append(views.Branch((self.step(effects.uses.pop()),), "timeout"))
        nodes = [each for branch in branches for each in branch.body]
        joins = [each for each in nodes if isinstance(each, views.Join)]
        is_plain = all(len(branch.body) < 2 and not branch.over for branch in branches)
        if join == "all" and is_plain and len(joins) == len(nodes):
            self._join(node, [fork for each in joins for fork in each.forks])
        elif nodes:
            place, made = self.place(node.at), tuple(branches)
            self.act(views.Fork(*place, next(self.ids), made, join, library, None, settles))

    def _branch_for_each(self, items: ir.Node, join: str) -> views.Branch:
        match items:
            case ir.Comprehension(kind="list" | "generator", loop=ir.Loop(body=[only]) as loop):
                if isinstance(only, ir.Collect):
                    self.run(loop.source)
                    body = self.collect(self.awaited, only.value)
                    return views.Branch(body, over=self.over(loop))
            case ir.CallExpr() if self._is_map(items):
                effects = self.graph.effects.get(items)
                if effects and (functions := effects.take("each")):
                    self.call(items, awaited=False)
                    body = self.collect(self.one_of, items.at, "the callback", functions, True)
                    return views.Branch(body, over=self.visited(items, functions))
        self.consume(items)
        # A race may end before any given item does, so only a wait for all of them proves a join.
        return views.Branch(self.collect(self._join, items, self._listed(items) * (join == "all")))

    def _is_map(self, node: ir.Node) -> bool:
        return self.is_builtin_method(node, {"map"}) or self.graph.library(node) == "map"

    # Variables that hold what is pending

    def on_Assign(self, node: ir.Assign) -> None:
        super().on_Assign(node)
        if not node.symbol and self.graph.is_async:
            if forks := self._pending(node.value):
                self._hold(node.target, "one", forks)
            elif isinstance(node.value, ir.Items | ir.Comprehension) or self._is_map(node.value):
                self._hold(node.target, "list", self._listed(node.value))

    def on_With(self, node: ir.With) -> None:
        is_group = self.graph.library(node.manager) == "asyncio.TaskGroup"
        held = self._hold(node.target, "group", []) if is_group else None
        super().on_With(node)
        self._join(node, held.forks if held else [])

    def _hold(
        self, target: ir.Node | None, kind: Literal["one", "list", "group"], forks: list[int]
    ) -> Held | None:
        variable = target.variable if isinstance(target, ir.Name) else None
        if not variable or variable.captured or variable in self._globals:
            return None
        if self.graph.analysis.walk.writes[variable] > 1:
            return None
        self._held[variable] = Held(kind, self._loop(), list(forks))
        return self._held[variable]

    def _loop(self) -> Target | None:
        return next((each for each in reversed(self.frame.targets) if each.kind == "loop"), None)

    def _held_in(self, node: ir.Node) -> Held | None:
        variable = node.variable if isinstance(node, ir.Name) else None
        return self._held.get(variable) if variable else None

    def _pending(self, node: ir.Node) -> list[int]:
        """The forks that have ended once the node's value has been awaited."""
        if node in self._forks:
            return [self._forks[node]]
        if isinstance(node, ir.CallExpr) and node.arguments:
            is_task = self.graph.library(node) in _WRAPPERS or method_name(node) == "create_task"
            return self._pending(node.arguments[0]) if is_task else []
        held = self._held_in(node)
        return held.forks if held and held.kind == "one" and held.loop is self._loop() else []

    def _listed(self, node: ir.Node) -> list[int]:
        """The forks that have ended once all the items of the node's value have been awaited."""
        match node:
            case ir.Items():
                return [fork for item in node.items for fork in self._pending(item)]
            case ir.Comprehension(kind="list", loop=inner):
                last: ir.Node = inner
                while isinstance(last, ir.Loop | ir.If):
                    last = (last if isinstance(last, ir.Loop) else last.arms[0]).body[0]
                if isinstance(last, ir.Collect) and isinstance(last.value, ir.CallExpr):
                    return self._pending(last.value)
            case ir.CallExpr() if (
                self.is_builtin_method(node, {"map"}) and node in self._item_forks
            ):
                return [self._item_forks[node]]
            case ir.Name(variable=ir.Variable(mentions=mentions)) if held := self._held_in(node):
                # Any other mention might take an item out.
                is_whole = held.kind == "list" and mentions == held.mentions + 1
                return held.forks if is_whole and held.loop is self._loop() else []
        return []

    def _join(self, node: ir.Node, forks: list[int]) -> None:
        if forks:
            self.act(views.Join(*self.place(node.at), tuple(dict.fromkeys(forks))))
