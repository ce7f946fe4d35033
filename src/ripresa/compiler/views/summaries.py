"""Derives the outline and the coverage report from the topology."""

from collections.abc import Iterable, Iterator

from ripresa.compiler.analysis import Analysis
from ripresa.protocol import views
from ripresa.protocol.artifact import COMPUTED, Site
from ripresa.protocol.operations import OPERATIONS


def outline_of(
    topology: views.Topology, nodes: list[views.Node], sites: Iterable[Site]
) -> views.Outline:
    unlisted = {site.id: site for site in sites}
    starts: list[views.Placed] = [topology.functions[0]]
    groups: list[list[Site]] = [[]]
    for node in nodes:
        if site := unlisted.pop(getattr(node, "site", ""), None):
            if isinstance(node, views.StepNode) and node.op == "phase":
                starts.append(node)
                groups.append([])
            else:
                groups[-1].append(site)
    phases = []
    for start, group in zip(starts, groups, strict=True):
        name = " | ".join(start.targets) if isinstance(start, views.StepNode) else None
        if group or name is not None:
            phases.append(views.Phase(start.file, start.line, start.column, name, tuple(group)))
    return views.Outline(tuple(phases))


def coverage_of(
    nodes: list[views.Node], analysis: Analysis, noted: Iterable[views.Caveat]
) -> views.Coverage:
    caveats = [*noted, *_computed_targets(analysis)]
    joined = views.joined_forks(nodes)
    for node in nodes:
        place = node.file, node.line, node.column
        if isinstance(node, views.Opaque):
            caveats.append(views.Caveat(*place, node.code, node.reason))
        elif isinstance(node, views.Fork) and node.join is None and node.id not in joined:
            message = "this is started here, and where it is awaited is not proven"
            caveats.append(views.Caveat(*place, "unjoined", message))
    in_order = sorted(set(caveats), key=lambda c: (c.file, c.line, c.column, c.code, c.message))
    return views.Coverage(tuple(in_order))


def _computed_targets(analysis: Analysis) -> Iterator[views.Caveat]:
    for use in analysis.uses:
        for field, names in use.targets.items():
            if names is None or COMPUTED in names:
                file, node, _ = use.where
                is_capability = OPERATIONS[use.op].targets[field] == "capabilities"
                bound = "only CAPABILITIES can grant it" if is_capability else "the manifest has *"
                message = f"`{field}` of ctx.{use.op} is computed, so {bound}"
                yield views.Caveat(file.path, *file.place(node.at)[:2], "computed-target", message)
