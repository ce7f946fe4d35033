"""Finds the values that *escape*: that go where a call of an unknown function could reach them.

If neither `ctx` nor a function that blocks escapes, then no such call can block, and a library's
code can stay as it is written. Only a few plain forms count as not escaping, so this errs on the
safe side.
"""

import re
from collections import defaultdict
from typing import TypeAlias

from ripresa.compiler.javascript.lower.modules import Modules
from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_VALUES,
    FUNCTIONS,
    File,
    Part,
    arguments_of,
    method_name,
)
from ripresa.protocol.operations import OPERATIONS

# The built-ins that the guest lets a callback block in, with the callback's position.
TAKES_CALLBACK = {
    **dict.fromkeys(("every", "filter", "flatMap", "forEach", "map", "some"), 0),
    **dict.fromkeys(("find", "findIndex", "findLast", "findLastIndex"), 0),
    **dict.fromkeys(("reduce", "reduceRight"), 0),
    **dict.fromkeys(("from", "groupBy"), 1),
}
# With these, a program can give a method a name that its source does not spell.
_REFLECTION = {"Proxy", "getOwnPropertyDescriptors", "getOwnPropertyNames", "ownKeys"}
_NAMES = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern")
_DATA = ("params", "run_id")

# A name in a file. It stands for all the variables of that name, in any scope.
Variable: TypeAlias = tuple[File, str]


