"""A command is a function that takes the `Invocation`, then its own arguments, and gives an exit
code. Its docstring is its help. The parser adds the shared options, and reports a `RipresaError`.
"""

from collections.abc import Callable

from ripresa.cli.commands import inspection, programs, runs

COMMANDS: dict[str, Callable[..., int]] = {
    "check": programs.check,
    "run": runs.run,
    "resume": runs.resume,
    "cancel": runs.cancel,
    "list": inspection.list_runs,
    "show": inspection.show,
}
