"""Derives the topology, the outline and the coverage report from the IR and its analysis.

callgraph    what each call may run, and which functions lead to an operation
builder      the tree under construction: helpers, branches, opaque regions
control      statements and expressions: decisions, loops, handlers, exits
calls        operations, helpers and callbacks
promises     what is started and not awaited, and where it is joined
summaries    the outline and the coverage report, read off the topology

`builder`, `control`, `calls` and `promises` each extend the one before.
"""

from msgspec.structs import asdict

from ripresa.compiler.pipeline import Compilation
from ripresa.compiler.views.callgraph import CallGraph
from ripresa.compiler.views.promises import Promises
from ripresa.compiler.views.summaries import coverage_of, outline_of
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.views import Caveat, Coverage, PinnedManifest, Views, nodes_of, pinned


def derive(artifact: Artifact, compilation: Compilation | None) -> Views:
    manifest = pinned(PinnedManifest(**asdict(artifact.manifest)), artifact.hash)
    analysis = compilation.analysis if compilation else None
    place = artifact.source.entry, 1, 1
    if compilation and analysis and analysis.run is not None:
        try:
            builder = Promises(CallGraph(analysis, compilation.sites))
            topology = builder.topology()
            nodes = list(nodes_of(topology))
            return Views(
                manifest,
                pinned(topology, artifact.hash),
                pinned(outline_of(topology, nodes, artifact.sites), artifact.hash),
                pinned(coverage_of(nodes, analysis, builder.caveats), artifact.hash),
            )
        except RecursionError:
            why = "the code is nested too deeply"
    else:
        error = next(each for each in artifact.diagnostics if each.severity == "error")
        place, why = (error.file, error.line, error.column), error.message
    caveat = Caveat(*place, "unavailable", f"there is no topology or outline: {why}")
    return Views(manifest, None, None, pinned(Coverage((caveat,)), artifact.hash))
