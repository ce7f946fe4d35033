"""The programs that follow generated plans, in each language and style.

A plan comes as a run's params. So every seed has programs of its own, and none needs compiling.
"""

from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from evidence.simulation.releases import Code
from ripresa import Source, source_from_text
from ripresa.protocol.artifact import Language

# What a run may be upgraded to: one that replays, and one whose calls have other arguments.
Edition = Literal["original", "reformatted", "altered"]


class Dialect(NamedTuple):
    language: Language
    blocking: bool


@cache
def source(dialect: Dialect, code: Code, edition: Edition = "original") -> Source:
    """Each version of the app comes with a version of the program."""
    name = "follow.py" if dialect.language == "python" else "follow.js"
    text = Path(__file__).with_name(name).read_text()
    if dialect.blocking:
        lines = [line for line in text.splitlines(keepends=True) if "async only" not in line]
        text = "".join(lines).replace("async ", "").replace("await ", "")
    text = text.replace("APP = 1", f"APP = {code:d}")
    if code >= Code.WIDER:
        text = text.replace('"steps"]', '"steps", "fresh"]')
    if edition == "reformatted":
        text = f"\n\n{text}"
    elif edition == "altered":
        text = text.replace("VERSION = 1", "VERSION = 2")
    return source_from_text(text, dialect.language, name)
