"""From Python's syntax tree to the IR."""

import ast
from collections.abc import Callable, Iterable
from typing import Any, Literal

from ripresa.compiler import ir
from ripresa.compiler.mapper import MAX_DEPTH, Mapper, Scope, attribute, named
from ripresa.compiler.plan import python_position
from ripresa.compiler.python.imports import imported, package_of
from ripresa.compiler.text import Position

Definition = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.BitOr: "|"}  # the others go by their class's name


class PythonMapper(Mapper[ast.Module]):
    """Each `on_X` maps the nodes of the class `ast.X`."""

    def module(self) -> ir.Module:
        body = self.all(self.file.tree.body)
        self.resolve_names()
        names = self.top.variables
        package = package_of(self.file.path)
        return ir.Module(self.file, body, names, names, names.get("run"), self.stars, package)

    def map(self, node: Any) -> ir.Node:
        at = python_position(node)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.too_deep(at)
        mapped = _HANDLERS.get(type(node).__name__, PythonMapper.inert)(self, node, at)
        self.depth -= 1
        return mapped

    def all(self, nodes: Iterable[ast.AST | None]) -> list[ir.Node]:
        return list(map(self.map, filter(None, nodes)))

    def maybe(self, node: ast.AST | None) -> ir.Node | None:
        return self.map(node) if node else None

    def inert(self, node: ast.AST, at: Position) -> ir.Node:
        """`pass`, a type alias, or a pattern that only compares."""
        return ir.Const(at, None)

    def bind(self, at: Position, name: str, scope: Scope | None = None) -> ir.Name:
        scope = scope or self.scope
        if name not in scope.elsewhere:
            scope.declare(name)
        return self.name(at, name)

    # Expressions

    def on_Constant(self, node: ast.Constant, at: Position) -> ir.Node:
        return ir.Const(at, node.value)

    def on_Name(self, node: ast.Name, at: Position) -> ir.Node:
        return self.name(at, node.id) if type(node.ctx) is ast.Load else self.bind(at, node.id)

    def on_Attribute(self, node: ast.Attribute, at: Position) -> ir.Node:
        return attribute(at, self.map(node.value), node.attr)

    def on_Subscript(self, node: ast.Subscript, at: Position) -> ir.Node:
        owner, key = self.map(node.value), self.map(node.slice)
        if isinstance(node.slice, ast.Slice) and type(node.ctx) is ast.Load:
            return ir.Slice(at, owner, [key])
        return ir.Member(at, owner, key, item=True)

    def on_Slice(self, node: ast.Slice, at: Position) -> ir.Node:
        return ir.Inspect(at, self.all((node.lower, node.upper, node.step)))

    def on_Call(self, node: ast.Call, at: Position) -> ir.Node:
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            return ir.Super(at)
        call = ir.Call(at, self.map(node.func), self.all(node.args))
        for keyword in node.keywords:
            where = python_position(keyword)
            key = ir.Const(where, keyword.arg) if keyword.arg else None
            call.keywords.append(ir.Entry(where, key, self.map(keyword.value)))
        return call

    def on_Starred(self, node: ast.Starred, at: Position) -> ir.Node:
        return ir.Spread(at, self.map(node.value))

    def on_List(self, node: ast.List | ast.Tuple | ast.Set, at: Position) -> ir.Node:
        return ir.Items(at, self.all(node.elts), isinstance(node, ast.Tuple))

    def on_Dict(self, node: ast.Dict, at: Position) -> ir.Node:
        return ir.Record(at, "dict", list(map(self.entry, node.keys, node.values)))

    def entry(self, key: ast.expr | None, value: ast.expr | ast.pattern) -> ir.Entry:
        return ir.Entry(python_position(key or value), self.maybe(key), self.map(value))

    def on_JoinedStr(self, node: ast.JoinedStr, at: Position) -> ir.Node:
        return ir.Template(at, self.all(node.values))

    def on_FormattedValue(self, node: ast.FormattedValue, at: Position) -> ir.Node:
        if node.format_spec or node.conversion not in (-1, ord("s")):
            return ir.Inspect(at, self.all((node.value, node.format_spec)))
        return self.map(node.value)

    def on_BinOp(self, node: ast.BinOp, at: Position) -> ir.Node:
        left, rights = node.left, [node.right]
        while isinstance(left, ast.BinOp) and type(left.op) is type(node.op):
            rights.append(left.right)
            left = left.left
        return ir.Operator(at, _symbol(node.op), self.all((left, *reversed(rights))))

    def on_UnaryOp(self, node: ast.UnaryOp, at: Position) -> ir.Node:
        return ir.Inspect(at, [self.map(node.operand)])

    def on_Compare(self, node: ast.Compare, at: Position) -> ir.Node:
        return ir.Inspect(at, self.all((node.left, *node.comparators)))

    def on_BoolOp(self, node: ast.BoolOp, at: Position) -> ir.Node:
        return ir.ShortCircuit(
            at, "and" if type(node.op) is ast.And else "or", self.all(node.values)
        )

    def on_IfExp(self, node: ast.IfExp, at: Position) -> ir.Node:
        return ir.Conditional(at, *self.all((node.test, node.body, node.orelse)))

    def on_NamedExpr(self, node: ast.NamedExpr, at: Position) -> ir.Node:
        target = self.bind(python_position(node.target), node.target.id, self.scope.function)
        return ir.Assign(at, target, self.map(node.value))

    def on_Await(self, node: ast.Await, at: Position) -> ir.Node:
        return ir.Await(at, self.map(node.value))

    def on_Yield(self, node: ast.Yield | ast.YieldFrom, at: Position) -> ir.Node:
        self.scope.function.yields = True
        return ir.Yield(at, self.maybe(node.value), isinstance(node, ast.YieldFrom))

    def on_ListComp(self, node: Comprehension, at: Position) -> ir.Node:
        outer_depth, outermost = self.depth, self.map(node.generators[0].iter)
        loops: list[ir.Loop] = []
        body: list[ir.Node] = []
        with self.inside("block"):
            for clause in node.generators:
                self.depth += 2
                source = self.map(clause.iter) if loops else outermost
                target = self.map(clause.target)
                loops.append(ir.Loop(at, [], source, target, is_async=bool(clause.is_async)))
                body.append(loops[-1])
                body = loops[-1].body
                if tests := self.all(clause.ifs):
                    span = tests[0].at[:2] + tests[-1].at[2:]
                    test = ir.ShortCircuit(span, "and", tests) if tests[1:] else tests[0]
                    arm = ir.Arm(span, test, [])
                    body.append(ir.If(span, [arm]))
                    body = arm.body
            kind: Literal["list", "dict", "generator"] = "dict"
            if isinstance(node, ast.DictComp):
                body.append(ir.Collect(at, self.map(node.key), self.map(node.value)))
            else:
                kind = "generator" if isinstance(node, ast.GeneratorExp) else "list"
                body.append(ir.Collect(at, None, self.map(node.elt)))
        self.depth = outer_depth
        return ir.Comprehension(at, kind, loops[0])

    # Definitions

    def on_Lambda(self, node: ast.Lambda | Definition, at: Position) -> ir.Function:
        given = node.args
        ordered = [*given.posonlyargs, *given.args]
        defaults = dict(zip(reversed(ordered), self.all(given.defaults)[::-1], strict=False))
        for keyword, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
            if default:
                defaults[keyword] = self.map(default)
        groups: list[tuple[list[Any], Any, bool]] = [
            (given.posonlyargs, "positional", False),
            (given.args, "positional", True),
            ([given.vararg], "rest", False),
            (given.kwonlyargs, "keyword", True),
            ([given.kwarg], "keywords", False),
        ]
        function = ir.Function(at, "", [], [], isinstance(node, ast.AsyncFunctionDef))
        with self.inside("function") as scope:
            for group, kind, by_name in groups:
                for arg in filter(None, group):
                    target = self.bind(python_position(arg), arg.arg)
                    name = arg.arg if by_name else None
                    parameter = ir.Parameter(target.at, target, kind, name, defaults.get(arg))
                    function.parameters.append(parameter)
            if isinstance(node, ast.Lambda):
                function.body = [ir.Return(at, self.map(node.body))]
            else:
                function.name, function.body = node.name, self.all(node.body)
        function.is_generator, function.takes_self = scope.yields, True
        return function

    def on_FunctionDef(self, node: Definition, at: Position) -> ir.Node:
        return self.define(node, at, self.on_Lambda(node, at))

    def on_ClassDef(self, node: ast.ClassDef, at: Position) -> ir.Node:
        bases = self.all(node.bases)
        with self.inside("class") as scope:
            body = self.all(node.body)
            members = [ir.Entry(at, ir.Const(at, n), self.name(at, n)) for n in scope.variables]
        fields = [
            line.target.id
            for line in node.body
            if isinstance(line, ast.AnnAssign)
            and isinstance(line.target, ast.Name)
            and "ClassVar" not in self.file.excerpt(python_position(line.annotation))
        ]
        return self.define(node, at, ir.Class(at, node.name, bases, body, members, fields))

    def define(self, node: Definition | ast.ClassDef, at: Position, value: ir.Node) -> ir.Node:
        if self.depth + len(node.decorator_list) > MAX_DEPTH:
            raise self.too_deep(at)
        for decorator in reversed(node.decorator_list):
            value = ir.Call(at, self.map(decorator), [value])
        return ir.Assign(at, self.bind(at, node.name), value)

    # Statements

    def on_Expr(self, node: ast.Expr, at: Position) -> ir.Node:
        return self.map(node.value)

    def on_Assign(self, node: ast.Assign, at: Position) -> ir.Node:
        targets = self.all(node.targets)
        target = ir.Patterns(at, targets) if targets[1:] else targets[0]
        return ir.Assign(at, target, named(self.map(node.value), target))

    def on_AnnAssign(self, node: ast.AnnAssign, at: Position) -> ir.Node:
        if not node.value:
            return self.inert(node, at)
        target = self.map(node.target)
        return ir.Assign(at, target, named(self.map(node.value), target))

    def on_AugAssign(self, node: ast.AugAssign, at: Position) -> ir.Node:
        return ir.Assign(at, self.map(node.target), self.map(node.value), _symbol(node.op))

    def on_Delete(self, node: ast.Delete, at: Position) -> ir.Node:
        return ir.Block(at, [ir.Delete(at, target) for target in self.all(node.targets)])

    def on_Global(self, node: ast.Global | ast.Nonlocal, at: Position) -> ir.Node:
        if self.scope.parent:
            is_global = isinstance(node, ast.Global)
            for name in node.names:
                self.scope.elsewhere[name] = self.top if is_global else self.scope.parent
                if is_global:
                    self.top.declare(name)
        return self.inert(node, at)

    def on_Import(self, node: ast.Import | ast.ImportFrom, at: Position) -> ir.Node:
        block = ir.Block(at, [])
        for alias in node.names:
            name, value = imported(self, node, alias)
            if name == "*" and isinstance(value, ir.Import):
                self.stars.append(value)
            else:
                block.body.append(ir.Assign(at, self.bind(at, name), value))
        return block

    def on_If(self, node: ast.If, at: Position) -> ir.Node:
        arms = []
        rest: list[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(link := rest[0], ast.If):
            arms.append(ir.Arm(python_position(link), self.map(link.test), self.all(link.body)))
            rest = link.orelse
        if rest:
            arms.append(ir.Arm(python_position(rest[0]), None, self.all(rest)))
        return ir.If(at, arms)

    def on_While(self, node: ast.While, at: Position) -> ir.Node:
        test = self.map(node.test)
        return ir.Loop(at, self.all(node.body), test=test, otherwise=self.all(node.orelse))

    def on_For(self, node: ast.For | ast.AsyncFor, at: Position) -> ir.Node:
        loop = ir.Loop(at, self.all(node.body), self.map(node.iter), self.map(node.target))
        loop.is_async, loop.otherwise = isinstance(node, ast.AsyncFor), self.all(node.orelse)
        return loop

    def on_With(self, node: ast.With | ast.AsyncWith, at: Position) -> ir.Node:
        self.depth += len(node.items)
        body = self.all(node.body)
        self.depth -= len(node.items)
        for item in reversed(node.items):
            manager, target = self.map(item.context_expr), self.maybe(item.optional_vars)
            body = [ir.With(at, manager, target, body, isinstance(node, ast.AsyncWith))]
        return body[0]

    def on_Try(self, node: ast.Try | ast.TryStar, at: Position) -> ir.Node:
        body, handlers = self.all(node.body), []
        for handler in node.handlers:
            where = python_position(handler)
            error = self.bind(where, handler.name) if handler.name else None
            handlers.append(ir.Arm(where, self.maybe(handler.type), self.all(handler.body), error))
        return ir.Try(at, body, handlers, self.all(node.orelse), self.all(node.finalbody))

    def on_Return(self, node: ast.Return, at: Position) -> ir.Node:
        return ir.Return(at, self.maybe(node.value))

    def on_Raise(self, node: ast.Raise, at: Position) -> ir.Node:
        error = self.maybe(node.exc)
        return ir.Raise(
            at, ir.Items(at, [error, self.map(node.cause)]) if error and node.cause else error
        )

    def on_Assert(self, node: ast.Assert, at: Position) -> ir.Node:
        holds = ir.Arm(at, self.map(node.test), [])
        return ir.If(at, [holds, ir.Arm(at, None, [ir.Raise(at, self.maybe(node.msg))])])

    def on_Break(self, node: ast.Break, at: Position) -> ir.Node:
        return ir.Break(at)

    def on_Continue(self, node: ast.Continue, at: Position) -> ir.Node:
        return ir.Continue(at)

    # Structural matching

    def on_Match(self, node: ast.Match, at: Position) -> ir.Node:
        switch = ir.Switch(at, self.map(node.subject), [], falls_through=False)
        for case in node.cases:
            pattern = self.map(case.pattern)
            switch.arms.append(
                ir.Arm(pattern.at, self.maybe(case.guard), self.all(case.body), pattern)
            )
        return switch

    def capture(self, at: Position, name: str | None) -> ir.Node:
        return self.bind(at, name) if name else ir.Const(at, None)

    def on_MatchAs(self, node: ast.MatchAs, at: Position) -> ir.Node:
        return ir.Patterns(at, [*self.all([node.pattern]), self.capture(at, node.name)])

    def on_MatchOr(self, node: ast.MatchOr, at: Position) -> ir.Node:
        return ir.Patterns(at, self.all(node.patterns))

    def on_MatchSequence(self, node: ast.MatchSequence, at: Position) -> ir.Node:
        return ir.Items(at, self.all(node.patterns))

    def on_MatchStar(self, node: ast.MatchStar, at: Position) -> ir.Node:
        return ir.Spread(at, self.capture(at, node.name))

    def on_MatchMapping(self, node: ast.MatchMapping, at: Position) -> ir.Node:
        rest = ir.Entry(at, None, self.capture(at, node.rest))
        return ir.Record(at, "dict", [*map(self.entry, node.keys, node.patterns), rest])

    def on_MatchClass(self, node: ast.MatchClass, at: Position) -> ir.Node:
        keywords = zip(node.kwd_attrs, self.all(node.kwd_patterns), strict=True)
        entries = [ir.Entry(at, ir.Const(at, name), pattern) for name, pattern in keywords]
        # A positional pattern takes some attribute or, as in `str(text)`, the value itself.
        positional = self.all(node.patterns)
        entries += [ir.Entry(at, ir.Inspect(at, []), pattern) for pattern in positional]
        return ir.Record(at, "object", entries)

    on_Tuple = on_Set = on_List
    on_SetComp = on_DictComp = on_GeneratorExp = on_ListComp
    on_YieldFrom = on_Yield
    on_AsyncFunctionDef = on_FunctionDef
    on_AsyncFor = on_For
    on_AsyncWith = on_With
    on_TryStar = on_Try
    on_Nonlocal = on_Global
    on_ImportFrom = on_Import


def _symbol(operator: ast.operator) -> str:
    return _SYMBOLS.get(type(operator), type(operator).__name__)


_HANDLERS: dict[str, Callable[[PythonMapper, Any, Position], ir.Node]] = {
    name.removeprefix("on_"): handler
    for name, handler in vars(PythonMapper).items()
    if name.startswith("on_")
}
