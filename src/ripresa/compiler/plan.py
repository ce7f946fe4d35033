"""What a language's `rules.check(plan)` and `lower.lower(plan)` receive.

A plan holds each file's syntax tree, and what the shared passes have learnt about it.

Both functions are called only when every file has parsed. They share the trees, so `check` must not
change them. `lower` comes last and may. Either may raise `RecursionError`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from ripresa.compiler.text import Position, SourceFile
from ripresa.protocol.artifact import Diagnostic, PackageImport, ParamsUse

if TYPE_CHECKING:
    import ast

    import tree_sitter

    from ripresa.compiler.analysis import Analysis

    Located = (
        ast.expr | ast.stmt | ast.arg | ast.alias | ast.keyword | ast.pattern | ast.excepthandler
    )

Tree = TypeVar("Tree")  # `ast.Module` or `tree_sitter.Tree`


@dataclass(eq=False)
class FilePlan(SourceFile, Generic[Tree]):
    tree: Tree
    # The site id of each call that may perform an operation, by the call node's position. A call
    # that the analysis could not follow is absent, so no step key may depend on this.
    sites: dict[Position, str] = field(default_factory=dict)
    # The positions of the calls that can be nothing but an operation.
    certain: set[Position] = field(default_factory=set)
    # The positions of the calls that may be of the program's own functions, whatever their names.
    own_calls: set[Position] = field(default_factory=set)
    # What `old_sites.py` predicts for the calls that look like `parallel`, `map` or `race`.
    old_fork_sites: dict[Position, str] = field(default_factory=dict)
    # The path that each relative import names. JavaScript: {"./util.js": "util.js"}. Python, by
    # dotted name: {".util": "util.py", ".lib": "lib/__init__.py"}; `from . import x` asks for ".x".
    # A Python folder without `__init__.py` has no entry. One that fails is already reported.
    imports: dict[str, str] = field(default_factory=dict)
    # Python only, by the position of the import. One that names no file is reported if it may run.
    missing_imports: dict[Position, list[Diagnostic]] = field(default_factory=dict)
    # Python only: `check` finds the imports that only dead code needs, and `lower` skips them.
    needless_imports: set[Position] = field(default_factory=set)
    # If a JavaScript file is CommonJS, its `imports` are what it requires.
    is_common_js: bool = False


@dataclass(eq=False)
class Plan(Generic[Tree]):
    entry: str
    files: dict[str, FilePlan[Tree]]  # by path, the entry first
    function: str = ""  # as in `Source`
    has_typed_signals: bool = False  # whether a `wait_signal` may be given a type
    has_typed_queries: bool = False  # whether the function of a query may have a typed parameter
    # `check` finds the packages that the program imports, by name.
    imports: dict[str, PackageImport] = field(default_factory=dict)
    optional_imports: dict[str, PackageImport] = field(default_factory=dict)  # as in `Artifact`
    packages: tuple[str, ...] = ()  # `lower` sets this, as in `Artifact`
    params: ParamsUse = field(default_factory=ParamsUse)
    analysis: Analysis | None = None  # This is set before `check`.


def python_position(node: Located) -> Position:
    return (node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


def javascript_position(node: tree_sitter.Node) -> Position:
    return node.byte_range
