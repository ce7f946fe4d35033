"""From source to artifact.

Each language only parses, maps its tree to the IR, states its own rules and lowers. The analysis,
the call sites and the manifest are written once, over the IR.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ripresa.compiler.pipeline import Compilation
from ripresa.compiler.sources import Folder, clean_text, too_large
from ripresa.protocol.artifact import Artifact, Diagnostic, Language, Manifest, Source
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits

__all__ = ["compile_file", "compile_source", "read_source", "source_from_text"]

_DEFAULT_NAMES = {"python": "program.py", "javascript": "program.js"}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """All that a compilation makes lives to its end; scanning it would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def source_from_text(
    text: str, language: Language, name: str = "", limits: Limits = DEFAULT_LIMITS
) -> Source:
    """A program of one file. Raises `Refused` if the text cannot be one."""
    if language not in _DEFAULT_NAMES:
        raise Refused(f"{language!r:.60} is not a language; use {' or '.join(_DEFAULT_NAMES)}")
    name = name or _DEFAULT_NAMES[language]
    return Source(language, name, {name: clean_text(text, name, limits)})


@_collector_paused()
def read_source(path: str | Path, limits: Limits = DEFAULT_LIMITS) -> Source:
    """A file with all that it imports from its folder. Raises `Refused` if one cannot be read."""
    return _open(path, limits).source


@_collector_paused()
def compile_file(path: str | Path, limits: Limits = DEFAULT_LIMITS) -> Artifact:
    """The same as `compile_source(read_source(path))`, with one parse."""
    compilation = _open(path, limits)
    return compilation.artifact(compilation.source)


@_collector_paused()
def compile_source(source: Source, limits: Limits = DEFAULT_LIMITS) -> Artifact:
    """Whatever is wrong with the program is among the artifact's diagnostics."""
    if sum(len(text.encode()) for text in source.files.values()) > limits.source_bytes:
        fix = "make it smaller, or raise the limit"
        problem = Diagnostic("too-large", too_large(limits), source.entry, 1, 1, fix=fix)
        return Artifact(source, source.digest(), Manifest(), (), (problem,), b"")
    return Compilation(source.language, source.entry, source.files.get).artifact(source)


def _open(path: str | Path, limits: Limits) -> Compilation:
    folder = Folder(Path(path), limits)
    return Compilation(folder.language, folder.entry, folder.text_of)
