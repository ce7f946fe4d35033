"""Reads as much of an operation's argument as the source spells out in literals."""

import re
from functools import cache

from ripresa.compiler import ir
from ripresa.compiler.checks.tree import Tree
from ripresa.compiler.text import SourceFile
from ripresa.protocol import values
from ripresa.protocol.artifact import Known, KnownKind
from ripresa.protocol.declarations import Declaration
from ripresa.protocol.errors import BadValue

# The IR has no constants for negative numbers or for JavaScript's fractions, so those are read from
# the source text.
_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,15})?")
# A variable's literal is read again at each use, so a longer one counts as unknown.
_LONGEST_FOLLOWED = 2000

KEYS_NOT_TEXT = "its keys must be text"
NO_SET = "JSON has no set; use sorted(...)"


class Literals:
    def __init__(self, tree: Tree, file: SourceFile) -> None:
        self._tree = tree
        self._file = file
        self._is_untouched = cache(self._only_operations_read)
        self._is_long = cache(lambda node: len(file.excerpt(node.at)) > _LONGEST_FOLLOWED)

    def read(self, node: ir.Node, follow: bool = True) -> Known:
        """With `follow`, a variable is replaced by its literal value, but only one level deep."""
        value = self._behind(node) if follow else node
        follow = follow and value is node
        match value:
            case ir.Const(value=Declaration()):
                pass
            case ir.Const() if not self.is_undefined(value):
                return self._scalar(value, value.value)
            case ir.Inspect() if found := _NUMBER.fullmatch(self._file.excerpt(value.at)):
                number = float(found[0])
                is_whole = not found[1] or (number.is_integer() and not self._tree.is_python)
                return self._scalar(value, int(number) if is_whole else number)
            case ir.Name(name="NaN" | "Infinity", variable=None) if not self._tree.is_python:
                return self._known(value, "invalid", f"JSON has no {value.name}")
            case ir.Function():
                return self._known(value, "invalid", "JSON has no function")
            case ir.Comprehension(kind="generator"):
                return self._known(value, "invalid", "JSON has no generator; use a list")
            case ir.Items() | ir.Comprehension(kind="list") if self._is_set(value):
                return self._known(value, "invalid", NO_SET)
            case ir.Items():
                return self._list(value, follow)
            case ir.Record():
                return self.record(value, value.entries, follow)
        return self._known(node, "unknown")

    def record(self, node: ir.Node, entries: list[ir.Entry], follow: bool = True) -> Known:
        known = self._known(node, "object")
        for entry in entries:
            if entry.key is None:
                spread = self.read(entry.value, follow)
                if spread.kind != "object" or not spread.complete:
                    _forget(known)
                known.parts.update(spread.parts if spread.kind == "object" else {})
            elif not isinstance(entry.key, ir.Const) or entry.key.value == "__proto__":
                _forget(known)
            elif self._tree.is_python and not isinstance(entry.key.value, str):
                return self._known(entry.key, "invalid", KEYS_NOT_TEXT)
            else:
                name = values.printable(str(entry.key.value))
                known.parts.pop(name, None)
                if not self.is_undefined(self._behind(entry.value)):
                    part = known.parts[name] = self.read(entry.value, follow)
                    part.key = self._file.place(entry.at)._replace(length=self._width(entry))
        return known

    def _width(self, entry: ir.Entry) -> int:
        """The length of the entry's key. A Python keyword has only the position of `name=value`."""
        assert isinstance(entry.key, ir.Const)
        is_keyword = self._tree.slots[entry].field == "keywords"
        return len(str(entry.key.value)) if is_keyword else self._file.place(entry.key.at).length

    def _list(self, node: ir.Items, follow: bool) -> Known:
        known = self._known(node, "list")
        for index, item in enumerate(node.items):
            if isinstance(item, ir.Spread):
                known.complete = False
                break
            known.parts[str(index)] = self.read(item, follow)
        return known

    def _scalar(self, node: ir.Node, value: object) -> Known:
        try:
            return self._known(node, "scalar", values.encode(value))
        except BadValue as error:
            return self._known(node, "invalid", str(error).partition(": ")[2])

    def _known(self, node: ir.Node, kind: KnownKind, text: str = "") -> Known:
        return Known(kind, self._file.place(node.at), text)

    def is_undefined(self, node: ir.Node) -> bool:
        is_nothing = isinstance(node, ir.Const) and node.value is None
        return is_nothing and self._file.excerpt(node.at) not in ("None", "null")

    def _is_set(self, node: ir.Items | ir.Comprehension) -> bool:
        if isinstance(node, ir.Items) and node.items and node.items[0].at[:2] == node.at[:2]:
            return False  # a tuple without brackets
        return self._file.excerpt(node.at).startswith("{")

    def _behind(self, node: ir.Node) -> ir.Node:
        """The literal that a variable is sure to hold, or else the node itself."""
        value = self._tree.only_value(node) if isinstance(node, ir.Name) else None
        if not isinstance(node, ir.Name) or not node.variable or not value:
            return node
        if self._is_long(value):
            return node
        if isinstance(value, ir.Items | ir.Record):
            is_statement = self._tree.slots[self._tree.slots[value].holder or value].field == "body"
            return value if is_statement and self._is_untouched(node.variable) else node
        return value if isinstance(value, ir.Const | ir.Inspect) else node

    def _only_operations_read(self, variable: ir.Variable) -> bool:
        """If only operations read a variable, nothing can have changed the container in it."""
        return all(map(self._goes_to_operation, self._tree.reads[variable]))

    def _goes_to_operation(self, node: ir.Node) -> bool:
        for holder, _ in self._tree.around(node):
            if not isinstance(holder, ir.Entry | ir.Record | ir.Items):
                use = self._tree.operations.get(holder or node)
                # `map` passes its items to a function, which may change them.
                return use is not None and use.op != "map"
        return False


def _forget(known: Known) -> None:
    """Marks every value so far as unknown, because a computed entry may replace any of them."""
    known.complete = False
    known.parts = {
        name: Known("unknown", part.at, key=part.key) for name, part in known.parts.items()
    }
