"""Entries of a policy, and limits of an app, that match nothing and so have no effect.

They are reported and not refused, since another worker's app may have what this one lacks.
"""

import inspect
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ripresa.app import App
from ripresa.protocol import values
from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import name_of
from ripresa.protocol.messages import Start
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.policy import Policy, Subject, matches
from ripresa.runtime.listing import pages
from ripresa.store.contract import Query
from ripresa.util.cache import Cache
from ripresa.util.spelling import closest
from ripresa.worker.handlers.machine import Phase
from ripresa.worker.worker import Worker

log = logging.getLogger("ripresa")

_ELSEWHERE = "correct or remove it, unless another worker's app has it"
# Two workflows often have similar names, so only a very close one suggests a typo.
_TYPO_SIMILARITY = 0.8
_REMEMBERED = 1024
_EXAMINED_CASES = 16_384


class Unmatched(NamedTuple):
    message: str
    fix: str


def in_policies(policies: Iterable[Policy], app: App) -> list[Unmatched]:
    """The entries that match nothing in the app. Only the store knows the names of workflows."""
    found: list[Unmatched] = []
    for policy in policies:
        found += in_lists("the policy's allow", policy.allow, app)
        found += in_lists("the policy's deny", policy.deny, app)
        found += _in_list("the policy's require_approval", policy.require_approval, app)
        found += _in_list("the policy's max_calls", policy.max_calls, app)
        found += _in_rules_for_repos(policy, app)
    return list(dict.fromkeys(found))


def in_lists(table: str, lists: Mapping[Subject, list[str]], app: App) -> Iterator[Unmatched]:
    for subject, patterns in lists.items():
        # A misspelt operation is refused outright, and a signal or a query may have any name.
        if subject not in ("operations", "signals", "queries"):
            yield from _in_list(f"{table}.{subject}", patterns, app, subject)


def in_limits(app: App) -> Iterator[Unmatched]:
    for name, admission in app.admissions.items():
        handler = app.handlers.get(name)
        if admission.key is not None and isinstance(handler, Phase):
            classes = handler.machine.kind.__mro__
            fields = [field for each in classes for field in inspect.get_annotations(each)]
            if admission.key not in fields:
                yield _missing_key(name, admission.key, fields)


class Reporter:
    """Logs what matches nothing, once, as a runtime opens and as it starts runs."""

    def __init__(self, app: App, policies: tuple[Policy, ...]) -> None:
        self._app = app
        self._policies = policies
        # Each workflow and its policies that were examined, so that a start rarely repeats that.
        self._examined: Cache[tuple[str, bytes], None] = Cache(_EXAMINED_CASES)
        self._said: set[Unmatched] = set()

    async def examine(
        self, worker: Worker, narrower: tuple[Policy, ...] = (), workflow: str = ""
    ) -> None:
        """Log what matches nothing. `workflow` has a run, so it exists even if unpublished."""
        case = (workflow, msgspec.json.encode(narrower) if narrower else b"")
        if case in self._examined:
            return
        self._examined.put(case, None)
        app, policies = self._app, (*self._policies, *narrower)
        self._say([*in_policies(policies, app), *in_limits(app)])
        named = [
            (f"the policy's {table}.workflows", name.partition("@")[0])
            for policy in policies
            for table, lists in (("allow", policy.allow), ("deny", policy.deny))
            for name in lists.get("workflows", ())
            if name not in app.capabilities
        ]
        named += [("app.limit", name) for name in app.admissions if not name.startswith("#")]
        if not named:
            return
        with suppress(StoreError):  # A start must not fail for the sake of a warning.
            query = Query(kind="workflow")
            known = {name_of(each.key) async for page in pages(worker, query) for each in page}
            known.update(app.workflows, (name for name, _ in self._examined if name))
            self._say(_in_workflow_names(named, known, app))

    async def examine_start(self, worker: Worker, start: Start) -> None:
        if start.owner:  # What a stranger submits must not fill the operator's log.
            return
        await self.examine(worker, start.policies, start.workflow)
        admission = self._app.admissions.get(start.workflow)
        if admission is not None and admission.key is not None:
            params = values.decode(start.params)
            given = list(params) if isinstance(params, dict) else []
            if admission.key not in given:
                self._say([_missing_key(start.workflow, admission.key, given)])

    def _say(self, found: Iterable[Unmatched]) -> None:
        for each in found:
            if each not in self._said and len(self._said) < _REMEMBERED:
                self._said.add(each)
                log.warning("%s; %s", *each)


def _offered(app: App) -> dict[Subject, Collection[str]]:
    return {
        "capabilities": app.capabilities,
        "entities": app.entities,
        "roles": app.roles,
        "repos": app.repos,
        "knowledge": app.knowledge_sources,
        "packages": app.packages,
    }


