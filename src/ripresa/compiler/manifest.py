"""Builds the manifest, which lists all that a program may touch, and flags what is only a guess.

It also reports the calls that no manifest can grant, such as one with a computed capability name.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, Use, fields_of
from ripresa.compiler.flow.cells import Where
from ripresa.compiler.flow.formats import prefix_of
from ripresa.compiler.guessing import Found, Guesses
from ripresa.compiler.text import FILE_START
from ripresa.protocol.artifact import COMPUTED, Diagnostic, Guess, Manifest
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.policy import matches

_DECLARE = 'list the names at the top of the entry file, as in CAPABILITIES = ["orders.*"]'

# Many uses share one large set of names. Collecting the sets first means reading each once.
Groups = defaultdict[str, set[frozenset[str]]]


class Grants:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._sure: Groups = defaultdict(set)
        self._possible: Groups = defaultdict(set)
        self._guesses: dict[tuple[str, frozenset[str], bool], Guess] = {}
        self._problems: list[Diagnostic] = []
        self._declared_starts: dict[str, bool] = {}
        self._bad_names = cache(lambda names: sorted(n for n in names if not _is_name(n)))
        found = Guesses(analysis)
        self.own_calls = found.own_calls
        self.requests = _requests(analysis, found)
        self._guessed = found.targets
        self._possible["operations"].add(analysis.unplaced | found.operations)
        for use in analysis.uses:
            self._add_use(use)
        for each in self._guessed.values():
            self._add_unproven(each)
        if analysis.escapes:
            self._possible["operations"].add(frozenset(OPERATIONS))
            for operation in OPERATIONS.values():
                for section in operation.targets.values():
                    self._allow_any(section, self._possible)

    @property
    def guesses(self) -> tuple[Guess, ...]:
        return tuple(self._guesses.values())

    def _add_use(self, use: Use) -> None:
        groups = self._sure if use.is_meant else self._possible
        groups["operations"].add(frozenset([use.op]))
        for field in fields_of(use.op):
            if section := OPERATIONS[use.op].targets.get(field.name):
                if field.name in use.targets:
                    self._add_target(use, field.name, section, groups)
                if isinstance(field.default, str) and field.default:
                    groups[section].add(frozenset([field.default]))

    def _add_target(self, use: Use, field: str, section: str, groups: Groups) -> None:
        names = use.targets[field]
        found = self._guessed.pop((use.where.node, use.op, field), None)
        if names is None:
            self._allow_any(section, groups)
            is_whole = bool(found and found.is_whole)
            if section == "capabilities" and not is_whole and not self._is_declared(use):
                if not _is_bare(use):
                    self._report_computed(use.where)
            elif found:
                self._add_guess(section, found.names, use.where, use.is_meant and is_whole)
            return
        sure = self._analysis.prover.sure_names(use, field)
        self._sure[section].add(sure)
        if found and not found.names <= names:  # The proof has missed a way to this call.
            names = names | found.names
        if len(sure) < len(names):
            self._add_guess(section, names, use.where, use.is_meant)
        if bad := self._bad_names(names):
            self._allow_any(section, groups)
            blamed = bad if use.is_meant and len(bad) == len(names) else self._bad_names(sure)
            if blamed and section == "capabilities":
                message = f"{blamed[0]!r:.60} cannot be the name of a capability"
                fix = "give one whole name; patterns belong in CAPABILITIES"
                self._problems.append(_at_target(use.where, "bad-capability-name", message, fix))

    def _add_unproven(self, found: Found) -> None:
        """Adds the target of a call that is not known to be an operation."""
        section = OPERATIONS[found.op].targets[found.field]
        self._add_guess(section, found.names, found.where, is_whole=False)
        if not found.is_whole:
            self._allow_any(section, self._possible)
        if (
            found.takes_input
            and section == "capabilities"
            and self._analysis.declared == frozenset()
        ):
            self._report_computed(found.where)

    def _add_guess(self, section: str, names: frozenset[str], where: Where, is_whole: bool) -> None:
        self._possible[section].add(names)
        if (section, names, is_whole) not in self._guesses:
            fitting = tuple(sorted(name for name in names if _may_be(section, name)))
            at = where.file.place(_target_node(where).at)
            guess = Guess(section, fitting, is_whole, where.file.path, at)
            self._guesses[section, names, is_whole] = guess

    @staticmethod
    def _allow_any(section: str, groups: Groups) -> None:
        if section != "capabilities":
            groups[section + COMPUTED].add(frozenset())

    def _is_declared(self, use: Use) -> bool:
        """Whether `CAPABILITIES` may match a computed name, as far as its start shows."""
        declared = self._analysis.declared
        if declared is None:  # Another diagnostic reports the list.
            return True
        start = prefix_of(use.performed.targets["name"])
        if start not in self._declared_starts:
            heads = (pattern.partition(COMPUTED) for pattern in declared)
            self._declared_starts[start] = any(
                head.startswith(start) or (star and start.startswith(head))
                for head, star, _ in heads
            )
        return self._declared_starts[start]

    def _report_computed(self, where: Where) -> None:
        message = "this capability's name is computed, so the manifest cannot grant it"
        fix = f"use a constant, or {_DECLARE}"
        if self._analysis.declared:
            message = "this capability's name is computed, and nothing in CAPABILITIES can match it"
            fix = "add a pattern that starts as this name does"
        self._problems.append(_at_target(where, "computed-capability", message, fix))

    def manifest(self) -> Manifest:
        sections, guessed = {}, []
        for section in Manifest().sections():
            sure = _names_in(self._sure, section)
            possible = {n for n in _names_in(self._possible, section) if _may_be(section, n, True)}
            if section == "capabilities":
                patterns = {each for each in self._analysis.declared or () if each.isprintable()}
                possible = {name for name in possible if not matches(name, patterns)}
                sure |= patterns
            sections[section] = tuple(sorted(sure | possible))
            guessed += [f"{section}:{name}" for name in sorted(possible - sure)]
        return Manifest(**sections, guessed=tuple(guessed))

    def problems(self) -> Iterator[Diagnostic]:
        analysis = self._analysis
        if analysis.declared is None:
            entry = next(iter(analysis.modules.values()))
            yield entry.file.diagnostic(
                declaration_of("CAPABILITIES", entry),
                "bad-capabilities",
                "CAPABILITIES is not a constant list of names",
                "write it once, as a list of texts, and do not change it",
            )
        yield from self._problems
        for file, node, _ in () if analysis.run is None else analysis.escapes:
            yield file.diagnostic(
                node.at,
                "context-escapes",
                "ctx cannot be followed from here, so what is called through it is only guessed",
                f"pass ctx as a plain argument, or {_DECLARE}",
                severity="warning",
            )


def _requests(analysis: Analysis, guesses: Guesses) -> tuple[str, ...]:
    """Those of the manifest's `signals` that `ctx.wait_request` may be given."""
    groups = {use.targets.get("name") for use in analysis.uses if use.op == "wait_request"}
    for found in guesses.targets.values():
        if found.op == "wait_request":
            groups.add(found.names if found.is_whole else None)
    names = {name for group in groups for name in group or ()}
    if analysis.escapes or None in groups or not all(map(_is_name, names)):
        return (COMPUTED,)
    return tuple(sorted(names))


