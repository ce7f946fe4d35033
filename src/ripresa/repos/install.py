"""The handlers that repos add to an app."""

from ripresa.core.machine import Admission
from ripresa.protocol.checkpoints import entity_handler
from ripresa.repos import findings
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import Handler


def install(repos: Repos) -> tuple[dict[str, Handler], dict[str, Admission]]:
    """`repos` is read at each use, so it may gain repos later."""
    return {entity_handler(findings.ENTITY): findings.handler()}, {}
