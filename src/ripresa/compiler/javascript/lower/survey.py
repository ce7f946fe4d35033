"""Indexes each file's syntax tree in one walk, for both the rules and the lowering."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from tree_sitter import Node, Tree

from ripresa.compiler.plan import FilePlan, Plan
from ripresa.protocol.artifact import Diagnostic

RUNTIME = "$ripresa"  # the name under which lowered code finds the prelude's hooks

FUNCTION_VALUES = {"arrow_function", "function_expression", "generator_function"}
FUNCTION_DECLARATIONS = {"function_declaration", "generator_function_declaration"}
FUNCTIONS = {*FUNCTION_VALUES, *FUNCTION_DECLARATIONS, "method_definition"}
_OWNERS = {*FUNCTIONS, "field_definition", "class_static_block"}
ACCESSES = ("member_expression", "subscript_expression")
LINKS = (*ACCESSES, "call_expression")
_KEY_FIELDS = {"name", "property"}

# Where an identifier gets a value: the parent's type, and the field if only one counts.
_BINDS: dict[str, str | None] = {
    **dict.fromkeys(("formal_parameters", "array_pattern", "rest_pattern")),
    **dict.fromkeys(("import_clause", "namespace_import", "import_specifier")),
    **dict.fromkeys((*FUNCTIONS - {"arrow_function"}, "class", "class_declaration"), "name"),
    **dict.fromkeys(("assignment_pattern", "for_in_statement"), "left"),
    **dict.fromkeys(("assignment_expression", "augmented_assignment_expression"), "left"),
    **dict.fromkeys(("arrow_function", "catch_clause"), "parameter"),
    "variable_declarator": "name",
    "pair_pattern": "value",
}


class Part:
    """A named node of the syntax tree, with direct links to its parent and its function."""

    __slots__ = (
        "after", "children", "enclosing", "end", "file", "index", "node", "parent",
        "role", "start", "tokens", "type",
    )  # fmt: skip

    parent: Part  # The root is its own parent.
    enclosing: Part  # the function, field or static block whose code this is, or else the root

    def __init__(self, file: File, node: Node, role: str | None) -> None:
        self.file = file
        self.node = node
        self.role = role  # its field in its parent
        self.type = node.type
        self.start, self.end = node.byte_range
        self.children: list[Part] = []
        self.tokens: list[str] = []  # its own keywords and punctuation
        self.index = self.after = 0  # it and its descendants are `file.parts[index:after]`

    @property
    def text(self) -> str:
        return self.file.plan.data[self.start : self.end].decode()

    @property
    def line(self) -> int:
        return self.file.plan.place((self.start, self.start)).line

    def get(self, role: str) -> Part | None:
        for child in self.children:
            if child.role == role:
                return child
        return None

    def __getitem__(self, role: str) -> Part:
        child = self.get(role)
        assert child is not None, f"{self.type} has no {role}"
        return child

    def has(self, keyword: str) -> bool:
        return keyword in self.tokens

    def bare(self) -> Part:
        """The expression inside this one's parentheses, if it has any."""
        part = self
        while part.type == "parenthesized_expression":
            part = part.children[0]
        return part

    def with_parentheses(self) -> Part:
        """The outermost parentheses around this part, or the part itself."""
        part = self
        while part.parent.type == "parenthesized_expression":
            part = part.parent
        return part

    def is_continued(self) -> bool:
        """Whether a call or a property access follows it in a chain."""
        return self.parent.type in LINKS and self.role in ("function", "object")

    def is_constructed(self) -> bool:
        """Whether it begins what a `new` constructs."""
        head = self
        while head.is_continued():
            head = head.parent
        return head.role == "constructor"

    def descendants(self) -> list[Part]:
        """This part and then all the parts inside it, in source order."""
        return self.file.parts[self.index : self.after]

    def outwards(self) -> Iterator[Part]:
        """The parts around it, from its parent to the root."""
        part = self
        while part.parent is not part:
            part = part.parent
            yield part

    def diagnostic(self, code: str, message: str, fix: str, **details: Any) -> Diagnostic:
        return self.file.plan.diagnostic((self.start, self.end), code, message, fix, **details)

    def enclosing_chain(self) -> Iterator[Part]:
        """The function around it, and those around that for as long as they share `this`."""
        part = self.enclosing
        yield part
        while part.type == "arrow_function":
            part = part.enclosing
            yield part


