"""A command is a function that takes the `Invocation`, then its own arguments, and gives an exit
code. Its docstring is its help. The parser adds the shared options, and reports a `RipresaError`.
"""

from collections.abc import Callable

from ripresa.cli.commands import graph, inspection, programs, runs, types

COMMANDS: dict[str, Callable[..., int]] = {
    "check": programs.check,
    "graph": graph.graph,
    "run": runs.run,
    "resume": runs.resume,
    "cancel": runs.cancel,
    "list": inspection.list_runs,
    "show": inspection.show,
    "types": types.types,
}
