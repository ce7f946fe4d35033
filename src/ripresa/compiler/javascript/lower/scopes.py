"""Finds the declaration that each name in a file refers to."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Literal, TypeAlias

from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_DECLARATIONS,
    FUNCTIONS,
    File,
    Part,
    names_in,
)

# "var" also stands for parameters and all else that may be declared twice.
Kind: TypeAlias = Literal["var", "let", "const", "import"]

_BLOCKS = {"program", "statement_block", "switch_body", "for_statement", "for_in_statement"}
_SPECIFIERS = ("import_specifier", "export_specifier")


class Scopes:
    def __init__(self, file: File) -> None:
        self._file = file
        self._kinds: defaultdict[Part, dict[str, Kind]] = defaultdict(dict)  # by scope and name
        self._declarations: set[Part] = set()
        self.clashes: list[Part] = []  # names that are declared twice in one scope
        for name, kind, holder in sorted(_declarations(file), key=lambda each: each[0].index):
            self._declare(name, kind, holder)
        # The nearest scope around each part, so that a long `else if` chain is not walked.
        self._around = [file.root]
        for part in file.parts[1:]:
            parent = part.parent
            self._around.append(parent if parent in self._kinds else self._around[parent.index])

    def kind_of(self, name: Part) -> Kind | None:
        """How the name is declared, or None if the file does not declare it."""
        text, scope = name.text, self._around[name.index]
        while text not in self._kinds[scope]:
            if scope.parent is scope:
                return None
            scope = self._around[scope.index]
        return self._kinds[scope][text]

    def uses(self) -> Iterator[Part]:
        shorthands = ("shorthand_property_identifier", "shorthand_property_identifier_pattern")
        for name in self._file.of_type("identifier", *shorthands):
            if name not in self._declarations and not _is_in_another_file(name):
                yield name

    def _declare(self, name: Part, kind: Kind, holder: Part) -> None:
        """A `var` counts in each block from its own up to its function's."""
        self._declarations.add(name)
        for scope in _scopes_of(holder, kind):
            kinds = self._kinds[scope]
            if name.text in kinds and (kinds[name.text], kind) != ("var", "var"):
                self.clashes.append(name)
                return
            kinds[name.text] = kind


def _declarations(file: File) -> Iterator[tuple[Part, Kind, Part]]:
    """Each declared name, with the part that declares it."""
    for each in file.of_type("variable_declaration", "lexical_declaration", "for_in_statement"):
        kinds: tuple[Kind, ...] = ("const", "let", "var")
        for kind in filter(each.has, kinds):
            yield from ((name, kind, each) for name in names_in(each))
    for each in file.of_type("using_declaration", "for_in_statement"):
        if each.has("using"):
            yield from ((name, "const", each) for name in names_in(each))
    for each in file.of_type(*FUNCTIONS, "catch_clause"):
        if (parameters := each.get("parameters") or each.get("parameter")) is not None:
            yield from ((name, "var", parameters) for name in names_in(parameters))
    for each in file.of_type(*FUNCTION_DECLARATIONS, "class_declaration"):
        is_in_wrapper = file.plan.is_common_js and each.parent is file.root
        is_in_body = is_in_wrapper or each.parent.parent.type in FUNCTIONS
        hoists = each.type != "class_declaration" and is_in_body
        yield each["name"], "var" if hoists else "let", each
    for each in file.of_type("function_expression", "generator_function", "class"):
        if (name := each.get("name")) is not None:
            yield name, "const", name
    for each in file.of_type("import_clause", "namespace_import", "import_specifier"):
        names = [child for child in each.children if child.type == "identifier"]
        yield from ((name, "import", each) for name in names[-1:])


def _scopes_of(holder: Part, kind: Kind) -> Iterator[Part]:
    if holder.role in ("parameter", "parameters"):
        # A function's own name is in a scope outside that of its parameters.
        body = holder.parent["body"]
        yield from (holder, body) if body.type == "statement_block" else (holder.parent,)
    elif holder.role == "name":
        yield holder.parent
    else:
        for part in chain([holder], holder.outwards()):
            if part.type in _BLOCKS:
                yield part
                if kind != "var" or part is holder.enclosing or part.parent is holder.enclosing:
                    return


def _is_in_another_file(name: Part) -> bool:
    """Whether the name is in an import or an export, and refers to nothing in this file."""
    specifier = name.parent
    if specifier.type not in _SPECIFIERS:
        return specifier.type == "namespace_export"
    statement = specifier.parent.parent
    is_own = statement.type == "export_statement" and statement.get("source") is None
    return not is_own or name.role == "alias"
