"""A program as a request names or submits it, and the policies that it then comes under."""

import posixpath

from ripresa.client.arguments import Policies, policies_of
from ripresa.client.request import Program
from ripresa.compiler.sources import clean_text, language_of
from ripresa.core.checkpoint.workflow import taken
from ripresa.protocol.artifact import ARTIFACT_FORMAT, Source
from ripresa.protocol.errors import Forbidden, Refused
from ripresa.protocol.policy import Policy
from ripresa.server.access import owner, require_allowed
from ripresa.server.routing import HttpCall

_FILES = 1000
_PATH_CHARS = 500


def program_of(call: HttpCall, given: Program) -> str | Source:
    """Check that the token may use this name, or that this source is well formed."""
    assert isinstance(given, str | Source)  # JSON can hold no other kind of program.
    if isinstance(given, str):
        require_allowed(call.token, "workflows", given)
        return given
    if given.format != ARTIFACT_FORMAT:
        raise Refused(f"this server takes source of format {ARTIFACT_FORMAT}")
    if given.function:
        raise Refused("submitted source cannot have `function`; give an app's workflow by its name")
    if len(given.files) > _FILES:
        raise Refused(f"a submitted program may have at most {_FILES:,} files")
    for path in given.files:
        if not (path.isprintable() and len(path) <= _PATH_CHARS):
            raise Refused(f"{path!r:.80} is not a file's path")
    entry = given.entry
    if entry not in given.files:
        raise Refused(f"the entry {entry!r:.80} is not among the files")
    # A run is named after its entry. "#" marks the host's own machines, and "@" a version.
    if set(entry) & set("/#@"):
        raise Refused(f"the entry {entry!r:.80} must have no folder, and no # or @ in its name")
    if language_of(entry) != given.language:
        raise Refused(f"{entry!r:.80} is not named as a {given.language} file is")
    limits = call.runtime.limits
    files = {path: clean_text(text, path, limits) for path, text in given.files.items()}
    return Source(given.language, entry, files)


def name_of(program: str | Source) -> str:
    """Of the workflow that it is published as, or that its runs are listed under."""
    if isinstance(program, str):
        return program.partition("@")[0]
    return posixpath.splitext(program.entry)[0]


async def require_own_name(call: HttpCall, name: str) -> None:
    """Refuse source that is named after another's workflow, or after a machine.

    Its runs would be listed as that workflow's, would take places in its queue, and could continue
    as its latest version.
    """
    token, app = call.token, call.runtime.app
    if owner(token) or token.policy.forbids("workflows", name):
        if versions := await call.runtime.workflows(name):
            require_allowed(token, "workflows", name)
            if versions[-1].publisher != owner(token):
                raise Forbidden(f"{taken(versions[-1])}; use another name")
        elif owner(token) and name in app.admissions:
            raise Forbidden(f"the app limits a workflow named {name!r}; use another name")
    if owner(token) and is_machine(call, name):
        raise Forbidden(f"{name!r} is the name of a machine; use another")


def is_machine(call: HttpCall, name: str) -> bool:
    """A workflow may share its name with a capability, though not with a machine."""
    return call.runtime.app.is_machine(name)


def policies_for(call: HttpCall, narrower: Policies, *, submitted: bool) -> tuple[Policy, ...]:
    """All the policies that a token's run or version comes under, apart from the runtime's own."""
    confinement = [call.service.confinement] if submitted else []
    return (*confinement, call.token.policy, *policies_of(narrower))
