"""The artifact that the compiler makes from a program's source, and the parts of it."""

from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

ARTIFACT_FORMAT = 1

Language = Literal["python", "javascript"]  # what a guest runs
SourceLanguage = Literal["python", "javascript", "typescript"]
Profile = Literal["durable", "transient"]
SecondParameter = Literal["", "required", "optional"]

# In a manifest, this stands for a target that the program computes at run time. Among capabilities
# it is an ordinary glob pattern instead.
COMPUTED = "*"


def runs_as(language: SourceLanguage) -> Language:
    return "javascript" if language == "typescript" else language


class Source(Struct, frozen=True):
    """A program's text. Stores keep this alone; the rest is derived from it again on load."""

    language: SourceLanguage  # of the entry; JavaScript and TypeScript may import each other
    entry: str
    files: dict[str, str]  # by path from the entry's folder; LF line ends, no BOM
    format: int = ARTIFACT_FORMAT
    # For a workflow that was taken from an app, the entry's function that is called in place of
    # `run`. The paths then start at the folder from which the app imports its modules.
    function: str = ""
    label_params: tuple[str, ...] = ()  # Such a workflow's `labels=`. A file has `LABEL_PARAMS`.

    @property
    def runs_as(self) -> Language:
        return runs_as(self.language)

    def digest(self) -> str:
        fields = msgspec.structs.asdict(self)
        if not self.function:  # A program file keeps the hash that it had in format 1.
            del fields["function"]
        if not self.label_params:
            del fields["label_params"]
        return sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()


class Manifest(Struct, frozen=True, cache_hash=True):
    """All that a program may touch. Each section is sorted."""

    operations: tuple[str, ...] = ()
    # Exact names, and the glob patterns of a top-level `CAPABILITIES` list.
    capabilities: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    queries: tuple[str, ...] = ()
    # The entries that the program may never use, each as "section:name". They grant as much as the
    # others do, but are no reason to refuse the program.
    guessed: tuple[str, ...] = ()

    def is_sure_of(self, section: str, name: str) -> bool:
        return name in getattr(self, section) and f"{section}:{name}" not in self.guessed

    def sections(self) -> dict[str, tuple[str, ...]]:
        return {name: getattr(self, name) for name in Manifest.__struct_fields__[:-1]}

    def sure(self) -> dict[str, list[str]]:
        """The sections, without their guesses."""
        guessed = set(self.guessed)
        return {
            section: [name for name in names if f"{section}:{name}" not in guessed]
            for section, names in self.sections().items()
        }


class Diagnostic(Struct, frozen=True):
    code: str
    message: str
    file: str
    line: int  # from 1
    column: int  # from 1, in characters
    length: int = 1
    fix: str = ""
    severity: Literal["error", "warning"] = "error"
    profile: Profile | None = None  # it applies under this profile only

    def __str__(self) -> str:
        fix = f" ({self.fix})" if self.fix else ""
        return f"{self.file}:{self.line}:{self.column}: {self.message}{fix}"


class Site(Struct, frozen=True):
    """A place in the source that performs an operation."""

    id: str  # the function's path, the op, its constant target, and an ordinal among equals
    op: str
    target: str | None
    file: str
    line: int
    column: int


Span = tuple[int, int, int]  # line, column and length, as in a `Diagnostic`
KnownKind = Literal["scalar", "list", "object", "unknown", "invalid"]


class Known(Struct):
    """An argument, as far as the source shows it. An invalid one has no JSON form."""

    kind: KnownKind
    at: Span
    text: str = ""  # a scalar's JSON, or what is wrong with an invalid one
    parts: "dict[str, Known]" = {}  # an object's members by name, or a list's items by index
    complete: bool = True  # False if it may have parts that the source does not show
    key: Span | None = None  # where its key is written, if it is a member of an object

    def is_whole(self) -> bool:
        is_there = self.complete and self.kind not in ("unknown", "invalid")
        return is_there and all(part.is_whole() for part in self.parts.values())

    def json(self) -> str:
        """The value as JSON text, with null for each part that is not known."""
        parts = {name: msgspec.Raw(part.json()) for name, part in self.parts.items()}
        if self.kind in ("list", "object"):
            return msgspec.json.encode([*parts.values()] if self.kind == "list" else parts).decode()
        return self.text if self.kind == "scalar" else "null"


class KnownCall(Struct, frozen=True):
    """A call of a capability or an entity, whose arguments are checked later against the app."""

    op: str
    targets: tuple[str, ...]  # the call goes to one of these
    operation: str | None  # set if the target is an entity
    file: str
    args: Known


class Guess(Struct, frozen=True):
    """The names that one call may be given. They are checked later against the app."""

    section: str
    names: tuple[str, ...]
    # True if the call is surely the operation and its name is one of these, so one has to exist.
    is_whole: bool
    file: str
    at: Span


class PackageImport(Struct, frozen=True):
    """The first place where a program imports a package. It is checked later against the app."""

    package: str
    file: str
    at: Span


class ParamsUse(Struct, frozen=True):
    """How the entry function takes the params, besides through `ctx.params`."""

    parameter: SecondParameter = ""
    is_typed: bool = False


class Artifact(Struct, frozen=True):
    source: Source
    hash: str  # `source.digest()`
    manifest: Manifest
    sites: tuple[Site, ...]
    diagnostics: tuple[Diagnostic, ...]
    code: bytes  # the lowered program; only its language's guest reads it
    calls: tuple[KnownCall, ...] = ()
    imports: tuple[PackageImport, ...] = ()
    # What its guest loads: the packages that it imports, and pydantic if it converts typed values.
    packages: tuple[str, ...] = ()
    versions: str = ""  # of the interpreter and those packages here; see `protocol/versions.py`
    params: ParamsUse = ParamsUse()
    # The packages that it imports only with a fallback. They are not loaded, so it takes that.
    optional_imports: tuple[PackageImport, ...] = ()
    guesses: tuple[Guess, ...] = ()
    label_params: tuple[str, ...] = ()  # The params that become labels of its runs.
    # Those of the manifest's `signals` that it may wait for as requests.
    requests: tuple[str, ...] = (COMPUTED,)

    def errors(self, profile: Profile) -> list[Diagnostic]:
        """The diagnostics that stop the program from running under this profile."""
        return [
            found
            for found in self.diagnostics
            if found.severity == "error" and found.profile in (None, profile)
        ]
