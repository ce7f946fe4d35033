"""Compiles a program's source into an artifact.

Each language only parses, maps its tree to the intermediate representation (IR), checks its own
rules, and lowers the program, which means turning it into code for its guest. The analysis, the
call sites, the manifest and the other views are written once, over the IR. Start at `pipeline.py`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import UNSET
from msgspec.structs import astuple

from ripresa.compiler.interpreter import collector_paused
from ripresa.compiler.pipeline import Compilation
from ripresa.compiler.sources import Folder, clean_text, too_large
from ripresa.protocol.artifact import Artifact, Diagnostic, Manifest, Source, SourceLanguage
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from ripresa.protocol.views import View, Views

__all__ = [
    "compile_file",
    "compile_source",
    "examine",
    "read_source",
    "source_from_text",
    "verify_view",
    "views_of",
]

_DEFAULT_NAMES = {"python": "program.py", "javascript": "program.js", "typescript": "program.ts"}


def source_from_text(
    text: str, language: SourceLanguage, name: str = "", limits: Limits = DEFAULT_LIMITS
) -> Source:
    """Makes a program of one file. Raises `Refused` if the text cannot be one."""
    if language not in _DEFAULT_NAMES:
        raise Refused(f"{language!r:.60} is not a language; use {' or '.join(_DEFAULT_NAMES)}")
    name = name or _DEFAULT_NAMES[language]
    return Source(language, name, {name: clean_text(text, name, limits)})


@collector_paused()
def read_source(path: str | Path, limits: Limits = DEFAULT_LIMITS) -> Source:
    """Reads a file and all that it imports from its folder.

    Raises `Refused` if one cannot be read.
    """
    return _open(path, limits).source


@collector_paused()
def compile_file(path: str | Path, limits: Limits = DEFAULT_LIMITS) -> Artifact:
    """The same as `compile_source(read_source(path))`, with one parse."""
    return _compile(Path(path), limits)[0]


@collector_paused()
def compile_source(
    source: Source, limits: Limits = DEFAULT_LIMITS, is_stored: bool = False
) -> Artifact:
    """Compiles a program. Whatever is wrong with it is in the artifact's diagnostics.

    A source that `is_stored` gets its code despite errors. An earlier version has accepted it, and
    its runs must go on, though the errors keep new ones from starting.
    """
    return _compile(source, limits, is_stored)[0]


@collector_paused()
def examine(program: Path | Source, limits: Limits = DEFAULT_LIMITS) -> tuple[Artifact, "Views"]:
    """Gives the artifact and its views, from one parse."""
    from ripresa.compiler.views import derive  # Running a program never needs this import.

    artifact, compilation = _compile(program, limits)
    return artifact, derive(artifact, compilation)


def views_of(program: Path | Source, limits: Limits = DEFAULT_LIMITS) -> "Views":
    """Gives the views.

    If the topology and the outline cannot be derived, the coverage report says why.
    """
    return examine(program, limits)[1]


def verify_view(view: "View", source: Source, limits: Limits = DEFAULT_LIMITS) -> None:
    """Raises `UntrustedView` unless the view is just what this source gives.

    It runs no code, so only the hash vouches for the schema of the params.
    """
    from ripresa.protocol.views import UntrustedView, check_pin, with_params

    check_pin(view, source.digest())
    # The hash is not enough, since whoever alters a view can also hash it again.
    views = with_params(views_of(source, limits), getattr(view, "params", UNSET))
    if view not in astuple(views):
        raise UntrustedView("altered", "it is not what this source gives")


def _compile(
    program: Path | Source, limits: Limits, is_stored: bool = False
) -> tuple[Artifact, Compilation | None]:
    if isinstance(program, Path):
        compilation = _open(program, limits)
        return compilation.artifact(compilation.source), compilation
    if sum(len(text.encode()) for text in program.files.values()) > limits.source_bytes:
        fix = "make it smaller, or raise the limit"
        problem = Diagnostic("too-large", too_large(limits), program.entry, 1, 1, fix=fix)
        return Artifact(program, program.digest(), Manifest(), (), (problem,), b""), None
    compilation = Compilation(program.language, program.entry, program.files.get, program.function)
    return compilation.artifact(program, is_stored), compilation


def _open(path: str | Path, limits: Limits) -> Compilation:
    folder = Folder(Path(path), limits)
    return Compilation(folder.language, folder.entry, folder.text_of)