class Escapes:
    def __init__(self, modules: Modules, properties: set[str]) -> None:
        """`properties` has the names under which the program may keep a function."""
        self._modules = modules
        self._mentions: defaultdict[Variable, list[Part]] = defaultdict(list)
        spelled, reflects = set(properties), False
        for module in modules.by_path.values():
            file = module.file
            for name in file.of_type(*_NAMES):
                for variable in {(file, name.text), self.origin(file, name.text)}:
                    self._mentions[variable].append(name)
            for text in file.of_type("string_fragment"):
                spelled.update(re.findall(r"\w+", text.text))
            words = file.of_type(*_NAMES, "property_identifier")
            reflects = reflects or any(word.text in _REFLECTION for word in words)
        self._native_methods = set() if reflects else TAKES_CALLBACK.keys() - spelled
        self._in_namespaces = {
            self.origin(modules.by_path[link.path].file, modules.by_path[link.path].own[link.name])
            for link in modules.reached_through_namespaces()
            if link.name is not None
        }
        # The calls of ctx's methods, or None if ctx escapes.
        self.operations = self._follow_ctx()

    def origin(self, file: File, name: str) -> Variable:
        """The variable that an imported name reads. Any other name is its own origin."""
        seen = set()
        while (file, name) not in seen:
            seen.add((file, name))
            imported = self._modules.by_path[file.path].imports.get(name)
            link = imported and self._modules.resolve(imported)
            if link and link.name is not None:
                module = self._modules.by_path[link.path]
                file, name = module.file, module.own[link.name]
        return file, name

    def any_escapes(self, functions: list[Part]) -> bool:
        uses = self._uses_of(functions)
        return uses is None or not all(map(self._is_only_called, uses))

    def _uses_of(self, functions: list[Part]) -> list[Part] | None:
        """The expressions that give these functions, or None if they cannot be listed."""
        uses: list[Part] = []
        variables: set[Variable] = set()
        for function in functions:
            if function.type == "method_definition":
                return None
            names = [function.get("name")]
            holder = function.with_parentheses().parent
            if holder.type == "variable_declarator" and holder["name"].type == "identifier":
                names.append(holder["name"])
            elif function.type in FUNCTION_VALUES:
                uses.append(function)
            variables.update((function.file, name.text) for name in names if name)
        if not variables.isdisjoint(self._in_namespaces):
            return None
        uses += (mention for variable in variables for mention in self._mentions[variable])
        return [use.with_parentheses() for use in uses if not self._only_names(use)]

    def _only_names(self, part: Part) -> bool:
        """Whether it declares, imports or exports a name, and so takes the value nowhere else."""
        parent = part.parent
        if parent.type == "export_statement":
            modules = self._modules.by_path.values()
            return not any(part.file.path in module.needs for module in modules)
        if parent.type in ("variable_declarator", *FUNCTIONS):
            return part.role == "name"
        return parent.type in ("import_clause", "import_specifier", "export_specifier")

    def _is_only_called(self, use: Part) -> bool:
        """Whether it is called here, or given to a built-in or an operation that only calls it."""
        if _is_callee(use):
            return True
        holder = use.parent.parent if use.parent.type == "pair" else use.parent
        is_listed = holder.type in ("array", "object")
        given = _as_argument(holder if is_listed else use)
        if given is None:
            return False
        call, position = given
        name = method_name(call)
        if call in (self.operations or ()):
            return not is_listed or name in ("parallel", "race")
        return not is_listed and name in self._native_methods and position == TAKES_CALLBACK[name]

    def _follow_ctx(self) -> set[Part] | None:
        """Follows ctx from `run` into the functions that are given it by name."""
        run = self._modules.run_function()
        if run is None:
            return None
        operations: set[Part] = set()
        parameters: set[Part] = set()
        passed: set[Part] = set()
        holders, todo = {(run, 0)}, [(run, 0)]
        while todo:
            function, position = todo.pop()
            listed = function.get("parameters")
            given = (listed.children if listed else [function["parameter"]])[: position + 1]
            inside = [part for part in function.descendants() if part.type in _NAMES]
            has_rest = any(parameter.type == "rest_pattern" for parameter in given)
            if has_rest or any(name.text == "arguments" for name in inside):
                return None
            if len(given) <= position:
                continue
            if given[position].type != "identifier":
                return None
            parameters.add(given[position])
            for use in (name for name in inside if name.text == given[position].text):
                if operation := _operation_on(use):
                    operations.add(operation)
                elif not _reads_data(use):
                    passed.add(use)
                    if (holder := self._receiver_of(use)) and holder not in holders:
                        holders.add(holder)
                        todo.append(holder)
        # Each of those parameters must always get ctx, and ctx must go nowhere else.
        arguments = set()
        for function, position in holders:
            uses = self._uses_of([function])
            if uses is None:
                return None
            for use in uses:
                given = arguments_of(use.parent)[: position + 1] if _is_callee(use) else []
                if len(given) <= position or not self._receiver_of(given[position]):
                    return None
                arguments.add(given[position])
        return operations if passed - parameters == arguments else None

    def _receiver_of(self, argument: Part) -> tuple[Part, int] | None:
        """The one function that can get this argument, and the argument's position."""
        given = _as_argument(argument)
        if given is None or (callee := given[0]["function"]).type != "identifier":
            return None
        file, name = self.origin(callee.file, callee.text)
        values = file.variables.get(name, [])
        is_fixed = len(values) == len(callee.file.variables.get(callee.text, [])) == 1
        return (values[0], given[1]) if is_fixed and values[0] is not None else None


def _is_callee(part: Part) -> bool:
    return part.parent.type == "call_expression" and part.role == "function"


def _as_argument(part: Part) -> tuple[Part, int] | None:
    """The call that it is an argument of, and its position, if no spread hides that."""
    given, call = part.parent, part.parent.parent
    if given.type != "arguments" or call.type != "call_expression":
        return None
    if any(each.type == "spread_element" for each in given.children):
        return None
    return call, given.children.index(part)


def _operation_on(ctx: Part) -> Part | None:
    member = ctx.parent
    is_call = member.type == "member_expression" and _is_callee(member)
    return member.parent if is_call and member["property"].text in OPERATIONS else None


def _reads_data(ctx: Part) -> bool:
    member = ctx.parent
    if member.type != "member_expression" or _is_callee(member.with_parentheses()):
        return False
    return member["property"].text in _DATA
