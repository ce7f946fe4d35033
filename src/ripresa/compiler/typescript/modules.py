"""Drops the imports and exports that are only types, as tsc does.

An import is a type if no expression uses it, so these statements wait until the rest of the file
has been walked.
"""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from ripresa.compiler.text import SourceFile
from ripresa.compiler.typescript.edits import Edit, Pieces, Problem, erase, parts_of

NAMESPACES = ("internal_module", "module")
# A method is not among these, since its computed name is outside the scope of its parameters.
SCOPES = frozenset(
    ("statement_block", "arrow_function", "function_expression", "function_declaration")
)

_TYPE_DECLARATIONS = (
    *("interface_declaration", "type_alias_declaration"),
    *("ambient_declaration", "function_signature"),
)
_WRAPPERS = ("export_statement", "expression_statement", "ambient_declaration")
_VARIABLES = ("lexical_declaration", "variable_declaration")
_PATTERN_NAMES = ("identifier", "shorthand_property_identifier_pattern")
_EXPORTS_ALL_TYPES = re.compile(rb"export\s+type\s*\*")  # The parser's copy lacks this `type`.


def is_only_types(statement: Node, file: SourceFile) -> bool:
    """Whether nothing is left of this statement at run time."""
    pending = [statement]
    while pending:
        node = pending.pop()
        if node.type in _TYPE_DECLARATIONS:
            continue
        if node.type in NAMESPACES:
            body = node.child_by_field_name("body")
            inside = parts_of(body) if body else []
            pending += [each for each in inside if each.type != "empty_statement"]
        elif node.type in ("import_statement", "export_statement") and (
            _has(node, "type", "namespace") or _EXPORTS_ALL_TYPES.match(file.data, node.start_byte)
        ):
            continue
        elif node.type in _WRAPPERS and (inner := parts_of(node)):
            pending.append(inner[-1])
        else:
            return False
    return True


class Modules:
    def __init__(self, file: SourceFile) -> None:
        self.exported_types: set[str] = set()
        self._file = file
        self._deferred: list[Node] = []
        self._types: set[str] = set()  # the top-level names that have no value
        self._used: set[str] = set()  # the top-level names that an expression uses
        self._hidden_until: dict[str, int] = {}  # where a local variable's scope ends

    def enter(self, scope: Node) -> None:
        """Call it for each function and block, in source order."""
        for name in map(self._text, _variables_of(scope)):
            self._hidden_until[name] = max(self._hidden_until.get(name, 0), scope.end_byte)

    def use(self, name: Node) -> Pieces:
        text = self._text(name)
        if name.start_byte >= self._hidden_until.get(text, 0):
            self._used.add(text)
        return iter(())

    def defer(self, statement: Node) -> Pieces:
        self._deferred.append(statement)
        return iter(())

    def linked(self, root: Node) -> Pieces:
        """The edits of the deferred statements. Exports come first, since they may use imports."""
        self._find_types(root)
        for statement in self._deferred:
            if statement.type == "export_statement":
                yield from self._export(statement)
        for statement in self._deferred:
            if statement.type == "import_statement":
                yield from self._import(statement)

    def _find_types(self, root: Node) -> None:
        values: set[str] = set()
        for statement in parts_of(root):
            is_type = is_only_types(statement, self._file)
            for name in _declared(statement):
                is_marked = name.parent is not None and _has(name.parent, "type")
                (self._types if is_type or is_marked else values).add(self._text(name))
                if is_type and statement.type == "export_statement":
                    is_default = _has(statement, "default")
                    self.exported_types.add("default" if is_default else self._text(name))
            if is_type and statement.type == "export_statement":
                for clause in parts_of(statement):
                    if clause.type == "export_clause":
                        self.exported_types.update(map(self._alias, parts_of(clause)))
        self._types -= values

    def _export(self, statement: Node) -> Pieces:
        first = next(iter(parts_of(statement)), statement)
        is_local = statement.child_by_field_name("source") is None

        def is_kept(specifier: Node) -> bool:
            name = self._text(specifier.child_by_field_name("name") or specifier)
            if _has(specifier, "type") or (is_local and name in self._types):
                is_default = specifier.type == "identifier"
                self.exported_types.add("default" if is_default else self._alias(specifier))
                return False
            if is_local:
                self._used.add(name)
            return True

        if _has(statement, "="):
            yield Problem(statement, "programs have no `export =`", "write `export default`")
        elif first.type == "identifier" and not is_kept(first):
            yield erase(statement, ";")
        elif first.type == "export_clause":
            dropped = list(_dropped(first, is_kept))
            is_empty = not any(map(is_kept, parts_of(first)))
            yield from [erase(statement, ";")] if is_empty else dropped

    def _import(self, statement: Node) -> Pieces:
        clause = parts_of(statement)[0]

        def is_kept(part: Node) -> bool:
            if part.type == "named_imports":
                return any(map(is_kept, parts_of(part)))
            return not _has(part, "type") and self._text(_bound(part)) in self._used

        if clause.type == "import_require_clause":
            fix = 'write: import * as name from "./file.ts"'
            yield Problem(statement, "programs have no `import name = require(...)`", fix)
        elif clause.type != "import_clause":
            return  # It is imported for its effects.
        elif not any(map(is_kept, parts_of(clause))):
            yield erase(statement, ";")
        else:
            yield from _dropped(clause, is_kept)
            for part in parts_of(clause):
                if part.type == "named_imports" and is_kept(part):
                    yield from _dropped(part, is_kept)

    def _alias(self, specifier: Node) -> str:
        return self._text(_bound(specifier)).strip("'\"")

    def _text(self, node: Node) -> str:
        return self._file.excerpt(node.byte_range)


