"""The rules that rewrite one file. The prelude of the JavaScript guest has the other half."""

import json
from collections.abc import Iterable

from ripresa.compiler.javascript.lower.calls import TEMP, Calls, place_of
from ripresa.compiler.javascript.lower.functions import Functions
from ripresa.compiler.javascript.lower.modules import DEFAULT, Link, Modules
from ripresa.compiler.javascript.lower.reach import Reach
from ripresa.compiler.javascript.lower.survey import (
    FUNCTIONS,
    LINKS,
    RUNTIME,
    File,
    Part,
    arguments_of,
)
from ripresa.compiler.javascript.lower.writer import Piece, Rule, Writer, within

_ERROR = f"{RUNTIME}Error"
_STATEMENT_LISTS = ("program", "statement_block", "switch_case", "switch_default")


class Rewriter:
    """`reach` is None for a program in the async style."""

    def __init__(self, file: File, modules: Modules, reach: Reach | None) -> None:
        self._file = file
        self._modules = modules
        calls = Calls(reach)
        self._rules: dict[str, Rule] = {
            "hash_bang_line": lambda _: [],
            "import_statement": lambda _: [";"],
            "export_statement": _export,
            "arguments": calls.arguments,
            "catch_clause": _catch,
            "try_statement": _try,
            "throw_statement": _throw,
            "new_expression": _new_promise,
        }
        if reach is None:
            self._rules |= {
                **dict.fromkeys(FUNCTIONS, _async_function),
                **dict.fromkeys(LINKS, _misread_await),
                "identifier": self._async_name,
                "new_expression": _watched_promise,
                "await_expression": _await,
                "for_in_statement": _for_await,
                "yield_expression": _async_yield,
                "return_statement": _async_return,
            }
        else:
            functions = Functions(file, reach, calls)
            self._rules |= {
                **dict.fromkeys(FUNCTIONS, functions.lowered),
                **dict.fromkeys(("identifier", "super", "meta_property"), functions.renamed),
                **dict.fromkeys(LINKS, calls.chain),
                "unary_expression": calls.deletion,
                "expression_statement": _guard_statement,
            }

    def script(self) -> str:
        """A function from the hooks to a generator that links the file, yields, and runs it."""
        path = self._file.path
        module = self._modules.by_path[path]
        getters = "".join(f"[{json.dumps(name)}]:()=>{own}," for name, own in module.own.items())
        namespace = self._links(self._modules.exports(path).items())
        # Imported names are live, as properties of the object that `with` puts around the file.
        imports = f"with({RUNTIME}.linked({self._links(module.imports.items())}))"
        opening = (
            f"({RUNTIME}=>{{{imports if module.imports else ''}return function*{RUNTIME}_(){{"
            f'"use strict";let {TEMP};'
            f"{RUNTIME}.exports({json.dumps(path)},{{{getters}}},{namespace});yield;"
        )
        text = Writer(self._file, self._rules).text([opening, self._file.root])
        return f"{text}\n;return {self._main() if module is self._modules.entry else ''}}}}})"

    def _async_name(self, name: Part) -> list[Piece] | None:
        if not name.is_continued():
            return None
        if name.text == "await":
            return [f"await {RUNTIME}.wait("]  # `_misread_await` closes this
        if name.role == "function" and name.text in self._modules.by_path[self._file.path].imports:
            return [f"{RUNTIME}.same(", *within(name), ")"]  # or `with` would give it a `this`
        return None

    def _main(self) -> str:
        link = self._modules.main()
        if link is None:
            return 'typeof run=="function"?run:void 0'
        return f"{RUNTIME}.linked({self._links([('run', link)])}).run"

    def _links(self, links: Iterable[tuple[str, Link]]) -> str:
        resolved = ((name, self._modules.resolve(link)) for name, link in links)
        return json.dumps(sorted((name, *link) for name, link in resolved if link))


