"""Finds TypeScript in a JavaScript file, where it is valid code that means something else."""

import re
from collections.abc import Iterator

from ripresa.compiler.javascript.lower.survey import File, Part
from ripresa.compiler.javascript.syntax import AS_TYPESCRIPT
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.operations import OPERATIONS

_TYPE_ARGUMENTS = re.compile(rb"""<(?!\s*[<=])[\w$\x80-\xff\s.,:;|&<>'"\[\]{}]{1,500}>\(""")


def type_arguments(file: File) -> Iterator[Diagnostic]:
    """JavaScript reads `f<T>(x)` as `f < T > x`, which calls nothing and gives `false`."""
    for comparison in file.of_type("binary_expression"):
        if not comparison.has("<") or file.plan.origin:
            continue
        callee = comparison["left"]
        while callee.type == "await_expression":
            callee = callee.children[0]
        found = _TYPE_ARGUMENTS.match(file.plan.data, callee.end)
        if found and found[0].count(b"<") == found[0].count(b">") and _is_sure(comparison, callee):
            message = "JavaScript has no type arguments: this compares, and calls nothing"
            fix = f"remove them, or {AS_TYPESCRIPT}"
            at = (callee.end, found.end() - 1)
            yield file.plan.diagnostic(at, "unsupported-syntax", message, fix)


def _is_sure(comparison: Part, callee: Part) -> bool:
    """Minified code has the likes of `f(a<b,c>(d))`, so other forms count only on an operation."""
    if callee.type not in ("identifier", "member_expression"):
        return False
    if comparison.role == "left" and comparison.parent.has(">"):
        return comparison["right"].type != "number"
    if callee.type == "identifier":
        return False
    return callee["object"].text.endswith("ctx") and callee["property"].text in OPERATIONS
