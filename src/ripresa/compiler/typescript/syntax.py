"""Parses a TypeScript file into the tree of the JavaScript that it stands for."""

from tree_sitter import Tree

from ripresa.compiler.javascript import syntax as javascript
from ripresa.compiler.plan import FilePlan
from ripresa.compiler.text import Origin, SourceFile
from ripresa.compiler.typescript import grammar
from ripresa.compiler.typescript.edits import apply
from ripresa.compiler.typescript.erasure import Eraser


def parse(path: str, text: str) -> FilePlan[Tree]:
    return javascript.parse(path, *to_javascript(path, text))


def to_javascript(path: str, text: str) -> tuple[str, Origin]:
    """Raises `Unreadable` for a syntax error, or for TypeScript that programs may not use."""
    written = SourceFile(path, text)
    data, tree = grammar.parse(written)
    eraser = Eraser(written, data)
    output, shifts = apply(data, eraser.edits(tree.root_node))
    return output.decode(), Origin(written, shifts, frozenset(eraser.modules.exported_types))
