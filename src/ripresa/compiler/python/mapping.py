"""Maps Python's modules, statements and patterns to the IR."""

import ast

from ripresa.compiler import ir
from ripresa.compiler.mapper import named
from ripresa.compiler.plan import python_position
from ripresa.compiler.python.expressions import ExpressionMapper, symbol
from ripresa.compiler.python.imports import imported, package_of
from ripresa.compiler.text import Position


class PythonMapper(ExpressionMapper):
    def module(self) -> ir.Module:
        body = self.all(self.file.tree.body)
        self.resolve_names()
        names = self.top.variables
        package = package_of(self.file.path)
        run = names.get(self.entry_function or "run")
        return ir.Module(self.file, body, names, names, run, self.stars, package)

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
        return ir.Assign(at, self.map(node.target), self.map(node.value), symbol(node.op))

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

    on_AsyncFor = on_For
    on_AsyncWith = on_With
    on_TryStar = on_Try
    on_Nonlocal = on_Global
    on_ImportFrom = on_Import
