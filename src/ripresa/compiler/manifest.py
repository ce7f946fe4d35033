"""Builds the manifest, which lists all that a program may touch.

It also reports the calls that no manifest can grant, such as one with a computed capability name.
"""

from collections.abc import Iterator
from typing import get_args

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, Names, Use, fields_of
from ripresa.compiler.flow.cells import Where
from ripresa.compiler.text import FILE_START
from ripresa.protocol.artifact import COMPUTED, Diagnostic, Manifest
from ripresa.protocol.operations import OPERATIONS, Section

_DECLARE = 'list the names at the top of the entry file, as in CAPABILITIES = ["orders.*"]'


def build_manifest(analysis: Analysis) -> Manifest:
    operations = {use.op for use in analysis.uses} | analysis.unplaced
    # Many uses share one large set of names. Collecting the sets first means reading each once.
    found: dict[Section, set[Names]] = {section: set() for section in get_args(Section)}
    for use in analysis.uses:
        for field in fields_of(use.op):
            if section := OPERATIONS[use.op].targets.get(field.name):
                if field.name in use.targets:
                    found[section].add(use.targets[field.name])
                if isinstance(field.default, str) and field.default:
                    found[section].add(frozenset([field.default]))
    if analysis.escapes:
        operations = set(OPERATIONS)
        for operation in OPERATIONS.values():
            for section in operation.targets.values():
                found[section].add(None)
    sections: dict[str, tuple[str, ...]] = {}
    for section, groups in found.items():
        names = {name for group in groups for name in group or () if _is_name(name)}
        if section == "capabilities":
            names |= {pattern for pattern in analysis.declared or () if pattern.isprintable()}
        elif any(group is None or not all(map(_is_name, group)) for group in groups):
            names.add(COMPUTED)
        sections[section] = tuple(sorted(names))
    return Manifest(tuple(sorted(operations)), **sections)


def check_manifest(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.declared is None:
        entry = next(iter(analysis.modules.values()))
        yield entry.file.diagnostic(
            _declaration(entry),
            "bad-capabilities",
            "CAPABILITIES is not a constant list of names",
            "write it once, as a list of texts, and do not change it",
        )
    bad_names: dict[Names, list[str]] = {None: []}
    for use in analysis.uses:
        for field, names in use.targets.items():
            if OPERATIONS[use.op].targets[field] != "capabilities":
                continue
            if names not in bad_names:
                bad_names[names] = sorted(name for name in names or () if not _is_name(name))
            if names is None and analysis.declared == frozenset() and not _is_bare(use):
                message = "this capability's name is computed, so the manifest cannot grant it"
                fix = f"use a constant, or {_DECLARE}"
                yield _at_target(use.where, "computed-capability", message, fix)
            for name in bad_names[names][:1]:
                message = f"{name!r:.60} cannot be the name of a capability"
                fix = "give one whole name; patterns belong in CAPABILITIES"
                yield _at_target(use.where, "bad-capability-name", message, fix)
    for file, node, _ in () if analysis.run is None else analysis.escapes:
        yield file.diagnostic(
            node.at,
            "context-escapes",
            "ctx cannot be followed from here, so what is called through it is not granted",
            f"pass ctx as a plain argument, or {_DECLARE}",
            severity="warning",
        )


def _is_name(name: str) -> bool:
    """Whether it can go in a manifest. A `*` cannot, since it would grant every name."""
    return bool(name) and COMPUTED not in name and name.isprintable()


def _is_bare(use: Use) -> bool:
    """Whether the call has no arguments at all. Another diagnostic already reports that."""
    node = use.where.node
    return use.certain and isinstance(node, ir.CallExpr) and not (node.arguments or node.keywords)


def _at_target(where: Where, code: str, message: str, fix: str) -> Diagnostic:
    node = where.node
    if isinstance(node, ir.CallExpr) and node.arguments:
        node = node.arguments[0]
    return where.file.diagnostic(node.at, code, message, fix)


def _declaration(entry: ir.Module) -> tuple[int, ...]:
    for node in entry.body:
        match node:
            case ir.Assign(target=ir.Name(name="CAPABILITIES")):
                return node.at
    return FILE_START
