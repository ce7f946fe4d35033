"""What only the host can find wrong with a program: what its app lacks, and what policy forbids."""

from collections.abc import Container, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from ripresa.app import App
from ripresa.protocol import policy
from ripresa.protocol.artifact import Artifact, Diagnostic, Guess, Manifest, Profile
from ripresa.protocol.operations import Section
from ripresa.protocol.places import at_name, at_site
from ripresa.protocol.policy import Policy
from ripresa.protocol.python import instead_of_package, unavailable
from ripresa.runtime import unmatched
from ripresa.runtime.literal_arguments import misfits
from ripresa.util.spelling import closest, nearest
from ripresa.worker.handlers.shapes import Signature

if TYPE_CHECKING:
    from ripresa.agents.settings import Role

# For each section of a manifest: where an app keeps them, what one is called, and how to add one.
_OFFERS: dict[Section, tuple[str, str, str]] = {
    "capabilities": ("capabilities", "capability", "register it with @app.capability"),
    "entities": ("entities", "entity", "register it with @app.entity"),
    "roles": ("roles", "role", "add [roles.{}] to ripresa.toml, or use app.role"),
    "repos": ("repos", "repo", "add [repos.{}] to ripresa.toml, or use app.repo"),
    "knowledge": (
        "knowledge_sources",
        "knowledge source",
        "add [knowledge.{}] to ripresa.toml, or use app.knowledge",
    ),
}
_AGAINST_POLICY = "remove it from the program, or ask the operator to change the policy"

_MAY_BE_USED = "which this call may name"
_MOST_GUESSES = 8  # Each guess that is reported costs a search for a similar name.


def diagnose(
    artifact: Artifact,
    profile: Profile,
    app: App,
    policies: Sequence[Policy],
    elsewhere: Container[tuple[Section, str]] = (),
) -> list[Diagnostic]:
    """`elsewhere` has the names that other workers offer, which this app therefore need not."""
    found = [each for each in artifact.diagnostics if each.profile in (None, profile)]
    found += _unknown_names(artifact, app, elsewhere)
    found += _guess_problems(artifact, app, policies, elsewhere)
    found += _refused_packages(artifact, app, policies)
    found += _unknown_operations(artifact, app)
    found += _misfits(artifact, app)
    found += _unchecked_repos(artifact, app)
    found += _role_problems(artifact, app, policies, elsewhere)
    found += _unmatched_rules(artifact, app, policies)
    for subject, name, reason in policy.excesses(policies, artifact.manifest):
        found.append(at_name(artifact, subject, name, "policy", reason, _AGAINST_POLICY))
    if profile == "transient":
        for name in artifact.manifest.sure()["capabilities"]:
            if policy.needs_approval(policies, name):
                message = f"policy wants an approval for {name!r}, which a transient run cannot get"
                fix = "run it as durable"
                found.append(at_name(artifact, "capabilities", name, "needs-durable", message, fix))
    entry = artifact.source.entry
    return sorted(found, key=lambda each: (each.file != entry, each.file, each.line, each.column))


def section_of_tool(app: App, name: str) -> Section:
    """What a name in a role's `tools` stands for. A capability comes first."""
    if name in app.capabilities:
        return "capabilities"
    return (
        "roles" if name in app.roles else "workflows" if name in app.workflows else "capabilities"
    )


def roles_of(manifest: Manifest, app: App, policies: Sequence[Policy]) -> "dict[str, Role]":
    """The roles that a program may use. If it computes the name, that is all that policy allows."""
    allowed = [name for name in app.roles if not policy.refusal(policies, "roles", name)]
    names = [name for name in allowed if policy.matches(name, manifest.roles)]
    for name in names:  # The list grows by the roles that are tools of those in it.
        tools = [each for each in app.roles[name].tools if section_of_tool(app, each) == "roles"]
        names += [each for each in dict.fromkeys(tools) if each in allowed and each not in names]
    return {name: app.roles[name] for name in sorted(names)}


def _unknown_names(
    artifact: Artifact, app: App, elsewhere: Container[tuple[Section, str]]
) -> Iterator[Diagnostic]:
    sure = artifact.manifest.sure()
    for subject in _OFFERS:
        for name in sure[subject]:
            is_ours = "*" not in name and (subject, name) not in elsewhere
            if is_ours and (problem := _unknown(app, subject, name)):
                yield at_name(artifact, subject, name, *problem)


def _guess_problems(
    artifact: Artifact,
    app: App,
    policies: Sequence[Policy],
    elsewhere: Container[tuple[Section, str]],
) -> Iterator[Diagnostic]:
    """A guess is an error only if the call has no name that could work.

    Otherwise it gets a warning if it looks meant: it is the call's only name, or the app has it or
    one much like it.
    """

    @cache
    def lacks(subject: Section, name: str) -> bool:
        known = getattr(app, _OFFERS[subject][0]) if subject in _OFFERS else (name,)
        return name not in known and (subject, name) not in elsewhere

    for guess in artifact.guesses:
        subject = cast(Section, guess.section)
        denials = {name: policy.refusal(policies, subject, name) for name in guess.names}
        bad = [name for name in guess.names if denials[name] or lacks(subject, name)]
        is_error = guess.is_whole and len(bad) == len(guess.names)
        for name in [n for n in bad if not artifact.manifest.is_sure_of(subject, n)][
            :_MOST_GUESSES
        ]:
            if lacks(subject, name) and (problem := _unknown(app, subject, name)):
                if not (is_error or len(guess.names) == 1 or _is_slip(app, subject, name, guess)):
                    continue
                code, message, fix = problem
            else:
                code, message, fix = "policy", denials[name] or "", _AGAINST_POLICY
            found = Diagnostic(code, message, guess.file, *guess.at, fix)
            if not is_error:
                found = replace(found, message=f"{message}, {_MAY_BE_USED}", severity="warning")
            yield found