class File:
    def __init__(self, plan: FilePlan[Tree]) -> None:
        self.plan = plan
        self.path = plan.path
        self.parts: list[Part] = []  # in source order, each before its children
        self.by_type: defaultdict[str, list[Part]] = defaultdict(list)
        self.root = self._walk(plan.tree)
        # The values assigned to each name, in any scope: a function, or None for anything else.
        self.variables: defaultdict[str, list[Part | None]] = defaultdict(list)
        for name in self.by_type["identifier"]:
            if is_given_a_value(name):
                self.variables[name.text].append(given_function(name.parent))
        for name in self.by_type["shorthand_property_identifier_pattern"]:
            self.variables[name.text].append(None)
        for function in self.by_type["arrow_function"]:
            if (parameter := function.get("parameter")) is not None:
                self.variables[parameter.text].append(None)

    @cached_property
    def misread_awaits(self) -> dict[Part, Part]:
        """The grammar takes the `await` of `await (a).b` and `await [a].b` for a variable.

        This maps each chain of calls and members that begins with such an `await` to that word.
        """
        words = {}
        for word in self.of_type("identifier"):
            if word.is_continued() and word.text == "await":
                chain = word
                while chain.is_continued():
                    chain = chain.parent
                is_updated = chain.parent.type == "update_expression"
                words[chain.parent if is_updated else chain] = word
        return words

    def of_type(self, *types: str) -> Iterator[Part]:
        for each in types:
            yield from self.by_type.get(each, ())

    def _walk(self, tree: Tree) -> Part:
        cursor = tree.walk()
        root = parent = Part(self, tree.root_node, None)
        root.parent = root.enclosing = root
        parts = self.parts
        parts.append(root)
        moved = cursor.goto_first_child()
        while moved or parent is not root:
            if not moved:
                cursor.goto_parent()
                parent.after = len(parts)
                parent = parent.parent
            elif (node := cursor.node) is not None:
                if not node.is_named:
                    parent.tokens.append(self._keyword(node) if node.type == "var" else node.type)
                elif node.is_extra:
                    _end_before(node, parent)
                else:
                    part = self._add(node, cursor.field_name, parent)
                    if cursor.goto_first_child():
                        parent = part
                        continue
            moved = cursor.goto_next_sibling()
        root.after = len(parts)
        return root

    def _keyword(self, node: Node) -> str:
        """The parser may have been shown `var` in place of `let`. See `grammar.py`."""
        return self.plan.data[node.start_byte : node.end_byte].decode()

    def _add(self, node: Node, role: str | None, parent: Part) -> Part:
        part = Part(self, node, role)
        part.parent = parent
        part.enclosing = (
            parent if parent.type in _OWNERS and role not in _KEY_FIELDS else parent.enclosing
        )
        part.index = len(self.parts)
        part.after = part.index + 1
        parent.children.append(part)
        self.parts.append(part)
        self.by_type[part.type].append(part)
        return part


def _end_before(comment: Node, part: Part) -> None:
    """Ends a part before a trailing comment, which the grammar counts as part of the block."""
    if part.end != comment.end_byte:
        return
    code = comment
    while code.is_extra and code.prev_sibling is not None:
        code = code.prev_sibling
    end = part.children[-1].end if part.children and code.is_named else code.end_byte
    while part.end == comment.end_byte and part.parent is not part:
        part.end, part = end, part.parent


_surveyed: WeakKeyDictionary[Plan[Tree], dict[str, File]] = WeakKeyDictionary()


def survey(plan: Plan[Tree]) -> dict[str, File]:
    if plan not in _surveyed:
        _surveyed[plan] = {path: File(file) for path, file in plan.files.items()}
    return _surveyed[plan]


def is_given_a_value(name: Part) -> bool:
    """Whether the name is declared or assigned to here."""
    is_shorthand = name.type == "shorthand_property_identifier_pattern"
    return is_shorthand or _BINDS.get(name.parent.type, "") in (None, name.role)


def given_function(holder: Part) -> Part | None:
    """The function that a declaration, assignment, pair or field gives its name, if it is one."""
    if holder.type in FUNCTIONS:
        return holder
    if holder.type not in (
        "variable_declarator",
        "assignment_expression",
        "pair",
        "field_definition",
    ):
        return None
    value = holder.get("value") or holder.get("right")
    return value.bare() if value is not None and value.bare().type in FUNCTION_VALUES else None


def names_in(part: Part) -> Iterator[Part]:
    """The variables that a declaration declares, or that a pattern gives values to."""
    if part.type in ("identifier", "shorthand_property_identifier_pattern"):
        yield part
    elif part.type == "pair_pattern":
        yield from names_in(part["value"])
    elif (target := part.get("name") or part.get("left")) is not None:
        yield from names_in(target)
    elif part.type not in ACCESSES:
        for child in part.children:
            yield from names_in(child)


def variables_of(function: Part) -> set[str]:
    """The names that a function declares with `var`."""
    return {
        name.text
        for part in function.descendants()
        if part.enclosing is function and part.has("var")
        for name in names_in(part)
    }


def kind_of(enclosing: Part) -> str:
    """Gives "function" if it can be lowered to block, and otherwise its kind, for a message."""
    if enclosing.type not in FUNCTIONS:
        return "the top level" if enclosing.type == "program" else "a class field or static block"
    for keyword, kind in (
        ("async", "an async function"),
        ("*", "a generator"),
        ("get", "a getter"),
        ("static get", "a getter"),
        ("set", "a setter"),
    ):
        if enclosing.has(keyword):
            return kind
    in_class = enclosing.parent.type == "class_body" and not enclosing.has("static")
    is_constructor = in_class and string_value(enclosing["name"]) == "constructor"
    return "a constructor" if is_constructor else "function"


def name_of(enclosing: Part) -> str:
    """The function's name as a stack shows it, or "" if that is not an identifier."""
    holder = (
        enclosing
        if enclosing.get("name") or given_function(enclosing.parent) is not enclosing
        else enclosing.parent
    )
    name = holder.get("name") or holder.get("key") or holder.get("property")
    return name.text if name is not None and name.text.isidentifier() else ""


def method_name(call: Part) -> str | None:
    callee = call["function"].bare()
    return callee["property"].text if callee.type == "member_expression" else None


def arguments_of(call: Part) -> list[Part]:
    given = call.get("arguments")
    return [] if given is None or given.type != "arguments" else given.children


def string_value(literal: Part) -> str:
    """The text of a name, which may be written as a string."""
    return literal.text[1:-1] if literal.type == "string" else literal.text
