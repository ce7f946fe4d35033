"""Walks a TypeScript tree, and gives the edits that leave JavaScript.

Most of them only blank a type. The rest keep the meaning that blanking alone would change, since a
line break can end a statement.
"""

import re
from collections.abc import Callable

from tree_sitter import Node

from ripresa.compiler.mapper import Unreadable
from ripresa.compiler.text import SourceFile
from ripresa.compiler.typescript import classes
from ripresa.compiler.typescript.edits import Edit, Pieces, Problem, erase, insert, parts_of
from ripresa.compiler.typescript.enums import Enums
from ripresa.compiler.typescript.modules import NAMESPACES, SCOPES, Modules, is_only_types

_TYPES = (
    *("type_annotation", "type_predicate_annotation", "asserts_annotation"),
    *("type_arguments", "type_parameters", "implements_clause"),
    *("accessibility_modifier", "override_modifier"),
)
# The keywords and marks that only TypeScript has, by the node that holds them.
_MARKS = {
    **dict.fromkeys(("required_parameter", "optional_parameter"), ("readonly", "?")),
    **dict.fromkeys(("non_null_expression", "variable_declarator"), ("!",)),
    "public_field_definition": ("readonly", "?", "!"),
    "method_definition": ("?",),
    "abstract_class_declaration": ("abstract",),
}
_STATEMENT_LISTS = ("program", "statement_block", "switch_case", "switch_default")
_ENDED_BY_A_LINE = (
    *("expression_statement", "lexical_declaration", "variable_declaration"),
    *("return_statement", "throw_statement"),
)
_ASSERTIONS = ("as_expression", "satisfies_expression")

# The operators that bind at least as tightly as `as`, from the loosest.
_RANKS = {
    operator: rank
    for rank, operators in enumerate(("< > <= >= in instanceof", "<< >> >>>", "+ -", "* / %", "**"))
    for operator in operators.split()
}
_GAP = rb"(?:\s|//[^\n]*|/\*.*?\*/)*+"
_NEXT_OPERATOR = re.compile(_GAP + rb"(\*\*|<<|>>>?|[-+*/%])", re.DOTALL)
_NEXT_CALLS = re.compile(_GAP + rb"\(", re.DOTALL)
_NEXT_DOT = re.compile(_GAP + rb"\.(?![0-9])", re.DOTALL)
_STARTS_A_STATEMENT = re.compile(rb"\{|(?:async\s+)?function\b|class\b")


