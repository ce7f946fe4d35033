"""Decides whether the entry function takes the params as its second parameter.

Release 0.1.0 called `run` with `ctx` alone, so a file may have a second parameter that is its own
business: one with a default, or one that a decorator fills. Such a program has its input from
`ctx.params`, and that is how it is told apart.
"""

from collections.abc import Iterator

from ripresa.compiler.analysis import Analysis
from ripresa.protocol.artifact import Diagnostic, ParamsUse


def params_use(analysis: Analysis, is_workflow: bool) -> ParamsUse:
    if analysis.walk.second_parameter is None:
        return ParamsUse()
    parameter, is_wrapped = analysis.walk.second_parameter
    is_optional = parameter.default is not None
    if not is_workflow and (is_optional or is_wrapped):
        if analysis.escapes or analysis.walk.flow.reads_params:
            return ParamsUse()
        is_optional = True
    return ParamsUse("optional" if is_optional else "required", parameter.is_annotated)


def check_params(analysis: Analysis, use: ParamsUse) -> Iterator[Diagnostic]:
    if analysis.walk.second_parameter is None or use.parameter:
        return
    parameter, _ = analysis.walk.second_parameter
    if parameter.default is not None:
        yield next(iter(analysis.modules.values())).file.diagnostic(
            parameter.at,
            "keeps-default",
            "this parameter keeps its default, since the program may read ctx.params",
            "to receive the params here, remove the default",
            severity="warning",
        )
