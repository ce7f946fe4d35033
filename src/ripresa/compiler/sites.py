"""The ids of call sites, such as `run/call:orders.get~2`, by which the views refer to them.

An id shows what the analysis has proven, so it may change. Step keys do not contain it.
"""

import re
from collections import Counter

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, Use
from ripresa.protocol.artifact import Site
from ripresa.protocol.operations import OPERATIONS

_LONGEST_PART = 80
_RESERVED = re.compile(r"[^\w.\-$]")  # This includes the punctuation of an id.


def find_sites(analysis: Analysis) -> dict[ir.Node, Site]:
    """Finds the calls that may perform an operation, in source order and file by file."""
    by_node: dict[ir.Node, list[Use]] = {}
    for use in analysis.uses:
        if use.direct:
            by_node.setdefault(use.where.node, []).append(use)
    counts: Counter[str] = Counter()
    sites = {}
    for uses in sorted(by_node.values(), key=lambda u: (u[0].where.file.path, u[0].where.node.at)):
        file, node, function = uses[0].where
        op = "+".join(sorted({use.op for use in uses}))
        targets = set(map(_target, uses))
        target = targets.pop() if len(targets) == 1 else None
        name = f"{_plain(function) or 'module'}/{op}" + (f":{_plain(target)}" if target else "")
        counts[name] += 1
        if counts[name] > 1:
            name += f"~{counts[name]}"
        line, column, _ = file.place(node.at)
        sites[node] = Site(name, op, target, file.path, line, column)
    return sites


def _target(use: Use) -> str | None:
    names = use.targets.get(next(iter(OPERATIONS[use.op].targets), ""))
    name = next(iter(names)) if names and len(names) == 1 else None
    return name if name and name.isprintable() else None


def _plain(text: str) -> str:
    return _RESERVED.sub("_", text[:_LONGEST_PART])