class Eraser:
    def __init__(self, file: SourceFile, data: bytes) -> None:
        self._file = file
        self._data = data
        self._edits: list[Edit] = []
        self._enums = Enums(file)
        self.modules = Modules(file)
        self._rules: dict[str, Callable[[Node], Pieces]] = {
            **dict.fromkeys(_TYPES, lambda node: iter([erase(node)])),
            **dict.fromkeys(_MARKS, self._unmarked),
            **dict.fromkeys(_STATEMENT_LISTS, self._statements),
            **dict.fromkeys(_ENDED_BY_A_LINE, self._ended),
            **dict.fromkeys(_ASSERTIONS, self._assertion),
            **dict.fromkeys(NAMESPACES, _namespace),
            **dict.fromkeys(("identifier", "shorthand_property_identifier"), self.modules.use),
            "type_assertion": self._cast,
            "arrow_function": self._arrow,
            "formal_parameters": _parameters,
            "class_body": lambda body: classes.members(body, file),
            "enum_declaration": self._enums.declaration,
            "export_statement": self._export,
            "import_statement": self.modules.defer,
            "import_alias": _alias,
            "decorator": _decorator,
            ";": self._semicolon,
        }

    def edits(self, root: Node) -> list[Edit]:
        """Raises `Unreadable` if the file has TypeScript that programs may not use."""
        problems = []
        # The rules yield their nodes instead of recursing, so a deep tree costs no stack.
        pending: list[Pieces] = [self.modules.linked(root), iter([root])]
        while pending:
            piece = next(pending[-1], None)
            if isinstance(piece, Node):
                if piece.type in SCOPES:
                    self.modules.enter(piece)
                rule = self._rules.get(piece.type)
                pending.append(rule(piece) if rule else iter(piece.children))
            elif isinstance(piece, Edit):
                self._edits.append(piece)
            elif isinstance(piece, Problem):
                at, message, fix = piece.node.byte_range, piece.message, piece.fix
                problems.append(self._file.diagnostic(at, "unsupported-syntax", message, fix))
            else:
                pending.pop()
        if problems:
            raise Unreadable(*problems)
        return self._edits

    def _unmarked(self, node: Node) -> Pieces:
        marks = _MARKS[node.type]
        return (erase(child) if child.type in marks else child for child in node.children)

    def _statements(self, block: Node) -> Pieces:
        with self._enums.scope():
            for child in block.children:
                # The semicolon keeps the statements on either side apart.
                yield erase(child, ";") if is_only_types(child, self._file) else child

    def _ended(self, statement: Node) -> Pieces:
        """A statement that ends in a type gets a semicolon, or the next line could continue it."""
        code = [child for child in statement.children if not child.is_extra]
        yield from code
        if self._edits and self._edits[-1].end == code[-1].end_byte:
            yield insert(code[-1].end_byte, ";")

    def _semicolon(self, token: Node) -> Pieces:
        if self._data[token.start_byte] != ord(";"):  # Only the parser's copy has it.
            yield insert(token.start_byte, ";")

    def _export(self, statement: Node) -> Pieces:
        declaration = statement.child_by_field_name("declaration")
        value = statement.child_by_field_name("value")
        if declaration is None and (value is None or value.type == "identifier"):
            return self.modules.defer(statement)
        if declaration is not None and self._enums.is_merged(declaration):
            return iter([Edit(statement.start_byte, declaration.start_byte), declaration])
        return self._ended(statement)

    def _assertion(self, node: Node) -> Pieces:
        """`value as T` and `value satisfies T`."""
        value = parts_of(node)[0]
        yield value
        yield Edit(value.end_byte, node.end_byte, ";" if self._ends_statement(node) else "")
        following = _NEXT_OPERATOR.match(self._data, node.end_byte)
        if following and _has_looser_operator(value, _RANKS[following[1].decode()]):
            message = "without its type, this would bind differently to the operator after it"
            yield Problem(node, message, "put parentheses around it")
        if _NEXT_DOT.match(self._data, node.end_byte):
            fix = "write its name on one line, or put parentheses around the assertion"
            yield Problem(node, "it is unclear where this type ends", fix)

    def _ends_statement(self, assertion: Node) -> bool:
        """Nothing can call an assertion, though the grammar lets the next line do so."""
        following = _NEXT_CALLS.match(self._data, assertion.end_byte)
        return following is not None and b"\n" in following[0]

    def _cast(self, node: Node) -> Pieces:
        """`<T>value`, which needs parentheses after `return` or `=>` if it could be misread."""
        types, value = parts_of(node)
        is_plain = not self._spans_lines(node.start_byte, value.start_byte)
        if is_plain and not _STARTS_A_STATEMENT.match(self._data, value.start_byte):
            yield from (erase(types), value)
        else:
            yield from (erase(types, "("), value, insert(value.end_byte, ")"))

    def _arrow(self, arrow: Node) -> Pieces:
        """No line may end after `async` or before `=>`, so the parentheses take in the types."""
        parameters = arrow.child_by_field_name("parameters")
        if parameters is None:
            yield from arrow.children
            return
        start = (arrow.child_by_field_name("type_parameters") or parameters).start_byte
        end = (arrow.child_by_field_name("return_type") or parameters).end_byte
        opening, *inner, closing = _parameters(parameters)
        first, last = parameters.start_byte + 1, parameters.end_byte - 1
        if self._spans_lines(start, first):
            yield Edit(start, first, "(")
        else:
            yield from (Edit(start, first - 1), opening)
        yield from inner
        if self._spans_lines(last, end):
            yield from (Edit(last, end - 1), Edit(end - 1, end, ")"))
        else:
            yield from (closing, Edit(last + 1, end))
        yield from (child for child in arrow.children if child.start_byte >= end)

    def _spans_lines(self, start: int, end: int) -> bool:
        return self._data.find(b"\n", start, end) >= 0


def _has_looser_operator(value: Node, rank: int) -> bool:
    """Whether an operator of this rank after the value would take only the end of it."""
    while value.type in ("binary_expression", *_ASSERTIONS):
        operator = value.child_by_field_name("operator")
        if operator and _RANKS.get(operator.type, rank) < rank:
            return True
        value = parts_of(value)[-1 if operator else 0]
    return False


def _parameters(parameters: Node) -> Pieces:
    """Drops a `this` parameter, and the comma after it."""
    after_this = False
    for child in parameters.children:
        pattern = child.child_by_field_name("pattern")
        is_this = pattern is not None and pattern.type == "this"
        yield erase(child) if is_this or (after_this and child.type == ",") else child
        after_this = is_this or (after_this and child.is_extra)


def _namespace(node: Node) -> Pieces:
    fix = 'export its members from a file, and write: import * as name from "./file.ts"'
    yield Problem(node, "a namespace may hold only types", f"{fix}; or use an object")


def _alias(node: Node) -> Pieces:
    yield Problem(node, "programs have no `import name = ...`", "write `const`, or else `type`")


def _decorator(node: Node) -> Pieces:
    fix = "call the function yourself, as in: const charge = logged(plainCharge)"
    yield Problem(node, "programs have no decorators", fix)
