"""Parses a Python file. All later passes share the tree."""

import ast

from ripresa.compiler.interpreter import undisturbed
from ripresa.compiler.mapper import Unreadable, too_deep
from ripresa.compiler.plan import FilePlan
from ripresa.compiler.text import FILE_START, SourceFile
from ripresa.protocol.artifact import Diagnostic

_FIX = "correct the Python syntax here"


def parse(path: str, text: str) -> FilePlan[ast.Module]:
    file = SourceFile(path, text)
    if (null := file.data.find(0)) >= 0:
        message = "the source has a null character"
        raise Unreadable(file.diagnostic((null, null + 1), "syntax-error", message, "remove it"))
    try:
        with undisturbed():
            # With a real file's name, CPython would count an error's column in that file's text.
            return FilePlan(path, text, ast.parse(text, "<program>"))
    except SyntaxError as error:
        raise Unreadable(syntax_error(path, error)) from None
    except (RecursionError, MemoryError):  # The parser raises these when its stack is full.
        raise Unreadable(too_deep(file, FILE_START)) from None


def syntax_error(path: str, error: SyntaxError) -> Diagnostic:
    column = max(error.offset or 1, 1)
    end = error.end_offset if error.end_lineno == error.lineno else None
    length = max((end or 0) - column, 1)
    return Diagnostic("syntax-error", error.msg, path, error.lineno or 1, column, length, _FIX)
