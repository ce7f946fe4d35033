"""Takes a workflow, and the definitions that it reaches, out of the app's modules."""

import ast
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ripresa.protocol.artifact import Diagnostic, Source
from ripresa.protocol.python import DECLARED

# Gives the kind and the name under which the app has registered an object, if it has.
Declared = Callable[[object], tuple[str, str] | None]


def extract(function: Callable[..., Any], declared: Declared) -> tuple[Source, list[Diagnostic]]:
    """The workflow's source, with what keeps it out of the sandbox. It reads one module only."""
    path = Path(inspect.getfile(function))
    lines = path.read_text().splitlines()
    body = ast.parse("\n".join(lines)).body
    kept, wanted, seen = [""] * len(lines), [function.__name__], set()
    for name in wanted:
        for node in body:
            if name not in _bound(node) or node in seen:
                continue
            seen.add(node)
            decorators = getattr(node, "decorator_list", [])
            first = decorators[0].lineno if decorators else node.lineno
            kept[first - 1 : node.end_lineno] = lines[first - 1 : node.end_lineno]
            parts: list[ast.AST] = [node]
            if decorators and (found := declared(function.__globals__[name])):
                kept[first - 1 : node.lineno - 1] = [""] * (node.lineno - first)
                kept[first - 1] = f'@{DECLARED}("{found[0]}", "{found[1]}")'
                node.decorator_list = []  # type: ignore[attr-defined]
                for each in ast.walk(node) if name != function.__name__ else ():
                    if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef):
                        start, end = each.body[0], each.body[-1].end_lineno or 0
                        kept[start.lineno - 1 : end] = [""] * (end - start.lineno + 1)
                        kept[start.lineno - 1] = " " * start.col_offset + "..."
                        each.body = []
            wanted += [n.id for p in parts for n in ast.walk(p) if isinstance(n, ast.Name)]
    text = "\n".join(kept).rstrip() + "\n"
    return Source("python", path.name, {path.name: text}, function=function.__name__), []


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {each.asname or each.name.partition(".")[0] for each in node.names}
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    return {each.id for each in names if is_assignment and isinstance(each.ctx, ast.Store)}
