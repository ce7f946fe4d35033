"""Writes what is kept of a module, with each statement on the line where its author put it."""

import ast
from collections.abc import Iterable, Mapping

from ripresa.compiler.plan import python_position
from ripresa.compiler.python.extract.entry import Entry
from ripresa.compiler.python.extract.members import Member
from ripresa.compiler.python.extract.modules import (
    Branching,
    Module,
    blocks_of,
    first_line,
    pairs_of,
)
from ripresa.compiler.python.extract.reach import WHOLE, Part
from ripresa.compiler.python.extract.signatures import Declaration, Field, Signature
from ripresa.compiler.python.extract.uses import Definition


class Cutter:
    def __init__(
        self,
        module: Module,
        kept: Mapping[ast.stmt, list[Part]],
        left_out: Iterable[Member],
        entry: Entry,
        workflow: Declaration | None,
    ) -> None:
        self._module = module
        self._kept = kept
        self._left_out = {each.node: each for each in left_out}
        self._entry = entry
        self._workflow = workflow
        self._lines: list[str] = []

    def text(self) -> str:
        module = self._module
        is_used = any(node in self._kept for node in module.top.statements) or (
            module is self._entry.statement.scope.module
        )
        if module.future and is_used:
            self._put(module.future.node.lineno, "", "from __future__ import annotations")
        self._block(module.tree.body, "")
        return "".join(f"{line}\n" for line in self._lines)

    def _block(self, body: list[ast.stmt], indent: str) -> None:
        for node in body:
            parts = self._kept.get(node, [])
            declaration = next((each for each in parts if isinstance(each, Declaration)), None)
            if node is self._entry.node:
                self._workflow_itself(indent)
            elif node in self._entry.frames:
                # The factory's variables become the module's, and keep their columns.
                self._put_apart(node.lineno, indent, "if True:")
                inner = next(filter(self._holds_workflow, blocks_of(node)))
                self._block(inner, self._indent_of(inner[0].lineno))
            elif isinstance(node, Branching) and parts:
                self._branches(node, indent)
            elif isinstance(node, Branching):  # An import in it may be kept without it.
                for block in blocks_of(node):
                    self._block(block, indent)
            elif isinstance(node, Definition) and declaration:
                self._declaration(node, declaration, parts, indent)
            elif WHOLE in parts:
                self._put(first_line(node), indent, self._text_of(node))
            elif parts:
                self._put(node.lineno, indent, _text_of_parts(node, parts))

    def _holds_workflow(self, block: list[ast.stmt]) -> bool:
        return any(node is self._entry.node or node in self._entry.frames for node in block)

    def _branches(self, node: Branching, indent: str, keyword: str = "if") -> None:
        if isinstance(node, ast.If):
            self._clause(node.lineno, indent, f"{keyword} {ast.unparse(node.test)}:", node.body)
        else:
            self._clause(node.lineno, indent, "try:", node.body)
            star = "*" if isinstance(node, ast.TryStar) else ""
            for each in node.handlers:
                caught = f"{star} {ast.unparse(each.type)}" if each.type else ""
                header = f"except{caught}{f' as {each.name}' if each.name else ''}:"
                self._clause(each.lineno, indent, header, each.body)
        match node.orelse:
            case [ast.If() as inner] if inner.col_offset == node.col_offset and inner in self._kept:
                self._branches(inner, indent, "elif")
            case [_, *_]:
                self._clause(len(self._lines) + 1, indent, "else:", node.orelse)
        if finalbody := getattr(node, "finalbody", None):
            self._clause(len(self._lines) + 1, indent, "finally:", finalbody)

    def _clause(self, line: int, indent: str, header: str, body: list[ast.stmt]) -> None:
        self._put_apart(line, indent, header)
        written = len(self._lines), self._lines[-1]
        inner = self._indent_of(first_line(body[0]))
        self._block(body, inner if len(inner) > len(indent) else indent + " ")
        if (len(self._lines), self._lines[-1]) == written:
            self._lines[-1] += " pass"

    def _workflow_itself(self, indent: str) -> None:
        node, decorators = self._entry.node, self._entry.decorators
        above = (decorators[0] if decorators else node).lineno - 1
        if self._workflow and above > len(self._lines):
            line = first_line(node) if first_line(node) <= above else above
            self._put(line, indent, self._workflow.decorator())
        for each in decorators:
            self._put(each.lineno, indent, f"@{self._module.file.excerpt(python_position(each))}")
        self._put(node.lineno, indent, self._module.file.excerpt(python_position(node)))

    def _declaration(
        self, node: Definition, declaration: Declaration, parts: list[Part], indent: str
    ) -> None:
        signatures = [each for each in parts if isinstance(each, Signature)]
        self._put_apart(min(first_line(node), node.lineno - 1), indent, declaration.decorator())
        if not isinstance(node, ast.ClassDef):
            self._put_apart(node.lineno, indent, signatures[0].text(parts))
            return
        fields = "; ".join(each.text(parts) for each in parts if isinstance(each, Field))
        body = "" if signatures else f" {fields or '...'}"
        self._put_apart(node.lineno, indent, f"class {node.name}:{body}")
        # An inherited operation has no line in this class, and takes the first that is free.
        lines = {each: each.node.lineno if each.node in node.body else 0 for each in signatures}
        for each in sorted(signatures, key=lambda each: (lines[each], each.node.name)):
            self._put_apart(lines[each], indent + "    ", each.text(parts))

    def _text_of(self, node: ast.stmt) -> str:
        text = self._module.file.excerpt(python_position(node))
        members = node.body if isinstance(node, ast.ClassDef) else []
        if left_out := [self._left_out[each] for each in members if each in self._left_out]:
            lines = text.split("\n")
            for member in left_out:
                start, end = member.node.lineno, member.node.end_lineno or 0
                blank = [""] * (end - start)
                placeholder = self._indent_of(start) + member.placeholder()
                lines[start - node.lineno : end - node.lineno + 1] = [placeholder, *blank]
            text = "\n".join(lines)
        above = self._module.lines[first_line(node) - 1 : node.lineno - 1]
        if above:  # These are its decorators.
            text = "\n".join([*above, self._indent_of(node.lineno) + text]).lstrip()
        return text

    def _indent_of(self, line: int) -> str:
        text = self._module.lines[line - 1]
        return text[: len(text) - len(text.lstrip())]

    def _put(self, line: int, indent: str, text: str) -> None:
        """Write a statement on its line, after any that shares that line with it."""
        is_simple = not text.startswith(("@", "def ", "async ", "class "))
        if line == len(self._lines) and is_simple and not self._lines[-1].endswith(": ..."):
            last = self._lines.pop()
            self._lines += (last + (" " if last.endswith(":") else "; ") + text).split("\n")
        else:
            self._put_apart(line, indent, text)

    def _put_apart(self, line: int, indent: str, text: str) -> None:
        """Start a new line: this one if it is free, and otherwise the next that is."""
        self._lines += [""] * (line - 1 - len(self._lines))
        self._lines += (indent + text).split("\n")


def _text_of_parts(node: ast.stmt, parts: list[Part]) -> str:
    if pairs := [pair for number, pair in enumerate(pairs_of(node)) if number in parts]:
        sides = (", ".join(map(ast.unparse, side)) for side in zip(*pairs, strict=True))
        parts = [*parts, " = ".join(sides)]
    return "; ".join(sorted(each for each in parts if isinstance(each, str)))
