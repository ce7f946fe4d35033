"""Carries the statements that fill a reached value, and refuses one that the host changes later."""

import ast
from collections.abc import Collection, Iterator
from logging import Logger

from ripresa.compiler.python.extract.changes import Changes, Key, library_set_up_by
from ripresa.compiler.python.extract.entry import Entry
from ripresa.compiler.python.extract.modules import MISSING, Scope, Statement
from ripresa.compiler.python.extract.reach import PASS_IT, WHOLE, Reach
from ripresa.compiler.python.extract.uses import Definition, Use, bound_by


class Setup:
    def __init__(self, reach: Reach, changes: Changes, entry: Entry) -> None:
        self._reach = reach
        self._changes = changes
        self._entry = entry

    def keep_changes(self) -> None:
        """Carry statements such as `RATES["eu"] = 2`."""
        reach = self._reach
        for statement, use, scope, name in list(self._changes_of_definitions()):
            node = statement.node
            value = statement.scope.values.get(node.name) if isinstance(node, Definition) else None
            if not use.function and (member := reach.left_out_with(statement, use)):
                reach.named[member.name] = None
            if use.function or (statement, WHOLE) in reach.kept or reach.declaration_of(value):
                continue
            chain = reach.definitions[scope, name]
            reach.keep(statement, chain)
            if use.path[-1] == "model_rebuild":  # It finds the fields' types in its caller's scope.
                uses = [u for each in scope.bindings_of(name) for u in each.statement.uses]
                fields = [u._replace(node=node) for u in uses if u.need == "field"]
                reach.lead(fields, statement.scope, chain)

    def keep_library_settings(self) -> None:
        """Carry statements such as `getcontext().rounding = ROUND_HALF_UP`."""
        reach = self._reach
        for scope in self._scopes():
            for node, statement in scope.statements.items():
                if not isinstance(node, ast.Expr | ast.Assign | ast.AugAssign):
                    continue
                for use in statement.uses:
                    if chain := reach.libraries.get(library_set_up_by(scope, use)):
                        if (statement, WHOLE) not in reach.kept:
                            names = (Use((name,), node) for name in bound_by([node]))
                            reach.lead(names, scope, chain)
                        reach.keep(statement, chain)

    def refuse_changes_by_the_host(self) -> None:
        reach = self._reach
        for statement, use, scope, name in self._changes_of_definitions():
            is_carried = (statement, WHOLE) in reach.kept
            if use.function and (not is_carried or reach.left_out_with(statement, use)):
                place = f"{statement.scope.module.file.path}:{use.node.lineno}"
                reason = f"{use.function} ({place}) changes it on the host, which no run would see"
                reach.refuse_definition(scope, name, reason, PASS_IT)

    def _scopes(self) -> Collection[Scope]:
        tops = (each.top for each in self._reach.modules)
        return dict.fromkeys([self._entry.statement.scope, *tops])

    def _changes_of_definitions(self) -> Iterator[tuple[Statement, Use, Scope, str]]:
        watched, left_out = self._watched(), {each.name for each in self._reach.left_out()}
        for scope in self._scopes():
            for key, statement, use in self._changes.within(scope):
                if key not in watched or statement.node in self._entry.frames:
                    continue
                owner, name = watched[key]
                changed = use.path[1:-1] if use.effect == "call" else use.path[1:]
                is_class = issubclass(type(owner.values.get(name)), type)
                if not is_class or left_out.isdisjoint(changed):
                    yield statement, use, owner, name

    def _watched(self) -> dict[Key, tuple[Scope, str]]:
        """The definitions that are carried, by each key under which they can be changed."""
        watched: dict[Key, tuple[Scope, str]] = {}
        for scope, name in self._reach.definitions:
            value = scope.values.get(name, MISSING)
            watched[id(scope.values), name] = scope, name
            is_imported = all(each.imported for each in scope.bindings_of(name))
            # A program's loggers write to the run's log, however the host has set up its own.
            is_apart = issubclass(type(value), Logger) or self._reach.declaration_of(value)
            if value is not MISSING and not is_imported and not is_apart:
                watched.setdefault(id(value), (scope, name))
        return watched