def _names_in(groups: Groups, section: str) -> set[str]:
    names = {name for group in groups[section] for name in group if _is_name(name)}
    return names | {COMPUTED} if groups[section + COMPUTED] else names


def _may_be(section: str, name: str, or_any: bool = False) -> bool:
    """Whether a guess is worth listing. No capability's name has a space, but many texts do."""
    fits = _is_name(name) and (section != "capabilities" or " " not in name)
    return fits or (or_any and name == COMPUTED)


def _is_name(name: str) -> bool:
    """Whether it can go in a manifest. A `*` cannot, since it would grant every name."""
    return bool(name) and COMPUTED not in name and name.isprintable()


def _is_bare(use: Use) -> bool:
    """Whether the call has no arguments at all. Another diagnostic already reports that."""
    node = use.where.node
    return use.certain and isinstance(node, ir.CallExpr) and not (node.arguments or node.keywords)


def _at_target(where: Where, code: str, message: str, fix: str) -> Diagnostic:
    return where.file.diagnostic(_target_node(where).at, code, message, fix)


def _target_node(where: Where) -> ir.Node:
    node = where.node
    return node.arguments[0] if isinstance(node, ir.CallExpr) and node.arguments else node


def declaration_of(name: str, entry: ir.Module) -> tuple[int, ...]:
    for node in entry.body:
        match node:
            case ir.Assign(target=ir.Name() as target) if target.name == name:
                return node.at
    return FILE_START
