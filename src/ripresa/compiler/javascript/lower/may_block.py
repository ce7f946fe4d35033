"""Finds the calls and functions of a blocking program that may wait for an operation.

Only those have to become generators, which are slower to call. A name stands for every value that
is ever assigned to it, in any scope, so the answer errs towards "may". That costs only speed: a
lowered function still works wherever an ordinary one does.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

import quickjs  # type: ignore[import-untyped]

from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_VALUES,
    File,
    Part,
    arguments_of,
    given_function,
    kind_of,
    string_value,
)
from ripresa.protocol.operations import OPERATIONS

WAITING = {op for op, operation in OPERATIONS.items() if operation.mode in ("step", "scopes")}

# The built-ins that the guest lets a callback block in, with the callback's position.
TAKES_CALLBACK = {
    **dict.fromkeys(("every", "filter", "flatMap", "forEach", "map", "some"), 0),
    **dict.fromkeys(("find", "findIndex", "findLast", "findLastIndex"), 0),
    **dict.fromkeys(("reduce", "reduceRight"), 0),
    **dict.fromkeys(("from", "groupBy"), 1),
}
_NEVER_FUNCTIONS = {
    "array",
    "false",
    "null",
    "number",
    "object",
    "string",
    "template_string",
    "true",
}
_SITE_OPS = re.compile(r"/([\w+]+)")  # as in "run/call:orders.get~2" or "run/call+sleep"
_ALWAYS = "always"

_LIST_BUILTINS = """
const kinds = [Array, Date, Function, Iterator, Map, Number, Object, Promise, RegExp, Set, String];
const holders = [JSON, Math, ...kinds, ...kinds.map((kind) => kind.prototype)];
[[globalThis], holders].map((list) => list.flatMap(Object.getOwnPropertyNames).join(" ")).join("|")
"""


@cache
def built_ins() -> tuple[frozenset[str], frozenset[str]]:
    """The names of the guest's globals, and of the methods that never call an operation."""
    names, methods = quickjs.Context().eval(_LIST_BUILTINS).split("|")
    return (
        frozenset((*names.split(), "console", "structuredClone")),
        frozenset((*methods.split(), "next", *OPERATIONS)) - WAITING - {"apply"},
    )


def waiting_site(call: Part) -> str | None:
    """The site id of a call that the compiler knows as an operation that the program waits for."""
    site = call.file.plan.sites.get((call.start, call.end))
    ops = _SITE_OPS.search(site or "")
    return site if ops and not WAITING.isdisjoint(ops[1].split("+")) else None


def spread(causes: Iterable[Hashable], effects: dict[Hashable, list[Hashable]]) -> set[Hashable]:
    """The transitive closure of `causes`, where `effects` has what each one leads to."""
    reached = set(causes)
    todo = list(reached)
    while todo:
        for effect in effects.get(todo.pop(), ()):
            if effect not in reached:
                reached.add(effect)
                todo.append(effect)
    return reached


class MayBlock:
    """The set of calls and functions that may block. Ask it with `in`."""

    def __init__(self, files: dict[str, File], exported: set[str]) -> None:
        self._globals, self._methods = built_ins()
        self._effects: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._properties: set[str] = set()
        # A proxy can answer to any name.
        self._proxied = any(
            name.text == "Proxy" for file in files.values() for name in file.of_type("identifier")
        )
        for name in exported:
            self._give_property(name, None)
        for file in files.values():
            self._read_names(file)
        for file in files.values():
            for call in file.of_type("call_expression"):
                for cause in self._causes(call):
                    self._effects[cause].append(call)
                if kind_of(call.enclosing) == "function":
                    self._effects[call].append(call.enclosing)
        self._reached = spread([_ALWAYS], self._effects)

    def __contains__(self, part: Part) -> bool:
        return part in self._reached

    def _read_names(self, file: File) -> None:
        for name, functions in file.variables.items():
            for function in functions:
                self._effects[function or _ALWAYS].append((file, name))
        for method in file.of_type("method_definition"):
            is_getter = kind_of(method) == "a getter"
            self._give_property(string_value(method["name"]), None if is_getter else method)
        for holder in file.of_type("pair", "field_definition"):
            value = holder.get("value")
            if value is not None and value.type not in _NEVER_FUNCTIONS:
                key = holder.get("key") or holder["property"]
                self._give_property(string_value(key), given_function(holder))
        for holder in file.of_type("assignment_expression", "augmented_assignment_expression"):
            if holder["left"].type == "member_expression":
                self._give_property(holder["left"]["property"].text, given_function(holder))
        # Any string in the source may become the key of a property that holds a function.
        for part in file.of_type("shorthand_property_identifier", "string_fragment"):
            self._give_property(part.text, None)

    def _give_property(self, name: str, function: Part | None) -> None:
        self._properties.add(name)
        self._effects[function or _ALWAYS].append((".", name))

    def _causes(self, call: Part) -> list[Hashable]:
        callee = call["function"].bare()
        if waiting_site(call):
            return [_ALWAYS]
        if callee.type in ("super", "import"):
            return []
        if callee.type != "member_expression":
            return self._causes_of_value(callee)
        name = callee["property"].text
        causes: list[Hashable] = [(".", name)]
        arguments = arguments_of(call)
        if name in TAKES_CALLBACK:
            is_spread = any(argument.type == "spread_element" for argument in arguments)
            if is_spread or self._proxied or (name in WAITING and len(arguments) > 1):
                return [_ALWAYS]
            for callback in arguments[TAKES_CALLBACK[name] :][:1]:
                causes += self._causes_of_value(callback.bare())
            return causes
        if name in WAITING or name == "apply":
            return [_ALWAYS]
        if self._is_global(callee["object"]):
            return causes
        is_known = name in self._methods or name in self._properties
        return causes if is_known and not self._proxied else [_ALWAYS]

    def _causes_of_value(self, value: Part) -> list[Hashable]:
        if value.type in FUNCTION_VALUES:
            return [value]
        if value.type == "identifier" and value.text in value.file.variables:
            return [(value.file, value.text)]
        return [] if self._is_global(value) else [_ALWAYS]

    def _is_global(self, value: Part) -> bool:
        name = value.text if value.type == "identifier" else ""
        return name in self._globals and name != "globalThis" and name not in value.file.variables
