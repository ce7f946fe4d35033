"""Writes an enum as an object, and a block that fills it.

    enum Size { Small, Large = Small + 2 }

becomes the following, with each member on its own line and each value in its own place:

    const Size = {}; { const $enum = Size; {
      const Small = $enum["Small"] = 0; $enum[$enum["Small"]] = "Small";
      $enum["Large"] = Small + 2; ... }}
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from tree_sitter import Node

from ripresa.compiler.javascript.syntax import unescape
from ripresa.compiler.text import SourceFile
from ripresa.compiler.typescript.edits import Edit, Pieces, erase, insert, parts_of

_OBJECT = "$enum"  # A member may have the enum's own name, and hide it.


class Enums:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._declared: dict[str, set[str]] = {}  # the members of this block's enums so far

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self._declared = self._declared, {}
        yield
        self._declared = outer

    def is_merged(self, declaration: Node) -> bool:
        """Whether this adds members to an earlier enum of its name."""
        is_enum = declaration.type == "enum_declaration"
        return is_enum and self._name(parts_of(declaration)[0]) in self._declared

    def declaration(self, enum: Node) -> Pieces:
        identifier, body = parts_of(enum)
        name, used = self._name(identifier), self._variables_in(body)
        is_merged = name in self._declared
        texts = {} if is_merged else dict(self._leading_texts(body))
        members = self._declared.setdefault(name, set())
        members.update(texts)
        opening = ";" if is_merged else f"const {name} = {json.dumps(texts)};"
        variables = "".join(f"const {each} = {_slot(each)};" for each in sorted(used & members))
        opening += f"{{const {_OBJECT} = {name};{{{variables}"
        yield Edit(enum.start_byte, body.start_byte + 1, opening)
        automatic = "0"
        for child in body.children[1:]:
            if not child.is_named or child.is_extra:
                yield erase(child, "}}" if child.type == "}" else "")
            elif (member := self._name(child.child_by_field_name("name") or child)) in texts:
                yield erase(child)
            else:
                yield from _member(child, member, automatic, is_variable=member in used)
                members.add(member)
                automatic = f"{_slot(member)} + 1"

    def _leading_texts(self, body: Node) -> Iterator[tuple[str, str]]:
        """The analysis reads these in a literal, so that one of them can name a capability."""
        for member in parts_of(body):
            value = member.child_by_field_name("value")
            if value is None or value.type != "string":
                return  # The keys must keep their order.
            yield self._name(parts_of(member)[0]), self._name(value)

    def _name(self, node: Node) -> str:
        text = self._file.excerpt(node.byte_range)
        return unescape(text[1:-1]) if node.type == "string" else text

    def _variables_in(self, body: Node) -> set[str]:
        found, pending = set(), [body]
        while pending:
            node = pending.pop()
            pending += node.named_children
            if node.type in ("identifier", "shorthand_property_identifier"):
                found.add(self._name(node))
        return found


def _slot(member: str) -> str:
    return f"{_OBJECT}[{json.dumps(member)}]"


def _member(node: Node, name: str, automatic: str, is_variable: bool) -> Pieces:
    target = (f"const {name} = " if is_variable else "") + f"{_slot(name)} ="
    # A number also maps back to its name.
    reverse = f"{_OBJECT}[{_slot(name)}] = {json.dumps(name)};"
    value = node.child_by_field_name("value")
    if value is None:
        yield erase(node, f"{target} {automatic};{reverse}")
        return
    if value.type in ("string", "template_string"):
        reverse = ""
    elif value.type != "number":
        reverse = f'if (typeof {_slot(name)} !== "string") {reverse}'
    yield Edit(node.start_byte, value.start_byte, target)
    yield from (value, insert(value.end_byte, f";{reverse}"))
