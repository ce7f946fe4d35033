"""Decides how much it matters that some code would fail, by whether the program gets there.

It is an error if `run` surely leads to that code, and otherwise at most a warning. The guest fails
clearly at whatever does run, so a wrong guess here never changes a result.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

from tree_sitter import Tree

from ripresa.compiler.flow.cells import Where
from ripresa.compiler.javascript.lower.may_block import built_ins, spread
from ripresa.compiler.javascript.lower.survey import (
    FUNCTIONS,
    File,
    Part,
    arguments_of,
    string_value,
)
from ripresa.compiler.javascript.resolution import is_in_package
from ripresa.compiler.plan import Plan
from ripresa.protocol.artifact import Diagnostic

_CALLS = ("call_expression", "new_expression")
_BRANCHES = ("consequence", "alternative")
_SHORT_CIRCUITS = ("&&", "||", "??")
_LOOPS_AND_CASES = ("for_statement", "for_in_statement", "while_statement", "switch_statement")


class Reach:
    def __init__(self, plan: Plan[Tree], files: dict[str, File]) -> None:
        self._plan = plan
        self._files = files
        self._entry = files[plan.entry]
        self._conditions: dict[File, _Conditions] = {}
        self._warned: set[tuple[File, str]] = set()

    def failure(
        self, part: Part, code: str, message: str, fix: str, **details: Any
    ) -> Iterator[Diagnostic]:
        """Reports, as strongly as it deserves, that this part fails if it runs."""
        file = part.file
        conditions = self._conditions_in(file)
        if conditions.is_guarded(part):
            return
        is_sure = self._follows(part) and not conditions.tests(part) and not self._is_kept(part)
        if is_sure and part.enclosing in self._reached:
            yield part.diagnostic(code, message, fix, **details)
        elif not is_in_package(file.path) and (file, message) not in self._warned:
            self._warned.add((file, message))
            message = f"{message}, so this fails if it runs"
            yield part.diagnostic(code, message, fix, severity="warning", **details)

    def _is_kept(self, part: Part) -> bool:
        """Whether another file reads a function such as `performance.now`, and does not call it."""
        access = part.parent if part.role == "property" else part
        is_call = access.role in ("function", "constructor")
        exists = access.type == "member_expression" or part.text == "eval"
        return part.file is not self._entry and exists and not is_call

    def _conditions_in(self, file: File) -> "_Conditions":
        if file not in self._conditions:
            self._conditions[file] = _Conditions(file)
        return self._conditions[file]

    def _follows(self, part: Part) -> bool:
        """Whether the part counts as running whenever its function does.

        The entry's author means each branch to be taken some time. Another file may be a library,
        with branches for other uses and other hosts.
        """
        conditions = self._conditions_in(part.file)
        is_optional = part.type == "call_expression" and _calls_require(part)  # as in a `try`
        if part.file is self._entry and not is_optional:
            return not conditions.is_guarded(part)
        return not conditions.is_conditional(part)

    @cached_property
    def _reached(self) -> set[Hashable]:
        """The functions and top levels that the program surely leads to."""
        analysis = self._plan.analysis
        assert analysis is not None
        parts = {
            (file.path, part.start, part.end): part
            for file in self._files.values()
            for part in file.of_type(*_CALLS, *FUNCTIONS)
        }

        def part_at(where: Where) -> Part | None:
            return parts.get((where.file.path, where.node.at[0], where.node.at[1]))

        callees: defaultdict[Part, set[Part | None]] = defaultdict(set)
        for invocation, closure in analysis.walk.flow.entered:
            if (call := part_at(invocation.where)) and call.type in _CALLS:
                callees[call].add(part_at(closure.where))
                # A library's `native || fallback` may as well be a built-in.
                has_rival = invocation.callee and len(invocation.callee.values) > 1
                if has_rival and call.file is not self._entry:
                    callees[call].add(None)
        leads: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for call, functions in callees.items():
            if self._follows(call):
                leads[call.enclosing] += (f for f in functions if _is_meant(call, f, functions))
        tops = [self._entry.root]
        for file in self._files.values():
            imported = file.of_type("import_statement", "export_statement")
            for source in filter(None, (each.get("source") for each in imported)):
                tops += self._top_named_by(source)
            for call, given in requires_in(file):
                if len(given) == 1 and self._follows(call):
                    leads[call.enclosing] += self._top_named_by(given[0])
        return spread([*tops, *map(part_at, analysis.run or ())], leads)

    def _top_named_by(self, specifier: Part) -> list[Part]:
        path = specifier.file.plan.imports.get(string_value(specifier))
        return [self._files[path].root] if path else []


def requires_in(file: File) -> Iterator[tuple[Part, list[Part]]]:
    """Each call of CommonJS's `require`, with its arguments."""
    if file.plan.is_common_js and "require" not in file.variables:
        calls = file.of_type("call_expression")
        yield from ((each, arguments_of(each)) for each in calls if _calls_require(each))


