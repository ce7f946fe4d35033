"""Maps Python's expressions, functions and classes to the IR."""

import ast
from collections.abc import Iterable
from typing import Any, Literal

from ripresa.compiler import ir
from ripresa.compiler.mapper import MAX_DEPTH, Mapper, Scope, attribute
from ripresa.compiler.plan import python_position
from ripresa.compiler.python.declarations import declare, declared_by
from ripresa.compiler.text import Position

Definition = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.BitOr: "|"}  # the others go by their class's name


class ExpressionMapper(Mapper[ast.Module]):
    """Each `on_X` maps the nodes of the class `ast.X`."""

    def map(self, node: Any) -> ir.Node:
        at = python_position(node)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.too_deep(at)
        mapped: ir.Node = getattr(self, f"on_{type(node).__name__}", self.inert)(node, at)
        self.depth -= 1
        return mapped

    def all(self, nodes: Iterable[ast.AST | None]) -> list[ir.Node]:
        return list(map(self.map, filter(None, nodes)))

    def maybe(self, node: ast.AST | None) -> ir.Node | None:
        return self.map(node) if node else None

    def inert(self, node: ast.AST, at: Position) -> ir.Node:
        """Maps a node that has no effect: `pass`, a type alias, or a pattern that only compares."""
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
        obj, key = self.map(node.value), self.map(node.slice)
        if isinstance(node.slice, ast.Slice) and type(node.ctx) is ast.Load:
            return ir.Slice(at, obj, [key])
        return ir.Member(at, obj, key, item=True)

    def on_Slice(self, node: ast.Slice, at: Position) -> ir.Node:
        return ir.Inspect(at, self.all((node.lower, node.upper, node.step)))

    def on_Call(self, node: ast.Call, at: Position) -> ir.Node:
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            return ir.Super(at)
        return ir.CallExpr(at, self.map(node.func), self.all(node.args), self.keywords(node))

    def keywords(self, node: ast.Call | ast.ClassDef) -> list[ir.Entry]:
        entries = []
        for keyword in node.keywords:
            where = python_position(keyword)
            key = ir.Const(where, keyword.arg) if keyword.arg else None
            entries.append(ir.Entry(where, key, self.map(keyword.value)))
        return entries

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
        return ir.Operator(at, symbol(node.op), self.all((left, *reversed(rights))))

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
                    parameter.is_annotated = arg.annotation is not None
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
        bases, keywords = self.all(node.bases), self.keywords(node)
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
        made = ir.Class(at, node.name, bases, body, members, fields, keywords=keywords)
        return self.define(node, at, made)

    def define(self, node: Definition | ast.ClassDef, at: Position, value: ir.Node) -> ir.Node:
        if self.depth + len(node.decorator_list) > MAX_DEPTH:
            raise self.too_deep(at)
        for decorator in reversed(node.decorator_list):
            if (marked := declared_by(decorator)) is None:
                value = ir.CallExpr(at, self.map(decorator), [value])
            else:
                value = declare(*marked, node, value)
        return ir.Assign(at, self.bind(at, node.name), value)

    on_Tuple = on_Set = on_List
    on_SetComp = on_DictComp = on_GeneratorExp = on_ListComp
    on_YieldFrom = on_Yield
    on_AsyncFunctionDef = on_FunctionDef


def symbol(operator: ast.operator) -> str:
    return _SYMBOLS.get(type(operator), type(operator).__name__)
