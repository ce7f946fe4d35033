"""The arguments of each tool. A class's docstring is the description that the agent reads."""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from ripresa.protocol.artifact import Profile, SourceLanguage

_RunId = Annotated[str, Meta(description="The id that `run` gave.")]
_Wait = Annotated[
    float,
    Meta(
        ge=0,
        le=300,
        description="Answer after this long at the latest; the run goes on. The answer comes sooner"
        " if the run ends, or needs a signal or a person.",
    ),
]
_Position = Annotated[int, Meta(ge=0)]

_WAIT_SECONDS = 30.0


class _Tool(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class DiscoverTool(_Tool, frozen=True, kw_only=True):
    """Start here, and give the language that you will write in. Gives a guide to writing programs,
    and a typed signature for each call that they may make."""

    language: Annotated[SourceLanguage, Meta(description="Without it, JSON Schemas.")] | None = None
    match: Annotated[
        str,
        Meta(
            description="Only names that hold one of these words, or fit one that has a *;"
            " and no guide."
        ),
    ] = ""


class _Program(_Tool, frozen=True, kw_only=True):
    source: Annotated[str, Meta(description="The text of one file that defines run(ctx).")]
    language: SourceLanguage
    profile: Annotated[
        Profile,
        Meta(
            description="Only a durable run survives a crash, or can wait for signals and people."
        ),
    ] = "transient"


class CheckTool(_Program, frozen=True, kw_only=True):
    """Find a program's problems, each with its fix, and list what it may touch. Runs nothing."""


class RunTool(_Program, frozen=True, kw_only=True):
    """Check a program and run it in a sandbox. Gives its result, or what it waits for."""

    params: Annotated[Any, Meta(description="It is ctx.params, and run's second parameter.")] = {}
    id: Annotated[
        str,
        Meta(
            description="Makes the request safe to repeat: the same id gives the same run. Give a"
            " new one to each run that changes something, in case its answer is lost."
        ),
    ] = ""
    wait_seconds: _Wait = _WAIT_SECONDS


class FollowTool(_Tool, frozen=True, kw_only=True):
    """Move a run on as far as it goes, and give its status, latest steps, logs and result."""

    id: _RunId
    wait_seconds: _Wait = _WAIT_SECONDS
    steps_from: Annotated[_Position, Meta(description="List steps from this one.")] | None = None
    logs_from: Annotated[_Position, Meta(description="List logs from this line.")] | None = None
    result_from: Annotated[
        _Position, Meta(description="For a result that was cut: its JSON from this character.")
    ] = 0


class SignalTool(_Tool, frozen=True, kw_only=True):
    """Send a signal to a durable run's ctx.wait_signal, then follow it. It is no approval."""

    id: _RunId
    name: str
    payload: Any = None
    signal_id: Annotated[
        str,
        Meta(description="Give a new one to each signal. A repeat with the same one does nothing."),
    ] = ""
    wait_seconds: _Wait = _WAIT_SECONDS


class CancelTool(_Tool, frozen=True, kw_only=True):
    """Cancel a run, which may clean up first, and follow it."""

    id: _RunId
    wait_seconds: _Wait = _WAIT_SECONDS


Request: TypeAlias = DiscoverTool | CheckTool | RunTool | FollowTool | SignalTool | CancelTool
