"""Parses a JavaScript file, and reads its literals. All later passes share the tree."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from tree_sitter import Node, Tree

from ripresa.compiler.javascript.grammar import parse_tree
from ripresa.compiler.mapper import Unreadable, too_deep
from ripresa.compiler.plan import FilePlan
from ripresa.compiler.sources import is_json, is_typescript
from ripresa.compiler.text import FILE_START, Origin, SourceFile
from ripresa.protocol.artifact import Diagnostic

_MOST_ERRORS = 10  # Later errors are mostly caused by the first.
AS_TYPESCRIPT = "make the file TypeScript: name it .ts, or give the language as typescript"

_ANNOTATION = re.compile(r"[\w$]*\??:")
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.S)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}


def parse(path: str, text: str, origin: Origin | None = None) -> FilePlan[Tree]:
    if is_json(path):
        text = _as_module(SourceFile(path, text))
    file = FilePlan(path, text, parse_tree(text.encode()), origin=origin)
    if file.tree.root_node.has_error:
        raise Unreadable(*syntax_errors(file, file.tree.root_node))
    return file


def _as_module(file: SourceFile) -> str:
    """Turns JSON into CommonJS. As a literal it would mean something else at `"__proto__"`."""
    try:
        json.loads(file.text, parse_int=str)
    except json.JSONDecodeError as error:
        at = len(file.text[: error.pos].encode())
        problem = file.diagnostic((at, at), "syntax-error", error.msg, "correct the JSON here")
        raise Unreadable(problem) from None
    except RecursionError:
        raise Unreadable(too_deep(file, FILE_START)) from None
    return f"module.exports = JSON.parse({json.dumps(file.text)});"


def syntax_errors(file: SourceFile, root: Node) -> list[Diagnostic]:
    return [_describe(file, node) for node in islice(_errors(root), _MOST_ERRORS)]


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


def _describe(file: SourceFile, node: Node) -> Diagnostic:
    if node.is_missing:
        what = node.type if node.is_named else repr(node.type)
        return file.diagnostic(node.byte_range, "syntax-error", f"missing {what}", f"add {what}")
    text = file.excerpt(node.byte_range).partition("\n")[0][:30]
    message = f"invalid syntax at {text!r}" if node.is_error else "a statement does not end"
    fix = "correct the syntax here, or close a bracket or quote that is left open"
    if _ANNOTATION.match(text) and not is_typescript(file.path):
        fix = f"if this is a type annotation, {AS_TYPESCRIPT}; else {fix}"
    return file.diagnostic(node.byte_range, "syntax-error", message, fix)
