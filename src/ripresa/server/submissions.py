"""A program as a request names or submits it, and the policies that it then comes under."""

import posixpath

from ripresa.compiler.sources import LANGUAGES, clean_text
from ripresa.protocol.artifact import ARTIFACT_FORMAT, Source
from ripresa.protocol.errors import Refused
from ripresa.protocol.policy import Policy
from ripresa.server.access import require_allowed
from ripresa.server.models import Program
from ripresa.server.routing import Call

_FILES = 1000
_PATH_CHARS = 500


def program_of(call: Call, given: Program) -> Program:
    if isinstance(given, str):
        require_allowed(call.token, "workflows", given)
        return given
    if given.format != ARTIFACT_FORMAT:
        raise Refused(f"this server takes source of format {ARTIFACT_FORMAT}")
    if len(given.files) > _FILES:
        raise Refused(f"a submitted program may have at most {_FILES:,} files")
    for path in given.files:
        if not (path.isprintable() and len(path) <= _PATH_CHARS):
            raise Refused(f"{path!r:.80} is not a file's path")
    entry = given.entry
    if entry not in given.files:
        raise Refused(f"the entry {entry!r:.80} is not among the files")
    # A run is named after its entry, and "#" marks the host's own machines.
    if "/" in entry or entry.startswith("#"):
        raise Refused(f"the entry {entry!r:.80} must have no folder, and not start with #")
    if LANGUAGES.get(posixpath.splitext(entry)[1].lower()) != given.language:
        raise Refused(f"{entry!r:.80} is not named as a {given.language} file is")
    limits = call.runtime._limits
    files = {path: clean_text(text, path, limits) for path, text in given.files.items()}
    return Source(given.language, entry, files)


def name_of(program: Program) -> str:
    """Of the workflow that it is published as, or that its runs are listed under."""
    if isinstance(program, str):
        return program.partition("@")[0]
    return posixpath.splitext(program.entry)[0]


def policies_of(call: Call, narrower: Policy | None, *, submitted: bool) -> tuple[Policy, ...]:
    confinement = [call.service.confinement] if submitted else []
    return (*confinement, call.token.policy, *([narrower] if narrower else []))