def _export(statement: Part) -> list[Piece]:
    if (declaration := statement.get("declaration")) is not None:
        return [";", declaration]
    if (value := statement.get("value")) is not None:
        return [f";const {DEFAULT}={{default:", value, "}.default;"]  # which names a function
    return [";"]


def _guard_statement(statement: Part) -> list[Piece] | None:
    """It may now begin with a parenthesis, which would continue a line that has no semicolon."""
    return [";", *within(statement)] if statement.parent.type in _STATEMENT_LISTS else None


def _catch(clause: Part) -> list[Piece]:
    parameter = clause.get("parameter")
    if parameter is not None and parameter.type == "identifier":
        return ["catch(", parameter, f"){{{RUNTIME}.caught({parameter.text});", clause["body"], "}"]
    binding: list[Piece] = [] if parameter is None else ["let ", parameter, f"={_ERROR};"]
    return [f"catch({_ERROR}){{{RUNTIME}.caught({_ERROR});", *binding, clause["body"], "}"]


def _rethrow(hook: str) -> str:
    return f"catch({_ERROR}){{throw {RUNTIME}.{hook}({_ERROR})}}"


def _try(statement: Part) -> list[Piece] | None:
    """A `finally` can swallow an error too, so the prelude sees it first."""
    finalizer = statement.get("finalizer")
    if finalizer is None:
        return None
    guarded = within(statement, end=finalizer.start)
    if statement.get("handler") is not None:
        guarded = ["try{", *guarded, "}"]
    return [*guarded, _rethrow("passing"), finalizer]


def _throw(statement: Part) -> list[Piece]:
    return [f"throw {RUNTIME}.thrown((", statement.children[0], f"),{place_of(statement)});"]


def _hooked(hook: str, holder: Part, value: Part) -> list[Piece]:
    """`holder`, with the hook applied to `value` in it."""
    before, after = within(holder, end=value.start), within(holder, start=value.end)
    return [*before, f" {RUNTIME}.{hook}((", value, "))", *after]


def _new_promise(creation: Part) -> list[Piece] | None:
    """The constructor catches what its executor throws, so the prelude sees that first."""
    given = arguments_of(creation)
    if creation["constructor"].text != "Promise" or len(given) != 1:
        return None
    if given[0].type == "spread_element":
        return None
    arguments = creation["arguments"]
    return [*within(creation, end=arguments.start), *_hooked("executor", arguments, given[0])]


def _watched_promise(creation: Part) -> list[Piece] | None:
    pieces = _new_promise(creation)
    return None if pieces is None else [f" {RUNTIME}.made(", *pieces, ")"]


def _misread_await(chain: Part) -> list[Piece] | None:
    return [*within(chain), ")"] if chain in chain.file.misread_awaits else None


def _await(expression: Part) -> list[Piece]:
    return _hooked("wait", expression, expression.children[0])


def _for_await(loop: Part) -> list[Piece] | None:
    return _hooked("each", loop, loop["right"]) if loop.has("await") else None


def _async_yield(expression: Part) -> list[Piece] | None:
    """An async generator awaits what it yields."""
    if not expression.children or not expression.owner.has("async"):
        return None
    return _hooked("each" if expression.has("*") else "wait", expression, expression.children[0])


def _async_return(statement: Part) -> list[Piece] | None:
    if not statement.children or not statement.owner.has("async"):
        return None
    # An async generator awaits what it returns.
    hook = "wait" if statement.owner.has("*") else "returned"
    return _hooked(hook, statement, statement.children[0])


def _async_function(function: Part) -> list[Piece] | None:
    if not function.has("async"):
        return None
    body = function["body"]
    is_block = body.type == "statement_block"
    block: list[Piece] = [body] if is_block else [f"{{return {RUNTIME}.returned(", body, ")}"]
    return [*within(function, end=body.start), "{try", *block, _rethrow("escaped"), "}"]
