"""What an app has registered. The runtime reads it, and `App` and `wiring` add to it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ripresa.app.packages import checked_packages
from ripresa.core.turn import Admission
from ripresa.protocol.artifact import Diagnostic, Source
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.errors import Refused
from ripresa.protocol.labels import checked_fair_by
from ripresa.protocol.messages import Timetable
from ripresa.protocol.names import note_name
from ripresa.protocol.policy import Policy
from ripresa.protocol.python import PYDANTIC
from ripresa.worker.handlers.base import Handler
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.shapes import Signature

if TYPE_CHECKING:
    from ripresa.agents.mcp_client import Connection
    from ripresa.agents.settings import Role
    from ripresa.compiler.python.extract import Extractor
    from ripresa.repos.settings import Repo


class DeclaredSchedule(NamedTuple):
    workflow: object  # Its name, its function or a machine's class.
    params: object
    rules: Timetable  # The two fields above are filled in once a runtime opens.


class Registry:
    def __init__(self, *, fair_by: str | None = None, packages: Iterable[str] = ()) -> None:
        """Runs with different values of the label `fair_by` take turns. By default workflows do.

        Programs may import pydantic, and the installed `packages` with these import names.
        """
        self.packages = {PYDANTIC, *checked_packages(packages)}
        self.fair_by = checked_fair_by(fair_by)
        self.handlers: dict[str, Handler] = {}
        self.finish_hooks: list[str] = []  # the names of their handlers
        self.workflows: dict[str, Callable[..., Any]] = {}
        self.workflow_labels: dict[str, tuple[str, ...]] = {}  # The params that become labels.
        self.workflow_policies: dict[str, tuple[Policy, ...]] = {}
        # A workflow is extracted once, since its files may change while the process runs.
        self.workflow_sources: dict[str, tuple[Source, list[Diagnostic]]] = {}
        self.extractor: Extractor | None = None
        # The kind and name of each function or class that is registered, by its address. The object
        # is kept too, so that the address stays its own.
        self._declared: dict[int, tuple[object, str, str]] = {}
        self.schedules: dict[str, DeclaredSchedule] = {}
        self.admissions: dict[str, Admission] = {}
        self.repos: dict[str, Repo] = {}
        self.roles: dict[str, Role] = {}
        self.knowledge_sources: dict[str, Callable[[str, int], Any]] = {}
        self.protected: list[Path] = []
        self.connections: dict[str, Connection] = {}
        self.configs: set[Path] = set()  # the config files whose tables have been added already
        self._verifiers: list[Callable[[], None]] = []
        self._secrets: list[str] = []

    @property
    def capabilities(self) -> list[str]:
        """The names that `ctx.call` takes: capabilities and machines."""
        # Handlers with "#" in their name are internal, such as the phases of a machine.
        return [name for name in self.handlers if "#" not in name]

    @property
    def entities(self) -> dict[str, EntityClass]:
        """The entities that programs may use, which leaves out Ripresa's built-in ones."""
        found = (each for each in self.handlers.values() if isinstance(each, EntityClass))
        return {each.name: each for each in found if not each.name.startswith(BUILT_IN_ENTITY)}

    def signature(self, name: str, operation: str | None = None) -> Signature | None:
        """The signature of a capability, or of an entity's operation."""
        handler = self.handlers.get(name if operation is None else entity_handler(name))
        if isinstance(handler, EntityClass):
            return handler.signatures.get(operation or "")
        return handler.signature if isinstance(handler, Capability) else None

    def is_machine(self, name: str) -> bool:
        handler = self.handlers.get(name)
        return bool(handler and handler.options.machine)

    def verify(self) -> None:
        """Refuse a definition that could never be called.

        This waits until the app is whole, since an annotation may name a class that comes later.
        """
        for verify in self._verifiers:
            verify()

    def declare(self, definition: object, kind: str, name: str) -> None:
        self._declared.setdefault(id(definition), (definition, kind, name))
        if kind != "capability":
            note_name(definition, kind, name)

    def declared(self, definition: object) -> tuple[str, str] | None:
        """The kind and name under which a function or class is registered, if it is."""
        found = self._declared.get(id(definition))
        return found[1:] if found else None

    def protect(self, *paths: str | os.PathLike[str]) -> None:
        """Refuse any change to a repo that would touch these files of the host."""
        for path in paths:
            # Protect both a symbolic link and its target, since a change could alter either.
            forms = (Path(path).parent.resolve() / Path(path).name, Path(path).resolve())
            self.protected += [each for each in dict.fromkeys(forms) if each not in self.protected]

    def close(self) -> None:
        """Stop the MCP servers now instead of at exit. A later call starts its server again."""
        for connection in self.connections.values():
            connection.close()

    def secret(self, value: str) -> str:
        """Keep `value` out of stored error text, logs and progress. Returns it, for inline use."""
        if value:
            # Error text often holds the `repr` of a value, so hide that form too. The longest
            # secret is replaced first, because it may contain a shorter one.
            forms = {*self._secrets, value, repr(value)[1:-1]}
            self._secrets = sorted(forms, key=len, reverse=True)
        return value

    def secrets(self) -> list[str]:
        """The values that `redact` replaces."""
        return list(self._secrets)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text

    def add_handler(self, name: str, handler: Handler) -> None:
        if name in self.handlers:
            raise Refused(f"{name.removeprefix(entity_handler(''))!r} is registered twice")
        self.handlers[name] = handler