def _calls_require(call: Part) -> bool:
    return call["function"].type == "identifier" and call["function"].text == "require"


def _is_meant(call: Part, function: Part | None, candidates: set[Part | None]) -> bool:
    """Whether the call runs this function, and not just one of several that meet in a variable."""
    if function is None:
        return False
    is_written_there = function.file is call.file and call.index < function.index < call.after
    is_operation = (call.start, call.end) in call.file.plan.certain  # such as `ctx.parallel`
    return is_written_there or is_operation or len(candidates) == 1


class _Conditions:
    """What decides whether each part of a file runs. One pass finds it for them all."""

    def __init__(self, file: File) -> None:
        probes = {
            each["argument"].bare()
            for each in file.of_type("unary_expression")
            if each.has("typeof") and _is_host_feature(each["argument"].bare())
        }
        self._tested = {each.text for each in probes}
        probes_before = [0, *accumulate(part in probes for part in file.parts)]
        self._guarded = [False] * len(file.parts)
        self._conditional = [False] * len(file.parts)
        for part in file.parts[1:]:
            parent, test = part.parent, _test_before(part)
            probed = test is not None and probes_before[test.after] > probes_before[test.index]
            self._guarded[part.index] = probed or self._guarded[parent.index]
            self._conditional[part.index] = (
                test is not None
                or parent.type in _LOOPS_AND_CASES
                or (parent.type == "try_statement" and parent.get("handler") is not None)
                or (self._conditional[parent.index] and parent.enclosing is part.enclosing)
            )
        self._first_exit: dict[Part, int] = {}
        for each in file.of_type("return_statement"):
            self._first_exit.setdefault(each.enclosing, each.end)

    def is_guarded(self, part: Part) -> bool:
        """Whether it depends on a test such as `typeof window`."""
        return self._guarded[part.index]

    def tests(self, name: Part) -> bool:
        """Whether the file asks `typeof` of this name somewhere, and so may guard it by a flag."""
        return name.text in self._tested

    def is_conditional(self, part: Part) -> bool:
        follows_exit = self._first_exit.get(part.enclosing, part.end) <= part.start
        return follows_exit or self._conditional[part.index]


def _is_host_feature(operand: Part) -> bool:
    """Whether it is a global that some hosts lack, alone or as a property of `globalThis`."""
    if operand.type == "member_expression":
        return operand["object"].text == "globalThis"
    if operand.type != "identifier":
        return False
    return operand.text not in operand.file.variables and operand.text not in built_ins()[0]


def _test_before(part: Part) -> Part | None:
    """The expression whose value decides whether this child of an `if`, `?:` or `&&` runs."""
    parent = part.parent
    if part.role in _BRANCHES:
        return parent["condition"]
    is_second = part.role == "right" and parent.type == "binary_expression"
    return parent["left"] if is_second and any(map(parent.has, _SHORT_CIRCUITS)) else None
