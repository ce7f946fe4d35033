"""The rules that rewrite one file. The prelude of the JavaScript guest has the other half."""

import json
from collections.abc import Iterable

from ripresa.compiler.javascript.lower.bodies import ERROR, Bodies, rethrow
from ripresa.compiler.javascript.lower.calls import TEMP, Calls, place_of
from ripresa.compiler.javascript.lower.functions import Functions
from ripresa.compiler.javascript.lower.hoisting import as_maker, default_function, maker_of
from ripresa.compiler.javascript.lower.imports import IMPORTS, Imports
from ripresa.compiler.javascript.lower.may_block import MayBlock
from ripresa.compiler.javascript.lower.modules import DEFAULT, MODULE, Link, Modules
from ripresa.compiler.javascript.lower.survey import (
    FUNCTIONS,
    LINKS,
    RUNTIME,
    File,
    Part,
    arguments_of,
)
from ripresa.compiler.javascript.lower.writer import Piece, Rule, Writer, in_place_of, within
from ripresa.protocol.javascript import ABSENT_GLOBALS, IMPORT_A_FILE

_STATEMENT_LISTS = ("program", "statement_block", "switch_case", "switch_default")


class Rewriter:
    """`may_block` is None for a program in the async style."""

    def __init__(self, file: File, modules: Modules, may_block: MayBlock | None) -> None:
        self._file = file
        self._modules = modules
        self._imports = Imports(modules.by_path[file.path])
        bodies = Bodies(watches_async=may_block is None)
        calls = Calls(may_block)
        self._rules: dict[str, Rule] = {
            "hash_bang_line": lambda _: [],
            "import_statement": lambda _: [";"],
            "export_statement": _export,
            "import": lambda _: [_refusal("import()", IMPORT_A_FILE)],
            "meta_property": _import_meta,
            "arguments": calls.arguments,
            "catch_clause": _catch,
            "try_statement": _try,
            "throw_statement": _throw,
            "new_expression": lambda each: _inner_new(each) or _new_promise(each),
        }
        if may_block is None:
            self._rules |= {
                **dict.fromkeys(FUNCTIONS, bodies.rewritten),
                "shorthand_property_identifier": self._imports.renamed,
                **dict.fromkeys((*LINKS, "update_expression"), _misread_await),
                "identifier": self._async_name,
                "new_expression": lambda each: _inner_new(each) or _watched_promise(each),
                "await_expression": _await,
                "for_in_statement": _for_await,
                "yield_expression": _async_yield,
                "return_statement": _async_return,
            }
        else:
            functions = Functions(file, may_block, calls)
            self._rules |= {
                **dict.fromkeys(
                    FUNCTIONS, lambda each: functions.lowered(each) or bodies.rewritten(each)
                ),
                **dict.fromkeys(("this", "super"), functions.renamed),
                "meta_property": lambda each: _import_meta(each) or functions.renamed(each),
                **dict.fromkeys(
                    ("identifier", "shorthand_property_identifier"),
                    lambda name: functions.renamed(name) or self._imports.renamed(name),
                ),
                **dict.fromkeys(LINKS, calls.chain),
                "unary_expression": calls.deletion,
                "expression_statement": _guard_statement,
            }

    def script(self, *, is_imported: bool) -> str:
        """The lowered file.

        It is a function that takes the guest's hooks and gives a generator, which declares the
        file's exports, yields, and then runs its statements.
        """
        path = self._file.path
        module = self._modules.by_path[path]
        getters = "".join(
            f"[{json.dumps(name)}]:()=>{self._imports.value_of(variable)},"
            for name, variable in module.own.items()
        )
        namespace = self._links(self._modules.exports(path).items())
        opening = f'({RUNTIME}=>function*{RUNTIME}_(){{"use strict";let {TEMP};'
        if module.imports:
            opening += f"const {IMPORTS}={RUNTIME}.readers({self._links(module.imports.items())});"
        for function in filter(None, map(default_function, self._file.root.children)):
            opening += f"const {DEFAULT}={maker_of(function)}();"
        linking = f"{RUNTIME}.exports({json.dumps(path)},{{{getters}}},{namespace});yield;"
        ending = f"\n;return {self._main() if module is self._modules.entry else ''}"
        if module.is_common_js:
            opening += self._common_js_opening()
            start = f"yield {json.dumps(path)}" if is_imported else ""
            ending += f"}});{linking}{start}"
        else:
            opening += linking
        text = Writer(self._file, self._rules).text([opening, self._file.root])
        return f"{text}{ending}}})"

    def _common_js_opening(self) -> str:
        """Its statements go in a function, which the first `require` or import calls."""
        paths = "".join(
            f"[{json.dumps(name)}]:{json.dumps(path)},"
            for name, path in self._file.plan.imports.items()
            if self._modules.by_path[path].is_common_js
        )
        return (
            f"const {MODULE}={RUNTIME}.commonJs({json.dumps(self._file.path)},"
            f"{{__proto__:null,{paths}}},function {RUNTIME}_(exports,require,module){{"
        )

    def _async_name(self, name: Part) -> list[Piece] | None:
        if name.is_continued() and name.text == "await":
            return [f"await {RUNTIME}.wait("]  # `_misread_await` closes this
        return self._imports.renamed(name)

    def _main(self) -> str:
        link = self._modules.main()
        if link is None:
            return 'typeof run=="function"?run:void 0'
        return f"{RUNTIME}.readers({self._links([('run', link)])}).run()"

    def _links(self, links: Iterable[tuple[str, Link]]) -> str:
        resolved = ((name, self._modules.resolve(link)) for name, link in links)
        return json.dumps(sorted((name, *link) for name, link in resolved if link))


