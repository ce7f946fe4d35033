"""The handlers that repos add to an app."""

from ripresa.core.turn import Admission, CallOptions
from ripresa.protocol.checkpoints import Origin, builtin_handler, entity_handler
from ripresa.protocol.operations import Retry
from ripresa.repos import checks, feedback, findings, integration, lane, pull_requests, rejections
from ripresa.repos.errors import GitError, GitHubError, WorkTreeBusy
from ripresa.repos.settings import Repos
from ripresa.worker.handlers.base import Handler, Services, StepContext
from ripresa.worker.handlers.builtin import BuiltInCapability
from ripresa.worker.handlers.machine import handlers_of

# These errors are retried: a server may be down for a moment, or a push that outlived its process
# may still be running.
_OPTIONS = CallOptions(
    Retry(
        attempts=3, backoff=0.5, on=(GitError.__name__, GitHubError.__name__, WorkTreeBusy.__name__)
    )
)


def install(repos: Repos) -> tuple[dict[str, Handler], dict[str, Admission]]:
    """Their handlers and admission limits. `repos` is read at each use, so it may grow later."""

    def check(
        services: Services, request: checks.Where, origin: Origin, step: StepContext
    ) -> object:
        return checks.check(repos, services, request, step)

    handlers: dict[str, Handler] = {
        entity_handler(findings.ENTITY): findings.handler(),
        entity_handler(rejections.ENTITY): rejections.handler(),
        entity_handler(feedback.ENTITY): feedback.handler(),
        builtin_handler("check"): BuiltInCapability("ctx.check", check, _OPTIONS),
    }
    for name, kind, phases in (
        (builtin_handler("integrate"), integration.Integration, integration.PHASES),
        (lane.NAME, lane.Landing, lane.PHASES),
        (pull_requests.NAME, pull_requests.Proposal, pull_requests.PHASES),
    ):
        bound = type(kind.__name__, (kind,), {"repos": repos})
        handlers.update(handlers_of(name, bound, phases, _OPTIONS))
    return handlers, {lane.NAME: Admission(key="lane", per_key=1)}
