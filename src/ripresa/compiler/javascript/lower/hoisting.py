"""Keeps a function declaration hoisted where the lowering cannot leave it a declaration.

It becomes an expression, which a declared function of ours returns. That one is hoisted in its
place, and is called at the top of the scope.
"""

from collections import Counter

from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_DECLARATIONS,
    RUNTIME,
    Part,
    variables_of,
)
from ripresa.compiler.javascript.lower.writer import Piece


def maker_of(function: Part) -> str:
    return f"{RUNTIME}Make{function.index}"


def as_maker(function: Part, name: str, expression: list[Piece]) -> list[Piece]:
    """The property gives the function its name, and no variable of that name."""
    opening = f';function {maker_of(function)}(){{return{{["{name}"]:'
    return [opening, *expression, f'}}["{name}"]}}']


def redeclared_functions(function: Part) -> list[Part]:
    """Those in its body that share a name with another or with a `var`, as a block forbids."""
    declared = [each for each in function["body"].children if each.type in FUNCTION_DECLARATIONS]
    if not declared:
        return []
    counts = Counter([*(each["name"].text for each in declared), *variables_of(function)])
    return [each for each in declared if counts[each["name"].text] > 1]


def default_function(statement: Part) -> Part | None:
    """The function of `export default function () {}`, which the grammar takes for a value."""
    value = statement.get("value") if statement.type == "export_statement" else None
    is_function = value is not None and value.type in ("function_expression", "generator_function")
    return value if is_function else None
