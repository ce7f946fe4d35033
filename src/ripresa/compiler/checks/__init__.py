"""The rules that hold in every language, written once over the IR.

A rule reports only what is sure to be wrong. What it cannot see is left to the checks that the
guest and the host make of every operation. Each module builds on those before it: `tree`,
`literals`, `typed`, `binding`, and then the rules in the other modules.
"""

from collections.abc import Iterator

from ripresa.compiler.analysis import Analysis
from ripresa.compiler.checks.arguments import check_arguments, known_calls
from ripresa.compiler.checks.awaits import Awaits
from ripresa.compiler.checks.binding import bind_all
from ripresa.compiler.checks.entry import check_declared, check_run
from ripresa.compiler.checks.members import check_members
from ripresa.compiler.checks.scopes import check_branches, check_sections
from ripresa.compiler.checks.tree import Tree
from ripresa.protocol.artifact import Diagnostic, KnownCall, Language
from ripresa.protocol.operations import OPERATIONS


def check_program(
    analysis: Analysis, language: Language
) -> tuple[list[Diagnostic], tuple[KnownCall, ...]]:
    """Gives the diagnostics, and the calls whose arguments can be checked only against an app."""
    tree = Tree(analysis, language)
    bindings = bind_all(tree)
    found = [
        *check_run(analysis, language),
        *check_declared(tree),
        *check_members(tree),
        *_check_profile(analysis),
        *(problem for binding in bindings for problem in check_arguments(binding)),
        *Awaits(tree).problems(),
        *check_branches(tree),
        *check_sections(tree),
    ]
    return found, tuple(known_calls(bindings))


def _check_profile(analysis: Analysis) -> Iterator[Diagnostic]:
    for use in analysis.uses:
        if OPERATIONS[use.op].parks and use.is_meant:
            yield use.where.file.diagnostic(
                use.where.node.at,
                "needs-durable",
                f"ctx.{use.op} can outlast a process, so a transient run cannot use it",
                "run the program under the durable profile",
                profile="transient",
            )
