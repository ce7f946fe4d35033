"""Adds control flow to the topology: decisions, loops, handlers and exits.

Code that neither leads to an operation nor can skip one is left out.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from ripresa.compiler import ir
from ripresa.compiler.views.builder import Builder, clipped
from ripresa.compiler.views.callgraph import CallGraph
from ripresa.protocol import views
from ripresa.protocol.views import Body

# The condition under which the next operand is evaluated. `{}` is the operand before it.
_GOES_ON = {"and": "{}", "or": "not ({})", "??": "{} is null"}
_LEAVES = (ir.Const, ir.Name)
_STATEMENTS = {ir.If, ir.Switch, ir.Loop, ir.Try, ir.With, ir.Block}
_STATEMENTS |= {ir.Return, ir.Raise, ir.Break, ir.Continue}


class Target(Struct, eq=False):
    """Something that `break` or `continue` can name."""

    id: int
    kind: Literal["loop", "switch", "block"]
    label: str = ""


class Frame(Struct):
    """The function that is being described."""

    function: ir.Function
    block: int | None  # what `return` leaves, if the function is described in place
    targets: list[Target] = []
    exits: list[int | None] = []  # the target of each exit so far
    guards: int = 0  # how many `try` and `with` statements are open


class Control(Builder):
    """Each `on_X` handles the class `ir.X`. For any other node, its parts are visited in order."""

    frame: Frame

    def __init__(self, graph: CallGraph) -> None:
        super().__init__(graph)
        self._handlers: dict[type, Callable[[Any], object]] = {
            getattr(ir, name.removeprefix("on_")): getattr(self, name)
            for name in dir(type(self))
            if name.startswith("on_")
        }

    def awaited(self, node: ir.Node) -> None:
        raise NotImplementedError

    def run(self, node: ir.Node | None) -> None:
        if node is None or isinstance(node, _LEAVES):
            return
        kind = type(node)
        # In the async style, an expression with no effect of its own may still await one. The
        # position of a dict's entry covers only its key.
        may_act = kind in _STATEMENTS or kind is ir.Entry or self.graph.is_async
        if may_act or self.graph.has_effects(self.file, node):
            self._handlers.get(kind, self._run_parts)(node)

    def run_all(self, nodes: Iterable[ir.Node | None]) -> None:
        for node in nodes:
            self.run(node)

    def _run_parts(self, node: ir.Node) -> None:
        for field in _parts(type(node)):
            part = getattr(node, field)
            self.run_all(part if isinstance(part, list) else (part,))

    def body(self, *nodes: ir.Node | None) -> Body:
        return self.collect(self.run_all, nodes)

    def function_body(self, function: ir.Function, inline: bool) -> Body:
        outer = getattr(self, "frame", None)
        frame = self.frame = Frame(function, next(self.ids) if inline else None)
        body = self._without_last(self.body(*function.body), "return", frame.block)
        if frame.block and frame.block in frame.exits:
            body = (views.Block(*self.place(function.at), frame.block, body),)
        self.frame = outer or frame
        return body

    def on_Function(self, node: ir.Node) -> None:
        """Adds nothing.

        A definition runs no code here, and a pattern's parts have no known order.
        """

    on_Class = on_Accessor = on_Default = on_Patterns = on_Function

    # Decisions

    def on_If(self, node: ir.If) -> None:
        self.run(node.arms[0].test)
        arms: list[views.Arm] = []
        chain = list(node.arms)
        while not chain[-1].test and [type(each) for each in chain[-1].body] == [ir.If]:
            # Python's tree is the same for `elif` and for an `if` inside `else`, so both are
            # flattened.
            chain += cast(ir.If, chain.pop().body[0]).arms
        for arm in chain:
            test = self.body(arm.test) if arms else ()
            condition = self.text(arm.test) if arm.test else None
            arms.append(self.arm(arm, condition, self.body(*arm.body), test))
        self.decide(node, arms)

    def arm(self, node: ir.Node, condition: str | None, body: Body, test: Body = ()) -> views.Arm:
        return views.Arm(*self.place(node.at), condition, body, test)

    def decide(self, node: ir.Node, arms: list[views.Arm], subject: str | None = None) -> None:
        if kept := _up_to_last_useful(arms):
            self.out.append(views.Decision(*self.place(node.at), kept, subject))

    def perhaps(self, node: ir.Node, condition: str, body: Body) -> None:
        self.decide(node, [self.arm(node, clipped(condition), body)])

    def on_Conditional(self, node: ir.Conditional, run: Callable[..., None] | None = None) -> None:
        self.run(node.test)
        then, otherwise = (self.collect(run or self.run, x) for x in (node.then, node.otherwise))
        if then or otherwise:
            first = self.arm(node.then, self.text(node.test), then)
            self.decide(node, [first, self.arm(node.otherwise, None, otherwise)])

    def on_ShortCircuit(
        self, node: ir.ShortCircuit, run_last: Callable[..., None] | None = None
    ) -> None:
        operands = node.operands
        self.run(operands[0])
        for index, operand in enumerate(operands[1:], 1):
            run = run_last if run_last and operand is operands[-1] else self.run
            if body := self.collect(run, operand):
                # Only the nearest operands are named, since the text would be clipped anyway.
                earlier = operands[max(index - 10, 0) : index]
                holds = [_GOES_ON[node.symbol].format(self.text(each)) for each in earlier]
                self.perhaps(operand, " and ".join(holds), body)

    def on_Assign(self, node: ir.Assign) -> None:
        # The languages differ in which side comes first, so a plain target is left unordered.
        if node.symbol:
            self.run(node.target)
        if node.symbol in _GOES_ON:
            condition = _GOES_ON[node.symbol].format(self.text(node.target))
            self.perhaps(node, condition, self.body(node.value))
        else:
            self.run(node.value)

    def on_Member(self, node: ir.Member) -> None:
        self.run(node.obj)
        if not isinstance(node.key, ir.Const):
            self.if_present(node, self.body(node.key))

    def if_present(self, link: ir.Node, body: Body) -> None:
        """Adds what a link of a chain does, which a `?.` before it may skip."""
        chain = link
        while body and isinstance(chain, ir.Member | ir.CallExpr):
            inner = chain.obj if isinstance(chain, ir.Member) else chain.callee
            if chain.optional:
                self.perhaps(link, f"{self.text(inner)} is not null", body)
                return
            chain = inner
        self.out += body

    def on_Switch(self, node: ir.Switch) -> None:
        self.run(node.subject)
        target, start = Target(next(self.ids), "switch"), len(self.frame.exits)
        self.frame.targets += [target] if node.falls_through else []
        arms: list[views.Arm] = []
        shared: list[ir.Arm] = []  # cases with no body of their own
        for arm in node.arms:
            shared.append(arm)
            is_last = arm is node.arms[-1]
            if arm.body or is_last or not node.falls_through:
                body = self.body(*arm.body)
                ends = is_last or (bool(body) and isinstance(body[-1], views.Exit))
                falls = node.falls_through and not ends
                body = body if falls else self._without_last(body, "break", target.id)
                made = self.arm(shared[0], self._case(shared), body)
                arms.append(replace(made, falls_through=falls))
                shared = []
        if node.falls_through:
            self.frame.targets.pop()
        decision = self.collect(self.decide, node, arms, self.text(node.subject))
        self._block(node, target, start, decision)

    def _case(self, arms: list[ir.Arm]) -> str | None:
        texts = []
        for arm in arms:
            takes_all = isinstance(arm.pattern, ir.Patterns) and not arm.pattern.patterns[1:]
            if not arm.test and (takes_all or not arm.pattern):
                return None
            texts.append(" if ".join(self.text(each) for each in (arm.pattern, arm.test) if each))
        return clipped(" | ".join(texts))

    # Loops and blocks

    def on_Loop(self, node: ir.Loop) -> None:
        self.run(node.source)
        exits, acts = self.frame.exits, self.acts
        target, start = Target(next(self.ids), "loop", node.label), len(exits)
        self.frame.targets.append(target)
        test = self.body(node.test)
        body = self._without_last(self.body(*node.body), "continue", target.id)
        update = self.body(node.update)
        self.frame.targets.pop()
        matters = self.acts > acts or any(each != target.id for each in exits[start:])
        is_left = len(exits) > start
        otherwise = self.body(*node.otherwise)
        if not matters and not (otherwise and is_left):
            self.out += otherwise
            return
        if node.test_last:
            test, update = (), test
        over = self.over(node) if node.source else None
        is_endless = isinstance(node.test, ir.Const) and node.test.value in (True, 1)
        condition = self.text(node.test) if node.test and not is_endless else None
        loop = views.Loop(*self.place(node.at), target.id, body, over, condition, test, update)
        self.out.append(replace(loop, otherwise=otherwise, at_least_once=node.test_last))

    def over(self, loop: ir.Loop) -> str:
        return clipped(" in ".join(self.text(each) for each in (loop.target, loop.source) if each))

    def on_Block(self, node: ir.Block) -> None:
        if not node.label:
            return self.run_all(node.body)
        target, start = Target(next(self.ids), "block", node.label), len(self.frame.exits)
        self.frame.targets.append(target)
        body = self._without_last(self.body(*node.body), "break", target.id)
        self.frame.targets.pop()
        return self._block(node, target, start, body)

    def _block(self, node: ir.Node, target: Target, start: int, body: Body) -> None:
        is_left = target.id in self.frame.exits[start:]
        self.out += (views.Block(*self.place(node.at), target.id, body),) if is_left else body

    # Exits

    def add_exit(self, node: ir.Node, how: Any, target: int | None = None) -> None:
        self.frame.exits.append(target)
        self.out.append(views.Exit(*self.place(node.at), how, target))

    def on_Return(self, node: ir.Return) -> None:
        # Returning a pending value counts as awaiting it, unless a `finally` or a context manager
        # would run in between.
        if node.value and not self.frame.guards and self.adopts(self.frame.function):
            self.awaited(node.value)
        else:
            self.run(node.value)
        self.add_exit(node, "return", self.frame.block)

    def adopts(self, function: ir.Function) -> bool:
        """Whether awaiting a call also awaits what it returns.

        For a Python coroutine it does not.
        """
        return not function.is_async or not function.takes_self

    def on_Raise(self, node: ir.Raise) -> None:
        self.run(node.value)
        self.add_exit(node, "raise")

    def on_Break(self, node: ir.Break | ir.Continue) -> None:
        how, kinds = (
            ("break", ("loop", "switch")) if isinstance(node, ir.Break) else ("continue", ("loop",))
        )
        for target in reversed(self.frame.targets):
            if target.label == node.label if node.label else target.kind in kinds:
                self.add_exit(node, how, target.id)
                break

    on_Continue = on_Break

    def _without_last(self, body: Body, how: str, target: int | None) -> Body:
        """Drops the exits at the end of a body that go where control would go anyway."""
        nodes = list(body)
        while nodes:
            if last := self._trimmed(nodes.pop(), how, target):
                return (*nodes, last)
        return ()

    def _trimmed(self, node: views.Node, how: str, target: int | None) -> views.Node | None:
        def trimmed(arms: tuple[views.Arm, ...]) -> list[views.Arm]:
            return [arm if arm.falls_through else replace(arm, body=trim(arm.body)) for arm in arms]

        def trim(body: Body) -> Body:
            return self._without_last(body, how, target)

        match node:
            case views.Exit() if (node.how, node.target) == (how, target):
                exits = self.frame.exits
                del exits[next(i for i in reversed(range(len(exits))) if exits[i] == target)]
                return None
            case views.Decision():
                arms = _up_to_last_useful(trimmed(node.arms))
                return replace(node, arms=arms) if arms else None
            case views.Try():
                body = node.body if node.otherwise else trim(node.body)
                handlers, otherwise = tuple(trimmed(node.handlers)), trim(node.otherwise)
                node = replace(node, body=body, handlers=handlers, otherwise=otherwise)
                return node if any(views.bodies_of(node)) else None
            case views.Section():
                return replace(node, body=trim(node.body))
            case views.Within():
                return replace(node, body=body) if (body := trim(node.body)) else None
        return node

    # Handlers

    def on_Try(self, node: ir.Try) -> None:
        self.frame.guards += 1
        body = self.body(*node.body)
        handlers = tuple(
            self.arm(arm, self.text(arm.test) if arm.test else None, self.body(*arm.body))
            for arm in node.handlers
        )
        otherwise, finalizer = self.body(*node.otherwise), self.body(*node.finalizer)
        self.frame.guards -= 1
        made = views.Try(*self.place(node.at), body, handlers, otherwise, finalizer)
        if any(views.bodies_of(made)):
            self.out.append(made)


def _up_to_last_useful(arms: list[views.Arm]) -> tuple[views.Arm, ...]:
    """Drops the empty arms at the end. An earlier one stays, since it decides if later ones run."""
    has_default = any(arm.condition is None and (arm.body or arm.falls_through) for arm in arms)
    kept = list(arms)
    while (
        kept and not (kept[-1].body or kept[-1].test) and not (has_default and kept[-1].condition)
    ):
        kept.pop()
    return tuple(kept) if any(arm.body or arm.test for arm in kept) else ()


@cache
def _parts(kind: type[ir.Node]) -> list[str]:
    """The fields that hold nodes, which the IR lists in the order of their evaluation."""
    annotations = kind.__annotations__
    return [name for name in annotations if any(x in annotations[name] for x in ("Node", "Entry"))]
