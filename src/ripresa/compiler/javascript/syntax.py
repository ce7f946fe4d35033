"""Parses a JavaScript file, and reads its literals. All later passes share the tree."""

import re
from collections.abc import Iterator
from itertools import islice

from tree_sitter import Node, Tree

from ripresa.compiler.javascript.grammar import parse_tree
from ripresa.compiler.mapper import Unreadable
from ripresa.compiler.plan import FilePlan
from ripresa.protocol.artifact import Diagnostic

_MOST_ERRORS = 10  # Later errors are mostly caused by the first.

_ANNOTATION = re.compile(r"[\w$]*\??:")
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.S)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}


def parse(path: str, text: str) -> FilePlan[Tree]:
    file = FilePlan(path, text, parse_tree(text.encode()))
    if file.tree.root_node.has_error:
        errors = islice(_errors(file.tree.root_node), _MOST_ERRORS)
        raise Unreadable(*(_describe(file, node) for node in errors))
    return file


def unescape(written: str) -> str:
    """The text that the inside of a string or template literal stands for."""

    def character(match: re.Match[str]) -> str:
        digits = match[1] or match[2] or match[3]
        return chr(int(digits, 16)) if digits else _ESCAPED.get(match[4], match[4])

    if "\\" not in written:
        return written
    units = _ESCAPE.sub(character, written).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "surrogatepass")  # joins the halves of each pair


def _errors(root: Node) -> Iterator[Node]:
    """The innermost nodes that are wrong or missing, in order."""
    pending = [root]
    while pending:
        node = pending.pop()
        inner = [child for child in node.children if child.has_error]
        if inner:
            pending += reversed(inner)
        else:
            yield node


def _describe(file: FilePlan[Tree], node: Node) -> Diagnostic:
    if node.is_missing:
        what = node.type if node.is_named else repr(node.type)
        return file.diagnostic(node.byte_range, "syntax-error", f"missing {what}", f"add {what}")
    text = file.excerpt(node.byte_range).partition("\n")[0][:30]
    message = f"invalid syntax at {text!r}" if node.is_error else "a statement does not end"
    fix = "correct the JavaScript syntax here, or close a bracket or quote that is left open"
    if _ANNOTATION.match(text):
        fix = f"if this is a type annotation, remove it, as programs are not TypeScript; else {fix}"
    return file.diagnostic(node.byte_range, "syntax-error", message, fix)
