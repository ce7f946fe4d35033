"""Predicts the site ids that Ripresa 0.1.0 gave to calls of `parallel`, `map` and `race`.

Runs that it started have these ids in their scope paths, and `guests/old_keys.py` needs them to
go on. This module is frozen: it reads only the syntax, and must never consult the analysis.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from ripresa.compiler import ir
from ripresa.compiler.text import Position

_FORKS = ("parallel", "map", "race")
_MENTIONS_A_FORK = re.compile(rf"\b({'|'.join(_FORKS)})\b")


def old_fork_sites(module: ir.Module, *, is_entry: bool) -> dict[Position, str]:
    """An id such as `run/map~2` for each call that looks like a fork, by the call's position.

    The ordinal counted only calls on `ctx`. The syntax does not say which object that is, so calls
    are counted apart for each object, and the count is right for the one that turns out to be it.
    """
    if not _MENTIONS_A_FORK.search(module.file.text):
        return {}
    prefix = "" if is_entry else posixpath.splitext(module.file.path)[0].replace("/", ".")
    counts: Counter[tuple[str, str]] = Counter()
    sites = {}
    for at, function, receiver, op in sorted(set(_forks_in(module, prefix))):
        site = re.sub(r"[^\w.\-$]", "_", function[:80] or "module") + f"/{op}"
        counts[site, receiver] += 1
        ordinal = counts[site, receiver]
        sites[at] = site if ordinal == 1 else f"{site}~{ordinal}"
    return sites


def _forks_in(module: ir.Module, prefix: str) -> Iterator[tuple[Position, str, str, str]]:
    """Each call's position, the path of its function, the text of its object, and its method."""
    pending = [(node, prefix) for node in module.body]
    while pending:
        node, function = pending.pop()
        match node:
            case ir.Name() | ir.Const():
                continue
            case ir.Function() | ir.Class():
                function = ".".join(filter(None, (function, node.name)))
            case ir.CallExpr(callee=ir.Member(obj=obj, key=ir.Const(value=str(op)))):
                if op in _FORKS and _may_be_fork(node, obj, op):
                    yield node.at, function, module.file.excerpt(obj.at), op
        for field in node.__struct_fields__[1:]:
            part = getattr(node, field)
            children = part if isinstance(part, list) else [part]
            pending += [(child, function) for child in children if isinstance(child, ir.Node)]


def _may_be_fork(call: ir.CallExpr, obj: ir.Node, op: str) -> bool:
    """Rules out `Promise.race` and an array's `map`, which lowering should not slow down."""
    if isinstance(obj, ir.Name) and obj.name == "Promise":
        return False
    if call.keywords or any(isinstance(each, ir.Record | ir.Spread) for each in call.arguments):
        return True
    return len(call.arguments) >= (2 if op == "map" else 1)
