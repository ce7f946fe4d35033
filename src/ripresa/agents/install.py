"""The handlers that carry out `ctx.agent`, `ctx.review` and the operations on sessions."""

from collections.abc import Callable, Mapping
from typing import Any

from ripresa.agents import agent, homes, review, session_steps, sessions
from ripresa.agents.resources import Resources
from ripresa.agents.settings import Role
from ripresa.agents.tools import Described
from ripresa.core.turn import Admission, CallOptions
from ripresa.protocol.checkpoints import HOME_ENTITY, builtin_handler, entity_handler
from ripresa.protocol.operations import Retry
from ripresa.repos.errors import GitError
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import Handler
from ripresa.worker.handlers.machine import handlers_of

_OPTIONS = CallOptions(Retry(attempts=4, backoff=0.5, on=(GitError.__name__,)))


def install(
    roles: Mapping[str, Role],
    repos: Repos,
    signature_of: Callable[[str], Described | None],
    workflows: Mapping[str, Callable[..., Any]],
) -> tuple[dict[str, Handler], dict[str, Admission]]:
    """The handlers and admission limits. The arguments are read at each use, so they may grow."""
    resources = Resources(roles, repos, signature_of, workflows)
    handlers: dict[str, Handler] = {entity_handler(sessions.ENTITY): sessions.handler()}
    handlers[entity_handler(HOME_ENTITY)] = homes.handler()
    for op, machine, phases in (
        ("agent", agent.AgentMachine, agent.PHASES),
        ("review", review.ReviewMachine, review.PHASES),
        ("read_session", session_steps.ReadSession, session_steps.READ_PHASES),
        ("replace_session", session_steps.ReplaceSession, session_steps.REPLACE_PHASES),
    ):
        kind = type(machine.__name__, (machine,), {"resources": resources})
        handlers |= handlers_of(builtin_handler(op), kind, phases, _OPTIONS)
    return handlers, {}
