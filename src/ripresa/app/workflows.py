"""A workflow's function as the host sees it. Only a guest ever runs its code."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from msgspec.structs import replace

from ripresa.app.registry import Registry
from ripresa.protocol.artifact import Artifact, Diagnostic, Source
from ripresa.protocol.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])


def stand_in_for(function: F) -> F:
    """What takes the function's place in its module. A call on the host would not be durable."""
    if not inspect.isfunction(function):
        raise Refused(f"a workflow is a function of ctx, and this is {function!r:.80}")
    name = function.__name__

    @wraps(function)
    def refuse(*_: object, **__: object) -> NoReturn:
        raise Refused(
            f"{name} is a workflow, so it cannot be called directly: use `rt.run({name}, params)`,"
            f" `ctx.spawn({name}, params)`, or in a test `kit.run({name}, params)`"
        )

    return cast(F, refuse)


def extracted(app: Registry, name: str) -> tuple[Source, list[Diagnostic]]:
    """The workflow's source, with the problems that were found in taking it out of the app."""
    from ripresa.compiler.python.extract import Extractor  # Few commands need it.

    if name not in app.workflow_sources:
        extractor = app.extractor or Extractor(app.declared, app.packages)
        source, problems = extractor.extract(app.workflows[name])
        source = replace(source, label_params=app.workflow_labels[name])
        app.workflow_sources[name] = source, problems
        # It holds the parsed modules, which only further workflows need.
        app.extractor = extractor if len(app.workflow_sources) < len(app.workflows) else None
    return app.workflow_sources[name]


def with_problems(artifact: Artifact, problems: list[Diagnostic]) -> Artifact:
    """After an error in extraction the source is incomplete, so the compiler's would mislead."""
    if any(each.severity == "error" for each in problems):
        return replace(artifact, diagnostics=tuple(problems), code=b"", calls=(), imports=())
    return replace(artifact, diagnostics=(*problems, *artifact.diagnostics))


def import_root(app: Registry, source: Source) -> Path | None:
    """The folder at which the paths in a source begin, if it is of one of this app's workflows."""
    for name, (own, _) in app.workflow_sources.items():
        if (own.entry, own.function) == (source.entry, source.function):
            file = Path(inspect.getfile(inspect.unwrap(app.workflows[name])))
            return file.absolute().parents[source.entry.count("/")]
    return None


def place_of(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}:{code.co_firstlineno}"
