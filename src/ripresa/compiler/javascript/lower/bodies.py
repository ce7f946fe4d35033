"""Wraps a function's body when lowering has to put code before it or around it.

An async function gets a `try`, which tells the prelude of the error that rejects its promise.
"""

from ripresa.compiler.javascript.lower.hoisting import as_maker, maker_of, redeclared_functions
from ripresa.compiler.javascript.lower.parameters import (
    copied_parameters,
    may_throw,
    mentioned_in,
    moved,
    shares_a_changing_parameter,
)
from ripresa.compiler.javascript.lower.survey import RUNTIME, Part, variables_of
from ripresa.compiler.javascript.lower.writer import Piece, within

ERROR = f"{RUNTIME}Error"


def rethrow(hook: str) -> str:
    return f"catch({ERROR}){{throw {RUNTIME}.{hook}({ERROR})}}"


class Bodies:
    def __init__(self, *, watches_async: bool) -> None:
        self._watches_async = watches_async
        # Declarations that must become expressions. They are added as their function is written.
        self._redeclared: set[Part] = set()

    def rewritten(self, function: Part) -> list[Piece] | None:
        parameters = function.get("parameters") or function["parameter"]
        is_watched = self._watches_async and function.has("async")
        moves = _moves_parameters(function, parameters, is_watched)
        if not (is_watched or moves or function in self._redeclared):
            return None
        head = within(function, end=parameters.start)
        tail = within(function, start=parameters.start)
        if is_watched or moves:
            tail = self._around_body(function, parameters, is_watched, moves)
        if function not in self._redeclared:
            return [*head, *tail]
        name = function["name"]
        return as_maker(function, name.text, [*within(function, end=name.start), *tail])

    def _around_body(
        self, function: Part, parameters: Part, is_watched: bool, moves: bool
    ) -> list[Piece]:
        signature = within(function, parameters.start, function["body"].start)
        has_own_scope = moves and not function.has("async")
        block = (
            _in_arrow(function, parameters) if has_own_scope else self._block(function, is_watched)
        )
        if moves:
            plain, binding = moved(parameters)
            signature = [plain, "=>" if function.type == "arrow_function" else ""]
            block = ["{", *binding, *block, "}"]
        if is_watched:
            block = ["{try", *block, rethrow("escaped"), "}"]
        return [*signature, *block]

    def _block(self, function: Part, is_watched: bool) -> list[Piece]:
        body = function["body"]
        if body.type != "statement_block":
            return [f"{{return {RUNTIME}.returned(" if is_watched else "{return(", body, ")}"]
        redeclared = redeclared_functions(function)
        self._redeclared.update(redeclared)
        hoisted = "".join(f"var {each['name'].text}={maker_of(each)}();" for each in redeclared)
        return [f"{{{hoisted}", *within(body, body.start + 1)]


def _moves_parameters(function: Part, parameters: Part, is_watched: bool) -> bool:
    """Whether the parameters have to be bound inside the body.

    That is needed to bring their errors inside an async function's `try`, and to keep QuickJS from
    copying one that changes.
    """
    if function.has("*") or not may_throw(parameters):
        # A generator binds its parameters when it is called, but runs its body only later.
        return False
    if not (is_watched or shares_a_changing_parameter(function, parameters)):
        return False
    if not function.has("async"):
        return True
    # An async function's body cannot go in an arrow, which would take more turns to end. Without
    # one, its parameters would see its `var`s.
    hoisted = {each["name"].text for each in redeclared_functions(function)}
    if hoisted and not is_watched:
        # One of those functions may be lowered to block, and must then stay a declaration.
        return False
    return mentioned_in(parameters).isdisjoint(hoisted | variables_of(function))


def _in_arrow(function: Part, parameters: Part) -> list[Piece]:
    copied = copied_parameters(function, parameters)
    return [f"return(({copied})=>", function["body"], f")({copied})"]
