"""Keeps a function declaration hoisted where the lowering cannot leave it a declaration.

The function becomes an expression, which a generated *maker* function returns. The maker is a
declaration, so it is hoisted and can be called at the top of the scope.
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
    """Writes the maker. A property gives the function its name without declaring a variable."""
    opening = f';function {maker_of(function)}(){{return{{["{name}"]:'
    return [opening, *expression, f'}}["{name}"]}}']


def redeclared_functions(function: Part) -> list[Part]:
    """The functions in its body that share a name with another, or with a `var`.

    A function body allows that, but the block that lowering wraps it in would not.
    """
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
