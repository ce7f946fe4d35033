"""Finds the lines that `--break` names in a run's stored source."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType

from ripresa.protocol.artifact import Source
from ripresa.protocol.errors import Refused
from ripresa.util.spelling import nearest


def lines_of(place: str, source: Source) -> list[tuple[str, int]]:
    """`place` is FILE:LINE, a line of the entry, FUNCTION or FILE:FUNCTION."""
    with warnings.catch_warnings(action="ignore"):  # They would quote the source unescaped.
        return _lines_of(place, source)


def _lines_of(place: str, source: Source) -> list[tuple[str, int]]:
    file, _, target = place.rpartition(":")
    paths = _paths(file, source) if file else list(source.files)
    if target.isdecimal():
        if file and len(paths) > 1:
            raise Refused(f"--break {place} could mean {' or '.join(paths)}")
        path, line = paths[0] if file else source.entry, int(target)
        if line not in _code_lines(compile(source.files[path], path, "exec", dont_inherit=True)):
            raise Refused(f"--break {place}: the run's source has no code at {path}:{line}")
        return [(path, line)]
    functions = [
        (name, path, line)
        for path in paths
        for name, line in _functions(ast.parse(source.files[path]), "")
    ]
    found = [(path, line) for name, path, line in functions if f".{name}".endswith(f".{target}")]
    if not found:
        hint = nearest(target, tuple(name for name, _, _ in functions))
        raise Refused(f"--break {place}: the run's source has no such function; {hint}")
    return found


def _paths(file: str, source: Source) -> list[str]:
    """The stored paths that `file` may mean. It may have fewer folders than they have, or more."""
    given = PurePath(file).as_posix()
    whole = [path for path in source.files if f"/{given}".endswith(f"/{path}")]
    if whole:
        return [max(whole, key=len)]
    if partial := [path for path in source.files if path.endswith(f"/{given}")]:
        return partial
    raise Refused(f"the run's source has no file {file}; it has {', '.join(source.files)}")


def _code_lines(code: CodeType) -> set[int]:
    lines = {line for _, _, line in code.co_lines() if line}
    return lines.union(*(_code_lines(c) for c in code.co_consts if isinstance(c, CodeType)))


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, int]]:
    """Yield each function's dotted name, and the line of its first statement that executes."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            body = child.body[ast.get_docstring(child) is not None :]
            executed = (each for each in body if not isinstance(each, ast.Global | ast.Nonlocal))
            if first := next(executed, None):
                yield prefix + child.name, first.lineno
        is_named = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        yield from _functions(child, f"{prefix}{vars(child)['name']}." if is_named else prefix)
