"""Reports what a JavaScript program may not do, and says what to write instead."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from tree_sitter import Tree

from ripresa.compiler.javascript.lower.calls import is_optional_access
from ripresa.compiler.javascript.lower.early import early_errors
from ripresa.compiler.javascript.lower.may_block import built_ins, spread, waiting_site
from ripresa.compiler.javascript.lower.modules import Modules
from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_VALUES,
    RUNTIME,
    File,
    Part,
    arguments_of,
    kind_of,
    method_name,
    string_value,
    survey,
)
from ripresa.compiler.javascript.reach import Reach, requires_in
from ripresa.compiler.javascript.resolution import is_relative
from ripresa.compiler.javascript.slips import type_arguments
from ripresa.compiler.plan import Plan
from ripresa.protocol.artifact import Diagnostic
from ripresa.protocol.javascript import (
    ABSENT_GLOBALS,
    COMMON_JS_NAMES,
    IMPORT_A_FILE,
    USE_A_CAPABILITY,
    WRITE_THE_CODE,
)

_NODE_MODULES = {
    *("assert", "buffer", "child_process", "crypto", "events", "fs", "http", "https", "net", "os"),
    *("path", "process", "querystring", "readline", "stream", "timers", "url", "util", "zlib"),
}
_LOCALE_FORMATS = ("toLocaleString", "toLocaleDateString", "toLocaleTimeString")
_LAST_MATCH = {
    *(f"${group}" for group in "123456789_"),
    *("input", "lastMatch", "lastParen", "leftContext", "rightContext"),
}

_BEFOREHAND = "get the results first, in a loop or with ctx.map, and use them here"
_GO_ASYNC = "declare run async, and await each operation"
# The built-ins whose callbacks cannot block.
_NATIVE_CALLERS = {
    **dict.fromkeys(
        ("sort", "toSorted", "replace", "replaceAll", "parse", "stringify"), _BEFOREHAND
    ),
    **dict.fromkeys(("then", "catch", "finally"), _GO_ASYNC),
}
_UNBLOCKABLE = {
    "an async function": _GO_ASYNC,
    "a generator": "return an array, or declare run async and use an async generator",
    "the top level": "move it into run",
}


def check(plan: Plan[Tree]) -> list[Diagnostic]:
    files = survey(plan)
    modules = Modules(files, plan.entry)
    found = list(_missing_exports(modules))
    is_blocking = not modules.is_async()
    reach = Reach(plan, files)
    methods = {each["name"].text for f in files.values() for each in f.of_type("method_definition")}
    known = _own_globals(files.values())
    for file in files.values():
        found += (*_names(file, reach), *_members(file, reach, methods), *_calls(file, reach))
        found += (*_syntax(file, reach), *_requires(file, modules, reach))
        found += type_arguments(file)
        found += early_errors(file, known, reach.failure)
        if is_blocking:
            found += _Blocking(file).problems()
    return sorted(found, key=lambda each: (each.file, each.line, each.column))


def available_globals() -> frozenset[str]:
    """The globals that `check` lets a program use."""
    return built_ins()[0] - {*ABSENT_GLOBALS, "eval", "Function"}


def _global(part: Part) -> str | None:
    """The global that this names, directly or through `globalThis`."""
    if part.type == "member_expression" and part["object"].type == "identifier":
        return part["property"].text if part["object"].text == "globalThis" else None
    is_name = part.type in ("identifier", "shorthand_property_identifier")
    return part.text if is_name and part.text not in part.file.variables else None


def _own_globals(files: Iterable[File]) -> set[str] | None:
    """The globals that the program may define or that have a rule here, or None for any name."""
    names = {*ABSENT_GLOBALS, RUNTIME}
    for name in (each for file in files for each in file.of_type("identifier")):
        if name.text == "globalThis":
            if name.parent.type != "member_expression":
                return None
            names.add(name.parent["property"].text)
    return names


def _missing_exports(modules: Modules) -> Iterator[Diagnostic]:
    for module in modules.by_path.values():
        for part, link in module.wanted:
            if modules.resolve(link) is None:
                offered = ", ".join(sorted(modules.exports(link.path))) or "nothing"
                message = f"{link.path} does not export {link.name}"
                yield part.diagnostic("missing-export", message, f"it exports {offered:.200}")


def _not_a_file(name: str) -> tuple[str, str, str]:
    """The code, message and fix for a module that the program does not have."""
    if is_relative(name):
        return "import-not-found", f"there is no {name!r}", "put the file in the program's folder"
    fix = f"if it only computes, put it in node_modules by the program; else {USE_A_CAPABILITY}"
    if name.startswith("node:") or name.partition("/")[0] in _NODE_MODULES:
        fix = f"programs have none of Node's modules; {USE_A_CAPABILITY}"
    return "refused-import", f"{name!r} is not a file or a package of this program", fix


def _requires(file: File, modules: Modules, reach: Reach) -> Iterator[Diagnostic]:
    for call, given in requires_in(file):
        if [each.type for each in given] != ["string"]:
            message, fix = "require is given a computed name", "write the name as a string"
            yield from reach.failure(call, "dynamic-code", message, fix)
        elif (path := file.plan.imports.get(name := string_value(given[0]))) is None:
            yield from reach.failure(call, *_not_a_file(name))
        elif not modules.by_path[path].is_common_js:
            message = f"{path} is an ES module, which require cannot load"
            yield from reach.failure(call, "refused-import", message, IMPORT_A_FILE)


def _names(file: File, reach: Reach) -> Iterator[Diagnostic]:
    for part in file.of_type("identifier", "shorthand_property_identifier"):
        if part.text.startswith(RUNTIME) or "\\" in part.text:
            message = f"a name cannot start with {RUNTIME} or hold an escape"
            yield part.diagnostic("reserved-name", message, "rename it")
        name, parent = _global(part), part.parent
        if name is None or parent.type == "export_specifier":
            continue
        if file.plan.is_common_js and name in COMMON_JS_NAMES:
            continue
        if name == "eval" or (name == "Function" and _compiles_text(part)):
            yield from reach.failure(
                part, "dynamic-code", f"{name} evaluates text as code", WRITE_THE_CODE
            )
        elif name in ABSENT_GLOBALS and not (
            parent.type == "unary_expression" and parent.has("typeof")
        ):
            yield from reach.failure(
                part, "absent-global", f"programs have no {name}", ABSENT_GLOBALS[name]
            )


def _compiles_text(function: Part) -> bool:
    """Whether `Function` is called, other than in the one way that the guest knows."""
    if function.role not in ("function", "constructor"):
        return False
    given = arguments_of(function.parent)
    return [string_value(each) for each in given] != ["return this"]


def _members(file: File, reach: Reach, own_methods: set[str]) -> Iterator[Diagnostic]:
    for member in file.of_type("member_expression"):
        name = member["property"].text
        if name == "now" and _global(member["object"]) == "performance":
            message, fix = "performance.now() would differ on replay", "use ctx.now() * 1000"
            yield from reach.failure(member, "not-replayable", message, fix, profile="durable")
        elif name == "eval" and _global(member):
            message = "eval evaluates text as code"
            yield from reach.failure(member, "dynamic-code", message, WRITE_THE_CODE)
        elif name in _LAST_MATCH and _global(member["object"]) == "RegExp":
            message = f"RegExp.{name} is always undefined here"
            fix = "keep what match or exec gives, and read the group from that"
            yield member.diagnostic("absent-global", message, fix, severity="warning")
        elif name in _LOCALE_FORMATS and name not in own_methods:
            message = f"{name} needs locale data, which programs do not have"
            yield from reach.failure(
                member["property"], "no-locale", message, ABSENT_GLOBALS["Intl"]
            )


def _calls(file: File, reach: Reach) -> Iterator[Diagnostic]:
    for call in file.of_type("call_expression", "new_expression"):
        callee = (call.get("function") or call["constructor"]).bare()
        if callee.type == "import":
            yield from reach.failure(
                call, "dynamic-code", "import() loads code at run time", IMPORT_A_FILE
            )
        elif _is_function_constructor(callee):
            yield from reach.failure(
                callee, "dynamic-code", "this constructor evaluates text as code", WRITE_THE_CODE
            )


def _is_function_constructor(callee: Part) -> bool:
    """Whether this gets at `Function` through `.constructor`, which would compile text.

    It does so only on a function or on a constructor, so `new this.constructor()` is allowed.
    """
    if callee.type != "member_expression":
        return False
    if callee["property"].text != "constructor":
        return _global(callee) == "Function" and _compiles_text(callee.with_parentheses())
    holder = callee["object"].bare()
    if holder.type == "member_expression":
        return holder["property"].text == "constructor"
    return holder.type in FUNCTION_VALUES or _function_named(holder) is not None


def _syntax(file: File, reach: Reach) -> Iterator[Diagnostic]:
    for statement in file.of_type("import_statement", "export_statement"):
        source = statement.get("source")
        name = string_value(source) if source is not None else "."
        if source is not None and not is_relative(name) and name not in file.plan.imports:
            yield source.diagnostic(*_not_a_file(name))
    holders = file.of_type("await_expression", "for_in_statement", "using_declaration")
    awaits = [part for part in holders if part.has("await")]
    for part in (*awaits, *file.misread_awaits):
        if not part.enclosing.has("async"):
            fix = "declare the function async, or drop the await"
            yield part.diagnostic("stray-await", "await is allowed only in an async function", fix)
    for arrow in file.of_type("arrow_function"):
        if arrow.is_continued():
            message = "an arrow function cannot be called or indexed as it stands"
            yield arrow.diagnostic("syntax-error", message, "put it in parentheses")
    for part in file.of_type("meta_property"):
        if part.text.startswith("import"):
            yield from reach.failure(
                part, "absent-global", "programs have no import.meta", ABSENT_GLOBALS["process"]
            )
    for part in file.of_type("jsx_element", "jsx_self_closing_element", "decorator"):
        yield part.diagnostic(
            "unsupported-syntax", "this is not standard JavaScript", "write a call"
        )
    for part in file.of_type("with_statement"):
        message = "programs run in strict mode, which has no `with`"
        yield part.diagnostic("unsupported-syntax", message, "name the object at each use")
    for part in file.of_type("return_statement", "yield_expression"):
        if part.enclosing is file.root and not (file.plan.is_common_js and part.has("return")):
            message = "this is allowed only in a function"
            yield part.diagnostic("unsupported-syntax", message, "move it into run")


def _function_named(part: Part) -> Part | None:
    """The function that this part is, or that it names if the name never has another value."""
    if part.type in FUNCTION_VALUES:
        return part
    given = part.file.variables.get(part.text, ()) if part.type == "identifier" else ()
    return given[0] if len(given) == 1 else None


class _Blocking:
    """Finds operations that are sure to be called from code that cannot block, such as a getter."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._calls = list(file.of_type("call_expression"))
        effects: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for call in self._calls:
            if (function := _function_named(call["function"].bare())) is not None:
                effects[function].append(call)
            if kind_of(call.enclosing) == "function":
                effects[call].append(call.enclosing)
        self._blocking = spread([call for call in self._calls if waiting_site(call)], effects)

    def problems(self) -> Iterator[Diagnostic]:
        own_methods = {each["name"].text for each in self._file.of_type("method_definition")}
        own_methods.update(each["key"].text for each in self._file.of_type("pair"))
        for call in self._calls:
            if call in self._blocking and (kind := kind_of(call.enclosing)) != "function":
                fix = _UNBLOCKABLE.get(kind, "move it to an ordinary method or function")
                yield call.diagnostic("cannot-block", f"an operation cannot block in {kind}", fix)
            if (
                is_optional_access(call["function"].bare())
                and call["function"].type == "parenthesized_expression"
            ):
                message = "a method in parentheses after ?. would lose its `this`"
                yield call.diagnostic("unsupported-syntax", message, "drop the parentheses")
            if (
                call.parent.type == "expression_statement"
                and call["function"].text == "Promise.reject"
            ):
                message = "in a plain run, nothing would notice this rejection"
                yield call.diagnostic("cannot-block", message, "use throw")
            name = method_name(call)
            if name in _NATIVE_CALLERS and name not in own_methods:
                yield from self._callbacks(call, name, _NATIVE_CALLERS[name])
                if name == "then" and waiting_site(call["function"].bare()["object"]):
                    message = "in a plain run, an operation gives its result, not a promise"
                    yield call.diagnostic("cannot-block", message, _GO_ASYNC)
        for creation in self._file.of_type("new_expression"):
            if _global(creation["constructor"]) == "Promise":
                yield from self._callbacks(creation, "new Promise", _GO_ASYNC)
            elif _function_named(creation["constructor"]) in self._blocking:
                message = "an operation cannot block in a constructor"
                yield creation.diagnostic(
                    "cannot-block", message, "call a factory function, without new"
                )

    def _callbacks(self, call: Part, name: str, fix: str) -> Iterator[Diagnostic]:
        for argument in arguments_of(call):
            if _function_named(argument.bare()) in self._blocking:
                message = f"an operation cannot block in a callback of {name}"
                yield argument.diagnostic("cannot-block", message, fix)
