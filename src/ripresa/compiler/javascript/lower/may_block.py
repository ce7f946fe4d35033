"""Finds the calls and functions of a blocking program that may wait for an operation.

Only those have to become generators, which are slower to call. A name stands for every value that
is ever assigned to it, in any scope, so the answer errs towards "may". That costs only speed: a
lowered function still works wherever an ordinary one does.

A call of an unknown function, such as a parameter, may block only if something that blocks has
escaped to where that call could reach it. `escapes.py` decides that.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

import quickjs  # type: ignore[import-untyped]

from ripresa.compiler.javascript.lower.escapes import TAKES_CALLBACK, Escapes
from ripresa.compiler.javascript.lower.modules import Modules
from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_VALUES,
    FUNCTIONS,
    File,
    Part,
    arguments_of,
    given_function,
    kind_of,
    method_name,
    string_value,
)
from ripresa.protocol.javascript import LAZY_GLOBALS
from ripresa.protocol.operations import OPERATIONS


def _waits(op: str | None) -> bool:
    return op in OPERATIONS and OPERATIONS[op].mode in ("step", "scopes")


WAITING = set(filter(_waits, OPERATIONS))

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
_UNKNOWN = "unknown"  # This stands for any function that cannot be told from the source.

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
        frozenset((*names.split(), "console", "structuredClone", *LAZY_GLOBALS)),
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

    def __init__(self, files: dict[str, File], modules: Modules) -> None:
        self._globals, self._methods = built_ins()
        self._effects: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._properties: set[str] = set()
        # A proxy can answer to any name.
        self._proxied = any(
            name.text == "Proxy" for file in files.values() for name in file.of_type("identifier")
        )
        for name in modules.exported_names():
            self._give_property(name, None)
        for file in files.values():
            self._read_properties(file)
        escapes = Escapes(modules, self._properties)
        for file in files.values():
            self._read_variables(file, escapes)
            for call in file.of_type("call_expression"):
                for cause in self._causes(call):
                    self._effects[cause].append(call)
                if kind_of(call.enclosing) == "function":
                    self._effects[call].append(call.enclosing)
        self._reached = self._spread_from_ctx(files.values(), escapes)

    def __contains__(self, part: Part) -> bool:
        return part in self._reached

    def _spread_from_ctx(self, files: Iterable[File], escapes: Escapes) -> set[Hashable]:
        if escapes.operations is None:
            return spread([_UNKNOWN], self._effects)
        waiting = [call for call in escapes.operations if _waits(method_name(call))]
        reached = spread(waiting, self._effects)
        functions = (each for file in files for each in file.of_type(*FUNCTIONS))
        if escapes.any_escapes([function for function in functions if function in reached]):
            return spread([_UNKNOWN, *waiting], self._effects)
        return reached

    def _read_variables(self, file: File, escapes: Escapes) -> None:
        for name, functions in file.variables.items():
            origin_file, origin_name = origin = escapes.origin(file, name)
            self._effects[origin].append((file, name))
            is_only_imported = len(functions) == 1 and origin != (file, name)
            if not (is_only_imported and origin_name in origin_file.variables):
                for function in functions:
                    self._effects[function or _UNKNOWN].append((file, name))

    def _read_properties(self, file: File) -> None:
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
        self._effects[function or _UNKNOWN].append((".", name))

    def _causes(self, call: Part) -> list[Hashable]:
        callee = call["function"].bare()
        if waiting_site(call):
            return [_UNKNOWN]
        if callee.type in ("super", "import"):
            return []
        if callee.type != "member_expression":
            return self._causes_of_value(callee)
        name = callee["property"].text
        causes: list[Hashable] = [(".", name)]
        arguments = arguments_of(call)
        # A function under a computed key may go by the name of a built-in method.
        if name not in self._properties and (call.start, call.end) in call.file.plan.own_calls:
            return [_UNKNOWN]
        if name in TAKES_CALLBACK:
            is_spread = any(argument.type == "spread_element" for argument in arguments)
            if is_spread or self._proxied or (name in WAITING and len(arguments) > 1):
                return [_UNKNOWN]
            for callback in arguments[TAKES_CALLBACK[name] :][:1]:
                causes += self._causes_of_value(callback.bare())
            return causes
        if name in WAITING or name == "apply":
            return [_UNKNOWN]
        if self._is_global(callee["object"]):
            return causes
        is_known = name in self._methods or name in self._properties
        return causes if is_known and not self._proxied else [_UNKNOWN]

    def _causes_of_value(self, value: Part) -> list[Hashable]:
        if value.type in FUNCTION_VALUES:
            return [value]
        if value.type == "identifier" and value.text in value.file.variables:
            return [(value.file, value.text)]
        return [] if self._is_global(value) else [_UNKNOWN]

    def _is_global(self, value: Part) -> bool:
        name = value.text if value.type == "identifier" else ""
        return name in self._globals and name != "globalThis" and name not in value.file.variables
