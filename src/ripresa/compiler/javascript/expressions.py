"""Maps JavaScript's expressions, patterns, functions and classes to the IR."""

from collections.abc import Callable, Iterable
from typing import Literal, cast

from tree_sitter import Node, Tree

from ripresa.compiler import ir
from ripresa.compiler.javascript.syntax import unescape
from ripresa.compiler.mapper import MAX_DEPTH, Mapper, Scope, attribute, named
from ripresa.compiler.plan import FilePlan
from ripresa.compiler.text import Position
from ripresa.protocol.artifact import Source

_SHORT_CIRCUITS: dict[str, Literal["and", "or", "??"]] = {"&&": "and", "||": "or", "??": "??"}
_CHAINS = ("member_expression", "subscript_expression", "call_expression")


def children(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra]


def field(node: Node, name: str) -> Node:
    """A child that the grammar requires."""
    return cast(Node, node.child_by_field_name(name))


def has_token(node: Node, token: str) -> bool:
    return any(child.type == token for child in node.children)


class ExpressionMapper(Mapper[Tree]):
    """Each `on_x` maps the nodes whose type in the grammar is `x`."""

    def __init__(self, file: FilePlan[Tree], bundle: Callable[[str], bool], source: Source) -> None:
        super().__init__(file, bundle, source)
        self._awaited: set[Node] = set()

    def map(self, node: Node) -> ir.Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.too_deep(node.byte_range)
        mapped: ir.Node = getattr(self, f"on_{node.type}", self.other)(node, node.byte_range)
        self.depth -= 1
        return ir.Await(mapped.at, mapped) if self._awaited and node in self._awaited else mapped

    def _is_misread_await(self, operator: ir.Node, node: Node) -> bool:
        """The grammar takes the `await` of `await (a).b` and `await [a].b` for a variable."""
        if not (isinstance(operator, ir.Name) and operator.name == "await"):
            return False
        while (outer := node.parent) and outer.type in _CHAINS and outer.children[0] == node:
            node = outer
        self._awaited.add(node)
        return True

    def all(self, nodes: Iterable[Node]) -> list[ir.Node]:
        return list(map(self.map, nodes))

    def part(self, node: Node, name: str) -> ir.Node | None:
        child = node.child_by_field_name(name)
        return self.map(child) if child and child.type != "empty_statement" else None

    def operand(self, node: Node) -> ir.Node | None:
        return next(map(self.map, children(node)), None)

    def text(self, node: Node) -> str:
        return self.file.data[node.start_byte : node.end_byte].decode()

    def word(self, node: Node) -> str:
        """The text of a name, without the quotes that some places allow."""
        return unescape(self.text(node)[1:-1]) if node.type == "string" else self.text(node)

    def other(self, node: Node, at: Position) -> ir.Node:
        return ir.Operator(at, node.type, self.all(children(node)))

    def statements(self, node: Node) -> list[ir.Node]:
        if node.type != "statement_block":
            return [self.map(node)]
        with self.inside("block"):
            return self.all(children(node))

    # Literals and names

    def on_string(self, node: Node, at: Position) -> ir.Node:
        return ir.Const(at, self.word(node))

    def on_number(self, node: Node, at: Position) -> ir.Node:
        text = self.text(node)
        exact = text.isdecimal() and len(text) < 16
        return ir.Const(at, int(text)) if exact else ir.Inspect(at, [])

    def on_true(self, node: Node, at: Position) -> ir.Node:
        return ir.Const(at, node.type == "true")

    def on_null(self, node: Node, at: Position) -> ir.Node:
        return ir.Const(at, None)

    def on_template_string(self, node: Node, at: Position) -> ir.Node:
        parts: list[ir.Node] = []
        start = at[0] + 1
        for child in node.named_children:
            if child.type == "template_substitution":
                parts += [self.fragment((start, child.start_byte)), *self.all(children(child))]
                start = child.end_byte
        last = self.fragment((start, at[1] - 1))
        return ir.Template(at, [*parts, last]) if parts else ir.Const(at, last.value)

    def fragment(self, at: Position) -> ir.Const:
        return ir.Const(at, unescape(self.file.excerpt(at)))

    def on_identifier(self, node: Node, at: Position) -> ir.Node:
        return self.name(at, self.text(node))

    def on_super(self, node: Node, at: Position) -> ir.Node:
        return ir.Super(at)

    def on_array(self, node: Node, at: Position) -> ir.Node:
        items: list[ir.Node] = []
        commas = 0
        for child in node.children:
            if child.type == ",":
                commas += 1
                if len(items) < commas:
                    items.append(ir.Const(child.byte_range, None))  # a hole
            elif child.is_named and not child.is_extra:
                items.append(self.map(child))
        return ir.Items(at, items)

    def on_object(self, node: Node, at: Position) -> ir.Node:
        return ir.Record(at, "object", list(map(self.entry, children(node))))

    def entry(self, node: Node) -> ir.Entry:
        at = node.byte_range
        if node.type in ("pair", "pair_pattern"):
            return ir.Entry(at, self.key(field(node, "key")), self.map(field(node, "value")))
        if node.type == "method_definition":
            key, method = self.key(field(node, "name")), self.function(node, at)
            accessor = has_token(node, "get") or has_token(node, "set")
            return ir.Entry(at, key, ir.Accessor(at, method) if accessor else method)
        if node.type in ("spread_element", "rest_pattern"):
            return ir.Entry(at, None, self.map(children(node)[0]))
        return ir.Entry(at, self.key(node.child_by_field_name("left") or node), self.map(node))

    def key(self, node: Node) -> ir.Node:
        if node.type in ("computed_property_name", "number"):
            return self.map(node)
        return ir.Const(node.byte_range, self.word(node))

    def on_spread_element(self, node: Node, at: Position) -> ir.Node:
        return ir.Spread(at, self.map(children(node)[0]))

    def on_assignment_pattern(self, node: Node, at: Position) -> ir.Node:
        return ir.Default(at, self.map(field(node, "left")), self.map(field(node, "right")))

    def declare(self, pattern: ir.Node, scope: Scope) -> list[ir.Variable]:
        match pattern:
            case ir.Name():
                return [scope.declare(pattern.name)]
            case ir.Default(target=inner) | ir.Spread(value=inner) | ir.Entry(value=inner):
                return self.declare(inner, scope)
            case ir.Items(items=parts) | ir.Record(entries=parts):
                return [variable for part in parts for variable in self.declare(part, scope)]
        return []

    # Operators

    def on_parenthesized_expression(self, node: Node, at: Position) -> ir.Node:
        return self.map(children(node)[0])

    def on_sequence_expression(self, node: Node, at: Position) -> ir.Node:
        return ir.Block(at, self.all(children(node)))

    def on_member_expression(self, node: Node, at: Position) -> ir.Node:
        obj, key = self.map(field(node, "object")), self.key(field(node, "property"))
        return ir.Member(at, obj, key, optional=_is_optional(node))

    def on_subscript_expression(self, node: Node, at: Position) -> ir.Node:
        obj, key = self.map(field(node, "object")), self.map(field(node, "index"))
        if self._is_misread_await(obj, node):
            return ir.Items(at, key.body if isinstance(key, ir.Block) else [key])
        return ir.Member(at, obj, key, item=True, optional=_is_optional(node))

    def on_call_expression(self, node: Node, at: Position) -> ir.Node:
        callee, given = self.map(field(node, "function")), field(node, "arguments")
        if isinstance(callee, ir.Super):
            callee = attribute(at, callee, ir.CONSTRUCTOR)
        if self._is_misread_await(callee, node):
            return ir.Block(at, self.all(children(given)))
        if given.type == "arguments":
            return ir.CallExpr(at, callee, self.all(children(given)), optional=_is_optional(node))
        template = self.map(given)  # A tag function is called with the texts, and then each value.
        values = template.parts[1::2] if isinstance(template, ir.Template) else []
        return ir.CallExpr(at, callee, [ir.Inspect(at, []), *values])

    def on_new_expression(self, node: Node, at: Position) -> ir.Node:
        callee, given = self.map(field(node, "constructor")), node.child_by_field_name("arguments")
        return ir.CallExpr(at, callee, self.all(children(given)) if given else [], new=True)

    def on_binary_expression(self, node: Node, at: Position) -> ir.Node:
        symbol, rights = field(node, "operator").type, []
        while node.type == "binary_expression" and field(node, "operator").type == symbol:
            rights.append(field(node, "right"))
            node = field(node, "left")
        operands = self.all((node, *reversed(rights)))
        if symbol in _SHORT_CIRCUITS:
            return ir.ShortCircuit(at, _SHORT_CIRCUITS[symbol], operands)
        return ir.Operator(at, "+", operands) if symbol == "+" else ir.Inspect(at, operands)

    def on_unary_expression(self, node: Node, at: Position) -> ir.Node:
        operand = self.map(field(node, "argument"))
        return ir.Delete(at, operand) if has_token(node, "delete") else ir.Inspect(at, [operand])

    def on_update_expression(self, node: Node, at: Position) -> ir.Node:
        symbol = field(node, "operator").type
        return ir.Assign(at, self.map(field(node, "argument")), ir.Const(at, 1), symbol[0])

    def on_ternary_expression(self, node: Node, at: Position) -> ir.Node:
        return ir.Conditional(at, *self.all(children(node)))

    def on_assignment_expression(self, node: Node, at: Position) -> ir.Node:
        target, value = self.map(field(node, "left")), self.map(field(node, "right"))
        operator = node.child_by_field_name("operator")
        symbol = operator.type.removesuffix("=") if operator else ""
        return ir.Assign(at, target, named(value, target), _SHORT_CIRCUITS.get(symbol, symbol))

    def on_await_expression(self, node: Node, at: Position) -> ir.Node:
        return ir.Await(at, self.map(children(node)[0]))

    def on_yield_expression(self, node: Node, at: Position) -> ir.Node:
        return ir.Yield(at, self.operand(node), has_token(node, "*"))

    # Functions and classes

    def function(self, node: Node, at: Position) -> ir.Function:
        name, body = node.child_by_field_name("name"), field(node, "body")
        mapped = ir.Function(at, "", [], [], has_token(node, "async"), has_token(node, "*"))
        if name and name.type != "computed_property_name":
            mapped.name = self.word(name)
        with self.inside("function") as scope:
            if node.type != "arrow_function":
                mapped.this, mapped.arguments = scope.declare("this"), scope.declare("arguments")
            listed = node.child_by_field_name("parameters")
            for pattern in self.all(children(listed) if listed else [field(node, "parameter")]):
                self.declare(pattern, scope)
                mapped.parameters.append(_parameter(pattern))
            if body.type == "statement_block":
                mapped.body = self.all(children(body))
            else:
                mapped.body = [ir.Return(body.byte_range, self.map(body))]
        return mapped

    def class_(self, node: Node, at: Position) -> ir.Class:
        name = node.child_by_field_name("name")
        heritage = [child for child in node.named_children if child.type == "class_heritage"]
        bases = self.all(children(heritage[0])) if heritage else []
        mapped = ir.Class(at, self.text(name) if name else "", bases, [], [])
        with self.inside("function") as scope:
            mapped.this = scope.declare("this")
            for member in children(field(node, "body")):
                if member.type == "method_definition":
                    entry = self.entry(member)
                    if isinstance(entry.key, ir.Const) and entry.key.value == "constructor":
                        entry.key.value = ir.CONSTRUCTOR
                    mapped.members.append(entry)
                elif member.type == "class_static_block":
                    mapped.body += self.statements(field(member, "body"))
                elif value := self.part(member, "value"):
                    key = self.key(field(member, "property"))
                    mapped.members.append(ir.Entry(member.byte_range, key, value))
        return mapped

    def definition(self, node: Node, at: Position) -> ir.Node:
        """Maps a function or a class, and assigns it to its name in this scope if it has one."""
        value = (self.class_ if node.type.startswith("class") else self.function)(node, at)
        if not value.name:
            return value
        self.scope.declare(value.name)
        return ir.Assign(at, self.name(at, value.name), value)

    def on_function_expression(self, node: Node, at: Position) -> ir.Node:
        with self.inside("block"):
            return self.definition(node, at)

    on_false = on_true
    on_undefined = on_null
    on_this = on_shorthand_property_identifier = on_identifier
    on_shorthand_property_identifier_pattern = on_identifier
    on_array_pattern = on_array
    on_object_pattern = on_object
    on_rest_pattern = on_spread_element
    on_object_assignment_pattern = on_assignment_pattern
    on_computed_property_name = on_parenthesized_expression
    on_augmented_assignment_expression = on_assignment_expression
    on_arrow_function = function
    on_generator_function = on_class = on_function_expression


def _is_optional(node: Node) -> bool:
    return node.child_by_field_name("optional_chain") is not None


def _parameter(pattern: ir.Node) -> ir.Parameter:
    if isinstance(pattern, ir.Spread):
        return ir.Parameter(pattern.at, pattern.value, "rest")
    if isinstance(pattern, ir.Default):
        return ir.Parameter(pattern.at, pattern.target, default=pattern.value)
    return ir.Parameter(pattern.at, pattern)
