"""Finds an `await` that is missing, and one that is not needed.

A call is *pending* if it gives something to await. Its value is followed outwards, and through
variables. It is reported only if the value is dropped, or used as if it were the result. A value
that is stored, returned or passed on may yet be awaited.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from types import CoroutineType

from ripresa.compiler import ir
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.flow.heap import key_of
from ripresa.compiler.text import SourceFile
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.operations import OPERATIONS


class Fate(Enum):
    """What becomes of the value of a pending call."""

    KEPT = auto()  # it may be awaited
    DROPPED = auto()
    # A test is wrong unless the value is also awaited, as in `if (cached) await cached`.
    TESTED = auto()
    USED = auto()


_LIBRARY = {
    "asyncio": ("sleep", "gather", "wait", "wait_for"),
    "Promise": ("all", "allSettled", "any", "race"),
}
# Reading one of these members is a proper use of a promise, a coroutine or a future.
_PROMISE_MEMBERS = ("then", "catch", "finally", "constructor")
_PYTHON_MEMBERS = {*dir(CoroutineType), "add_done_callback", "remove_done_callback", "get_loop"}
_PYTHON_MEMBERS |= {"cancel", "cancelled", "done", "exception", "result"}
# These array methods do not wait for an async callback.
_IMPATIENT = ("forEach", "filter", "find", "findIndex", "findLast", "some", "every")
_STATEMENTS = ("body", "otherwise", "finalizer", "update")
_DEEPEST_HELPER = 30

_GO_ASYNC = "make it a plain `def` without `await`, or write `async def run(ctx)` and await it"


class Awaits:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._callees = tree.analysis.callees
        self._runs = [w.node for w in tree.analysis.run or () if isinstance(w.node, ir.Function)]
        self._is_async = bool(self._runs) and all(run.is_async for run in self._runs)
        self._promising: dict[ir.Function, bool] = {}
        self._variable_fate = cache(self._fate_of_variable)
        self._effectful = self._functions_with_operations()

    def problems(self) -> Iterator[Diagnostic]:
        # In JavaScript's blocking style, the language's own rules refuse all that is async.
        if self._is_async or self._tree.is_python:
            for call, file in self._tree.calls.items():
                if self._is_pending(call):
                    yield from self._check_pending(file, call)
                elif call in self._tree.operations:
                    yield from self._check_immediate(file, call)
                elif not self._tree.is_python:
                    yield from self._check_callback(file, call)

    def _check_pending(self, file: SourceFile, call: ir.CallExpr) -> Iterator[Diagnostic]:
        name = f"{file.as_written(call.callee.at).splitlines()[0]:.60}"
        holder, field = self._tree.slots[call]
        if isinstance(holder, ir.With) and field == "manager":
            if not holder.is_async and call in self._tree.operations:
                message = f"{name} waits, which a plain `with` cannot do in the async style"
                yield file.diagnostic(call.at, "missing-await", message, "write `async with`")
            return
        fate = self._fate(call)
        if fate is Fate.KEPT:
            return
        if not self._is_in_async_style(call):
            message = f"{name} is async, so calling it from a blocking `run` does nothing"
            yield file.diagnostic(call.at, "async-in-blocking", message, _GO_ASYNC)
            return
        awaited = f"await {name}(...)"
        fix = f"write `({awaited})`" if field == "obj" else f"write `{awaited}`"
        if not ((function := self._tree.function_of(call)) and function.is_async):
            fix += ", in an async function"
        if fate is not Fate.DROPPED:
            effect = "what is used is not its result"
        elif self._tree.is_python:
            effect = "the program goes on without it"
        else:
            effect, fix = "the program goes on without it", f"{fix}, or `void` if that is meant"
        message = f"{name} is not awaited, so {effect}"
        yield file.diagnostic(call.at, "missing-await", message, fix)

    def _check_immediate(self, file: SourceFile, call: ir.CallExpr) -> Iterator[Diagnostic]:
        """Checks an operation that gives nothing to await. Only Python minds if it is awaited."""
        use = self._tree.operations[call]
        if self._tree.is_python and isinstance(self._tree.slots[call].holder, ir.Await):
            message = f"ctx.{use.op} answers at once, so there is nothing to await"
            yield file.diagnostic(call.at, "needless-await", message, "remove the `await`")
        elif (
            not self._is_async
            and use.branches
            and all(branch.is_async and not branch.is_generator for branch in use.branches)
            and self._tree.function_of(call) in self._runs
        ):
            message = f"ctx.{use.op} cannot run an async function from a blocking `run`"
            yield file.diagnostic(call.at, "async-in-blocking", message, _GO_ASYNC)

    def _check_callback(self, file: SourceFile, call: ir.CallExpr) -> Iterator[Diagnostic]:
        method, callees = _name_of(call.callee), self._callees.get(call, [])
        if not (isinstance(call.callee, ir.Member) and call.arguments and callees):
            return
        callback = call.arguments[0]
        if not all(self._is(callback, each) and self._promises(each) for each in callees):
            return
        if method in _IMPATIENT:
            fix = "use a for...of loop, or `await ctx.map(items, fn)`"
        elif method == "map" and self._fate(call, boxed=True) is not Fate.KEPT:
            fix = "write `await Promise.all(items.map(fn))`, or `await ctx.map(items, fn)`"
        else:
            return
        message = f"{method} does not wait for an async function"
        yield file.diagnostic(callback.at, "missing-await", message, fix)

    # Which calls are pending

    def _is_in_async_style(self, node: ir.Node) -> bool:
        """A plain Python `run` goes on in the async style if it returns a coroutine."""
        function = self._tree.function_of(node)
        return self._is_async or bool(function and function.is_async)

    def _is_pending(self, node: ir.Node | None, depth: int = 0) -> bool:
        if not isinstance(node, ir.CallExpr) or node.new:
            return False
        if use := self._tree.operations.get(node):
            return OPERATIONS[use.op].mode in ("step", "scopes") and self._is_in_async_style(node)
        if self._is_library_wait(node.callee):
            return self._is_in_async_style(node)
        callees = self._callees.get(node, [])
        return bool(callees) and all(
            self._is(node.callee, each) and self._promises(each, depth) for each in callees
        )

    def _is_library_wait(self, callee: ir.Node) -> bool:
        match callee:
            case ir.Member(obj=ir.Name() as obj) if obj.name in _LIBRARY:
                is_library = not obj.variable or isinstance(self._tree.only_value(obj), ir.Import)
                return is_library and key_of(callee.key) in _LIBRARY[obj.name]
        return False

    @staticmethod
    def _is(node: ir.Node, function: ir.Function) -> bool:
        """Whether the node is this function or its name.

        The callees of a call also include the callbacks that it hands to the library, and this
        tells the two apart.
        """
        return node is function or (bool(function.name) and _name_of(node) == function.name)

    def _promises(self, function: ir.Function, depth: int = 0) -> bool:
        """Whether a call of the function surely gives something that must be awaited."""
        if function not in self._promising:
            self._promising[function] = False  # A recursive call finds this answer, and stops.
            if function.is_generator or depth > _DEEPEST_HELPER:
                return False
            returns = self._tree.returns[function]
            self._promising[function] = (
                function in self._effectful
                if function.is_async
                else bool(returns) and all(self._is_pending(r.value, depth + 1) for r in returns)
            )
        return self._promising[function]

    def _functions_with_operations(self) -> set[ir.Function | None]:
        function_of = cache(self._tree.function_of)
        callers: dict[ir.Function | None, list[ir.Node]] = {}
        for node, functions in self._callees.items():
            for function in functions:
                callers.setdefault(function, []).append(node)
        found: set[ir.Function | None] = set()
        pending = [use.where.node for use in self._tree.analysis.uses]
        while pending:
            node = pending.pop()
            if node in self._tree.slots and (around := function_of(node)) not in found:
                found.add(around)
                pending += callers.get(around, [])
        return found

    # What becomes of their values

    def _fate(self, node: ir.Node, boxed: bool = False, follow: bool = True) -> Fate:
        """Follows a value outwards. If it is `boxed`, it is a container of pending values."""
        holder, field = self._tree.slots[node]
        match holder:
            case ir.Block() if holder.body[-1] is node:
                return self._fate(holder, boxed, follow)
            case ir.Conditional() if field != "test":
                return self._fate(holder, boxed, follow)
            case ir.ShortCircuit():
                is_last = holder.operands[-1] is node
                return self._fate(holder, boxed, follow) if is_last else Fate.KEPT
            case ir.Collect() if field == "value":
                around = (each for each, _ in self._tree.around(holder))
                made = next(each for each in around if isinstance(each, ir.Comprehension))
                return self._fate(made, True, follow)
            case ir.Items() | ir.Record() | ir.Entry():
                return self._fate(holder, True, follow)
            case ir.Assign(target=ir.Name(variable=ir.Variable() as variable), symbol=""):
                if follow and self._fate(holder, follow=False) is Fate.DROPPED:
                    return self._variable_fate(variable, boxed)
                return Fate.KEPT
            case ir.Return():
                # JavaScript awaits what an async function returns, and Python does not.
                function = self._tree.function_of(holder)
                is_result = self._is_async and function in self._runs
                return Fate.USED if is_result and (boxed or self._tree.is_python) else Fate.KEPT
            case ir.CallExpr() if field != "callee" and (use := self._tree.operations.get(holder)):
                is_sent = OPERATIONS[use.op].mode != "scopes" and use.op != "lock"
                return Fate.USED if is_sent else Fate.KEPT
            case ir.Await():
                return Fate.USED if boxed else Fate.KEPT
        if field in _STATEMENTS:
            return Fate.DROPPED
        return Fate.KEPT if boxed else self._fate_as_operand(holder, field)

    def _fate_as_operand(self, holder: ir.Node | None, field: str) -> Fate:
        match holder:
            case ir.Member() if field == "obj" and self._tree.slots[holder].field != "target":
                name = key_of(holder.key)
                if self._tree.is_python and holder.item:
                    return Fate.USED
                own = _PYTHON_MEMBERS if self._tree.is_python else _PROMISE_MEMBERS
                return Fate.KEPT if name is None or name in own else Fate.USED
            case ir.Assign(target=ir.Items() | ir.Record()) | ir.Assign(symbol="+" | "-"):
                return Fate.USED
            case ir.Operator(symbol="+") | ir.Template() | ir.Slice() | ir.Spread():
                return Fate.USED
            case ir.Operator() if self._tree.is_python:
                return Fate.USED
            case ir.Inspect():
                # `void` drops it on purpose, and `typeof` and `instanceof` ask what it is.
                text = self._tree.file_of(holder).excerpt(holder.at)
                asks = text.startswith(("void", "typeof")) or " instanceof " in text
                return Fate.KEPT if asks else Fate.TESTED
        if field in ("test", "subject"):
            return Fate.TESTED
        return Fate.USED if field == "source" else Fate.KEPT

    def _fate_of_variable(self, variable: ir.Variable, boxed: bool) -> Fate:
        tree = self._tree
        if variable in tree.shared:
            return Fate.KEPT
        reads = tree.reads[variable]
        fates = {self._fate(read, boxed, follow=False) for read in reads}
        if Fate.KEPT not in fates:
            return Fate.USED if fates - {Fate.DROPPED} else Fate.DROPPED
        # The variable may hold its result later, or the program may have given it members.
        holders = (tree.slots[read].holder or read for read in reads)
        is_changed = any(tree.slots[holder].field == "target" for holder in holders)
        is_plain = len(tree.writes[variable]) == 1 and not (boxed or is_changed)
        return Fate.USED if is_plain and Fate.USED in fates else Fate.KEPT


def _name_of(node: ir.Node) -> str | None:
    if isinstance(node, ir.Member):
        return key_of(node.key)
    return node.name if isinstance(node, ir.Name) else None
