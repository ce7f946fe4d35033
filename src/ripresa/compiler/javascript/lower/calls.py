"""Lowers calls.

A call of an operation announces where it is. In the blocking style, a call that may block becomes a
`yield*`.
"""

import json

from ripresa.compiler.javascript.lower.may_block import MayBlock, waiting_site
from ripresa.compiler.javascript.lower.parameters import shares_a_changing_parameter
from ripresa.compiler.javascript.lower.survey import (
    ACCESSES,
    FUNCTIONS,
    LINKS,
    RUNTIME,
    Part,
    name_of,
)
from ripresa.compiler.javascript.lower.writer import Piece, inside, within
from ripresa.protocol.step_keys import function_label

# This temporary is always read straight after it is set, so one serves a whole file.
TEMP = f"{RUNTIME}Temp"


def place_of(part: Part) -> str:
    return json.dumps(f"{part.file.path}:{part.line}")


def argument_list(call: Part) -> list[Piece]:
    """The call's arguments.

    An announcement wraps the last one, so that no other call can come between it and the call that
    it describes.
    """
    arguments = call["arguments"]
    if arguments.type != "arguments":
        return [f"...{RUNTIME}.list", arguments]  # a tagged template
    announce = _announcement(call)
    if announce is None:
        return inside(arguments)
    if not arguments.children:
        return [f"{announce}void 0)"]
    last = arguments.children[-1]
    value = last.children[0] if last.type == "spread_element" else last
    before = within(arguments, arguments.start + 1, last.start)
    return [*before, "" if value is last else "...", announce, value, ")"]


def _announcement(call: Part) -> str | None:
    """The start of a call of the guest's `at`, which saves it the cost of reading the stack."""
    plan, position = call.file.plan, (call.start, call.end)
    old_fork_site = plan.old_fork_sites.get(position)
    if waiting_site(call):
        place, caller = place_of(call), json.dumps(name_of(call.enclosing) or "<anonymous>")
    elif old_fork_site:
        place = caller = "null"
    else:
        return None
    # If the callee is not an operation, a later call would pick up this function's name.
    label = _label_of(call.enclosing) if position in plan.certain else None
    return f"{RUNTIME}.at({place},{caller},{json.dumps(label)},{json.dumps(old_fork_site)},"


def _label_of(function: Part) -> str | None:
    """The function's part of a step key, or None if only the stack can tell.

    For a call that the analysis missed, the guest takes the name from the stack. A key must be the
    same either way, so this answers only for the forms whose name on the stack is beyond doubt.
    """
    if function.type not in FUNCTIONS:
        return None
    if shares_a_changing_parameter(function, function.get("parameters") or function["parameter"]):
        return None  # Lowering may move its body into an arrow function, which has no name.
    name = name_of(function)
    if function.type == "method_definition":
        is_plain = name != "constructor" and not (function.has("get") or function.has("set"))
        return function_label(name) if name and is_plain else None
    if function.get("name") or function.parent.type in ("variable_declarator", "pair"):
        return function_label(name) if name and name != "__proto__" else None
    return function_label("") if function.parent.type in ("arguments", "array") else None


class Calls:
    def __init__(self, may_block: MayBlock | None) -> None:
        self._may_block = may_block

    def blocks(self, part: Part) -> bool:
        """Whether this is a call that becomes a `yield*`."""
        may_block = self._may_block
        return may_block is not None and part in may_block and part.enclosing in may_block

    def chain(self, top: Part) -> list[Piece] | None:
        """Rewrites `a.b(c)?.d[e]` as one, because a `?.` skips all the links that follow it."""
        links = [] if top.is_continued() else _links(top)
        return self._unrolled(links, "") if any(map(self.blocks, links)) else None

    def arguments(self, arguments: Part) -> list[Piece] | None:
        call = arguments.parent
        if call.type == "call_expression" and _announcement(call):
            return ["(", *argument_list(call), ")"]
        return None

    def deletion(self, unary: Part) -> list[Piece] | None:
        links = _links(unary["argument"].bare()) if unary.has("delete") else []
        return self._unrolled(links, "delete ") if any(map(self.blocks, links)) else None

    def _unrolled(self, links: list[Part], operator: str) -> list[Piece]:
        guards: list[Piece] = []
        base = _target(links[0])
        if links[0].type == "call_expression" and _is_plain_access(base.bare()):
            links = [*_links(base.bare()), *links]  # parentheses keep the receiver
            base = _target(links[0])
        value: list[Piece] = [base]
        access: list[Piece] = []  # the last link, held back in case it is called as a method
        for link in links:
            optional = _is_optional(link)
            if link.type in ACCESSES:
                value += access
                if optional:
                    guards += [f"({TEMP}=", *value, ")==null||"]
                    value = [TEMP]
                key = link.get("index")
                # The bracket is copied so that it stays on its line, where a `++` may follow.
                closing = slice(link.end - 1, link.end)
                access = [".", link["property"]] if key is None else ["[", key, closing]
                continue
            if optional:
                guards += [f"({TEMP}=[", *_receiver_and_function(value, access), "])[1]==null||"]
                value = _invoked(link, [f"{TEMP}[0],{TEMP}[1]"])
            elif self.blocks(link):
                value = _invoked(link, _receiver_and_function(value, access))
            else:
                value += [*access, link["arguments"]]
            access = []
        if not guards:
            return [operator, *value, *access]
        skipped = "true" if operator else "void 0"
        return ["(", *guards, f"false?{skipped}:{operator}", *value, *access, ")"]


def _invoked(call: Part, target: list[Piece]) -> list[Piece]:
    return [f"(yield*{RUNTIME}.call(", *target, ",[", *argument_list(call), "]))"]


def _receiver_and_function(value: list[Piece], access: list[Piece]) -> list[Piece]:
    if not access:
        return ["void 0,", *value]
    return [f"{TEMP}=", *value, f",{TEMP}", *access]


def _target(link: Part) -> Part:
    return link["function" if link.type == "call_expression" else "object"]


def _links(top: Part) -> list[Part]:
    links = []
    while top.type in LINKS:
        links.append(top)
        top = _target(top)
    return links[::-1]


def _is_optional(link: Part) -> bool:
    return any(child.type == "optional_chain" for child in link.children)


def is_optional_access(part: Part) -> bool:
    return part.type in ACCESSES and not _is_plain_access(part)


def _is_plain_access(part: Part) -> bool:
    return part.type in ACCESSES and not any(map(_is_optional, _links(part)))
