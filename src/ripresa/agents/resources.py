"""What the host has registered, as an agent's phases see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ripresa.agents.settings import Role
from ripresa.agents.tools import Described
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import CapabilityError


@dataclass(frozen=True)
class Resources:
    roles: Mapping[str, Role]
    repos: Repos
    signature_of: Callable[[str], Described | None]
    workflows: Mapping[str, Callable[..., Any]]

    def role(self, name: str | None) -> Role:
        """The role of this name. A plain edit needs no role, so None gives the default one."""
        if name is None:
            return Role()
        if name not in self.roles:
            message = f"there is no role {name!r}; this host has {', '.join(self.roles) or 'none'}"
            raise CapabilityError(message, type="NotFound")
        return self.roles[name]