def _has(node: Node, *keywords: str) -> bool:
    return any(not child.is_named and child.type in keywords for child in node.children)


def _bound(part: Node) -> Node:
    """The name that a part of an import or export gives."""
    named = part.child_by_field_name("alias") or part.child_by_field_name("name")
    return named or next(iter(parts_of(part)), part)


def _dropped(items: Node, is_kept: Callable[[Node], bool]) -> Iterator[Edit]:
    """Blanks the other items of a list, and each comma that is not between two that are kept."""
    comma, any_kept = None, False
    for child in items.children:
        if child.type == ",":
            if any_kept and comma is None:
                comma = child
            else:
                yield erase(child)
        elif child.is_named and not child.is_extra:
            if is_kept(child):
                comma, any_kept = None, True
            else:
                yield erase(child)
    if comma is not None:
        yield erase(comma)


def _variables_of(scope: Node) -> Iterator[Node]:
    holders = scope.children_by_field_name("parameter")
    if parameters := scope.child_by_field_name("parameters"):
        holders += (
            each for p in parts_of(parameters) for each in p.children_by_field_name("pattern")
        )
    elif scope.type == "statement_block":
        holders += (each for each in parts_of(scope) if each.type in _VARIABLES)
    return (name for holder in holders for name in _declared(holder))


def _declared(statement: Node) -> Iterator[Node]:
    """The names that a statement or a pattern declares or imports."""
    pending = [statement]
    while pending:
        node = pending.pop()
        if node.type in ("import_specifier", "namespace_import"):
            yield _bound(node)
        elif node.type in (*_PATTERN_NAMES, "type_identifier"):
            yield node
        elif node.type in _WRAPPERS:
            pending += [each for each in parts_of(node)[-1:] if each.type != "identifier"]
        elif node.type in (*_VARIABLES, "import_statement", "import_clause", "named_imports"):
            pending += parts_of(node)
        elif node.type.endswith("pattern"):
            pending += node.children_by_field_name("left") or parts_of(node)
        else:
            pending += node.children_by_field_name("name")