def _is_slip(app: App, subject: Section, name: str, guess: Guess) -> bool:
    """Whether the name is like one of the app's that the call does not have already."""
    close = closest(name, getattr(app, _OFFERS[subject][0]))
    return close is not None and close not in guess.names


def _unknown(app: App, subject: Section, name: str) -> tuple[str, str, str] | None:
    """The code, the message and the fix, if the app does not offer the name."""
    attribute, noun, fix = _OFFERS[subject]
    known = getattr(app, attribute)
    if name in known:
        return None
    close = closest(name, known)
    advice = f"did you mean {close!r}?" if close else fix.format(name)
    return f"unknown-{noun.split()[0]}", f"there is no {noun} {name!r}", advice


def _refused_packages(
    artifact: Artifact, app: App, policies: Sequence[Policy]
) -> Iterator[Diagnostic]:
    for each in artifact.imports:
        if each.package not in app.packages:
            message, fix = unavailable(each.package), instead_of_package(each.package)
            yield Diagnostic("refused-import", message, each.file, *each.at, fix)
    for each in artifact.optional_imports:
        if each.package in app.packages:
            message = f"{each.package} is allowed, but the fallback of this import is always taken"
            fix = f"to use {each.package}, import it outside `try`, here or in another file"
            yield Diagnostic("optional-import", message, each.file, *each.at, fix, "warning")
    for each, reason in policy.refused_imports(policies, artifact):
        yield Diagnostic("policy", reason, each.file, *each.at, _AGAINST_POLICY)


def _unknown_operations(artifact: Artifact, app: App) -> Iterator[Diagnostic]:
    entities = app.entities
    for call in artifact.calls:
        if call.operation is None or not entities.keys() >= set(call.targets):
            continue
        known = [name for target in call.targets for name in entities[target].signatures]
        if call.operation not in known:
            message = f"{call.targets[0]} has no operation {call.operation!r:.80}"
            fix = nearest(call.operation, tuple(known))
            yield Diagnostic("unknown-operation", message, call.file, *call.args.at, fix)


def _misfits(artifact: Artifact, app: App) -> Iterator[Diagnostic]:
    """Find the literal arguments that do not fit their signatures.

    A signature that does not come from annotations, such as an MCP tool's, has its own `misfits`.
    """

    def annotated(name: str, operation: str | None) -> Signature | None:
        signature = app.signature(name, operation)
        return None if hasattr(signature, "misfits") else signature

    yield from misfits(artifact, annotated)
    for call in artifact.calls:
        judges = [getattr(app.signature(t, call.operation), "misfits", None) for t in call.targets]
        verdicts = [list(judge(call)) if judge else [] for judge in judges]
        if verdicts and all(verdicts):
            yield from dict.fromkeys(verdicts[0])


def _unchecked_repos(artifact: Artifact, app: App) -> Iterator[Diagnostic]:
    for site in artifact.sites:
        repo = app.repos.get(site.target or "") if site.op == "integrate" else None
        is_sure = artifact.manifest.is_sure_of("repos", site.target or "")
        if repo is not None and repo.checks is None and is_sure:
            message = f"the repo {site.target!r} has no `checks`, so nothing can land on it"
            fix = "list the commands that a commit must pass, or set checks = [] for none"
            yield at_site(site, "unchecked", message, fix)


def _role_problems(
    artifact: Artifact,
    app: App,
    policies: Sequence[Policy],
    elsewhere: Container[tuple[Section, str]],
) -> Iterator[Diagnostic]:
    for name, role in roles_of(artifact.manifest, app, policies).items():
        uses = [(section_of_tool(app, tool), tool) for tool in role.tools]
        uses += [("knowledge", source) for source in role.knowledge]
        for subject, used in uses:
            may_be_lacking = subject in _OFFERS and (subject, used) not in elsewhere
            if may_be_lacking and (problem := _unknown(app, subject, used)):
                # If the program does not name this role, it may never use it, so this is only a
                # warning.
                is_error = artifact.manifest.is_sure_of("roles", name)
            elif reason := policy.refusal(policies, subject, used):
                fix = "take it from the role, or change the policy; until then each use is denied"
                problem, is_error = ("policy", reason, fix), False
            else:
                continue
            code, message, fix = problem
            found = at_name(artifact, "roles", name, code, f"the role {name!r}: {message}", fix)
            yield found if is_error else replace(found, severity="warning")


def _unmatched_rules(
    artifact: Artifact, app: App, policies: Sequence[Policy]
) -> Iterator[Diagnostic]:
    """Only the operator can correct these rules, so whoever submits code is not told of them."""
    if not any(each.untrusted for each in policies):
        for message, fix in (*unmatched.in_policies(policies, app), *unmatched.in_limits(app)):
            entry = artifact.source.entry
            yield Diagnostic("unmatched-rule", message, entry, 1, 1, fix=fix, severity="warning")