def _in_list(
    place: str, patterns: Iterable[str], app: App, subject: Subject = "capabilities"
) -> Iterator[Unmatched]:
    offered = _offered(app)
    for pattern in patterns:
        # The app does not know the workflows, but it can tell that a name is something else.
        if subject == "workflows":
            if pattern in app.capabilities:
                message = f"{place} has {pattern!r}, which is a capability or a machine"
                yield Unmatched(message, "unless a workflow has that name, use `capabilities`")
        elif pattern != "*" and not any(matches(name, [pattern]) for name in offered[subject]):
            fix = _what_was_meant(pattern, subject, offered)
            # A process with no app at all, such as a client, cannot judge a name.
            if app.handlers or pattern.removeprefix("ctx.") in OPERATIONS:
                message = f"{place} has {pattern!r:.80}, which matches none of the app's {subject}"
                yield Unmatched(message, fix)


def _what_was_meant(pattern: str, subject: Subject, offered: dict[Subject, Collection[str]]) -> str:
    known = offered[subject]
    if (op := pattern.removeprefix("ctx.")) in OPERATIONS:
        return (
            f"ctx.{op} is an operation, which max_steps bounds"
            f' and deny.operations = ["{op}"] forbids'
        )
    if any(name.startswith(f"{pattern}.") for name in known):
        return f"did you mean {pattern + '.*'!r}?"
    if whole := next((name for name in known if name.endswith(f".{pattern}")), None):
        return f"did you mean {whole!r}?"
    for other, names in offered.items():
        if any(matches(name, [pattern]) for name in names):
            return f"it is among the {other}, which allow.{other} and deny.{other} govern"
    if close := closest(pattern, known) or closest(pattern.lower(), known):
        family = f"{close.rpartition('.')[0]}.*"
        return f"did you mean {family if pattern.endswith('.*') and '.' in close else close!r}?"
    return _ELSEWHERE


def _in_rules_for_repos(policy: Policy, app: App) -> Iterator[Unmatched]:
    lists = {"deny_paths": policy.deny_paths, "approve_paths": policy.approve_paths}
    for key, patterns in lists.items():
        for pattern in patterns:
            if fix := _path_mistake(pattern, app):
                message = f"the policy's {key} has {pattern!r:.80}, which matches no ordinary path"
                yield Unmatched(message, fix)
    if isinstance(policy.require_review, list) and app.repos:
        for role in (each for each in policy.require_review if each not in app.roles):
            close = closest(role, tuple(app.roles))
            message = f"the policy's require_review has {role!r:.80}, which is not a role"
            yield Unmatched(message, f"did you mean {close!r}?" if close else _ELSEWHERE)
    if app.handlers and not app.repos:
        for key in (*lists, "require_review"):
            if getattr(policy, key):
                message = f"the policy's {key} is for changes to repos, and the app has no repo"
                yield Unmatched(message, _ELSEWHERE)


def _path_mistake(pattern: str, app: App) -> str | None:
    if "\\" in pattern:
        return "separate folders with /, and escape nothing"
    outside = any(pattern.startswith(f"{repo.path}/") for repo in app.repos.values())
    if outside or pattern.startswith("~/") or ".." in pattern.split("/"):
        return "give the path from the top of the repo"
    if pattern.startswith("!") or re.search(r"\{.*,.*\}", pattern):
        return "only *, ** and ? are special; list each pattern by itself"
    if pattern != pattern.strip():
        return f"did you mean {pattern.strip()!r}?"
    return None


def _in_workflow_names(
    named: Iterable[tuple[str, str]], workflows: set[str], app: App
) -> Iterator[Unmatched]:
    """A workflow may be published later, so only a name that looks like a typo is reported."""
    # It is imported here to keep it out of every other start-up.
    from difflib import get_close_matches

    known = workflows | {name for name in app.capabilities if app.handlers[name].options.machine}
    for place, name in named:
        if any(matches(each, [name]) for each in known):
            continue
        message = f"{place} has {name!r:.80}, which matches no known workflow"
        if name in app.capabilities:
            yield Unmatched(message, "to bound that capability, use @app.capability(concurrency=)")
        elif close := get_close_matches(
            re.sub(r"\.(py|m?js)$", "", name), known, 1, _TYPO_SIMILARITY
        ):
            yield Unmatched(message, f"did you mean {close[0]!r}?")


def _missing_key(workflow: str, key: str, params: Collection[str]) -> Unmatched:
    message = (
        f"app.limit of {workflow!r} has the key {key!r}, which is not among a run's params,"
        " and all such runs share one per_key"
    )
    close = closest(key, params)
    return Unmatched(message, f"did you mean {close!r}?" if close else "name a top-level param")