def _export(statement: Part) -> list[Piece]:
    if (declaration := statement.get("declaration")) is not None:
        return [";", declaration]
    if (function := default_function(statement)) is not None:
        return as_maker(function, "default", [function])
    if (value := statement.get("value")) is not None:
        # The property gives an anonymous function the name "default".
        return [f";const {DEFAULT}={{default:", value, "}.default;"]
    return [";"]


def _refusal(what: str, fix: str) -> str:
    return f"{RUNTIME}.refuse({json.dumps(f'programs have no {what}; {fix}')})"


def _import_meta(meta: Part) -> list[Piece] | None:
    """The engine runs each file as a script, in which this would be a syntax error."""
    if not meta.text.startswith("import"):
        return None
    return in_place_of(meta, _refusal("import.meta", ABSENT_GLOBALS["process"]))


def _guard_statement(statement: Part) -> list[Piece] | None:
    """Puts a semicolon before a statement.

    Lowering may make it begin with a parenthesis, which would continue the line before.
    """
    return [";", *within(statement)] if statement.parent.type in _STATEMENT_LISTS else None


def _catch(clause: Part) -> list[Piece]:
    parameter = clause.get("parameter")
    if parameter is not None and parameter.type == "identifier":
        return ["catch(", parameter, f"){{{RUNTIME}.caught({parameter.text});", clause["body"], "}"]
    binding: list[Piece] = [] if parameter is None else ["let ", parameter, f"={ERROR};"]
    return [f"catch({ERROR}){{{RUNTIME}.caught({ERROR});", *binding, clause["body"], "}"]


def _try(statement: Part) -> list[Piece] | None:
    """A `finally` can swallow an error too, so the prelude sees it first."""
    finalizer = statement.get("finalizer")
    if finalizer is None:
        return None
    guarded = within(statement, end=finalizer.start)
    if statement.get("handler") is not None:
        guarded = ["try{", *guarded, "}"]
    return [*guarded, rethrow("passing"), finalizer]


def _throw(statement: Part) -> list[Piece]:
    return [f"throw {RUNTIME}.thrown((", statement.children[0], f"),{place_of(statement)});"]


def _hooked(hook: str, holder: Part, value: Part) -> list[Piece]:
    """Writes `holder` with a call of the hook around its part `value`."""
    before, after = within(holder, end=value.start), within(holder, start=value.end)
    return [*before, f" {RUNTIME}.{hook}((", value, "))", *after]


def _inner_new(creation: Part) -> list[Piece] | None:
    """QuickJS misreads `new new A(1)(2)`."""
    return ["(", *within(creation), ")"] if creation.is_constructed() else None


def _new_promise(creation: Part) -> list[Piece] | None:
    """The constructor catches what its executor throws, so the prelude sees that first."""
    given = arguments_of(creation)
    if creation["constructor"].text != "Promise" or len(given) != 1:
        return None
    if given[0].type == "spread_element":
        return None
    # The name may stand for a class of the program's own, so the hook is shown what it is.
    before = within(creation, end=creation["arguments"].start)
    return [*before, f"({RUNTIME}.executor(", creation["constructor"], ",", given[0], "))"]


def _watched_promise(creation: Part) -> list[Piece] | None:
    pieces = _new_promise(creation)
    return None if pieces is None else [f" {RUNTIME}.made(", *pieces, ")"]


def _misread_await(chain: Part) -> list[Piece] | None:
    return [*within(chain), ")"] if chain in chain.file.misread_awaits else None


def _await(expression: Part) -> list[Piece]:
    return _hooked("wait", expression, expression.children[0])


def _for_await(loop: Part) -> list[Piece] | None:
    # In `for (await using x of list)`, the list itself is not awaited.
    return _hooked("each", loop, loop["right"]) if loop.tokens[1] == "await" else None


def _async_yield(expression: Part) -> list[Piece] | None:
    """An async generator awaits what it yields."""
    if not expression.children or not expression.enclosing.has("async"):
        return None
    return _hooked("each" if expression.has("*") else "wait", expression, expression.children[0])


def _async_return(statement: Part) -> list[Piece] | None:
    if not statement.children or not statement.enclosing.has("async"):
        return None
    # An async generator awaits what it returns.
    hook = "wait" if statement.enclosing.has("*") else "returned"
    return _hooked(hook, statement, statement.children[0])
