"""A program as a request carries it."""

from pathlib import Path

from ripresa.compiler import read_source
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.limits import Limits
from ripresa.runtime.programs import Program
from ripresa.server import models


def portable(program: Program, limits: Limits) -> models.Program:
    """A file goes with the files that it imports, and no others."""
    if isinstance(program, Path):
        return read_source(program, limits)
    return program.source if isinstance(program, Artifact) else program
