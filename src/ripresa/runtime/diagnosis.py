"""What only the host can find wrong with a program: what its app lacks, and what policy forbids."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from ripresa.app import App
from ripresa.protocol import policy
from ripresa.protocol.artifact import Artifact, Diagnostic, Profile
from ripresa.protocol.operations import OPERATIONS
from ripresa.protocol.policy import Policy, Subject
from ripresa.runtime.fit import misfits


def diagnose(
    artifact: Artifact, profile: Profile, app: App, policies: Sequence[Policy]
) -> list[Diagnostic]:
    found = [each for each in artifact.diagnostics if each.profile in (None, profile)]
    found += _unknown_names(artifact, app)
    found += misfits(artifact, app.signature)
    for subject, name, reason in policy.excesses(policies, artifact.manifest):
        fix = "remove it from the program, or ask the operator to change the policy"
        found.append(_at(artifact, subject, name, "policy", reason, fix))
    if profile == "transient":
        for name in artifact.manifest.capabilities:
            if policy.needs_approval(policies, name):
                message = f"policy wants an approval for {name!r}, which a transient run cannot get"
                fix = "run it as durable"
                found.append(_at(artifact, "capabilities", name, "needs-durable", message, fix))
    entry = artifact.source.entry
    return sorted(found, key=lambda each: (each.file != entry, each.file, each.line, each.column))


def _unknown_names(artifact: Artifact, app: App) -> Iterator[Diagnostic]:
    offered: list[tuple[Subject, str, Iterable[str]]] = [
        ("capabilities", "capability", app.capabilities),
        ("entities", "entity", app.entities),
    ]
    for subject, noun, known in offered:
        for name in sorted(set(getattr(artifact.manifest, subject)).difference(known)):
            if "*" not in name:
                close = get_close_matches(name, known, 1)
                fix = f"did you mean {close[0]!r}?" if close else f"register it with @app.{noun}"
                message = f"there is no {noun} {name!r}"
                yield _at(artifact, subject, name, f"unknown-{noun}", message, fix)


def _at(
    artifact: Artifact, subject: Subject, name: str, code: str, message: str, fix: str
) -> Diagnostic:
    """At the site that names it; failing that, one whose target is computed, or any of its kind."""
    if subject == "operations":
        sites = [site for site in artifact.sites if site.op == name]
    else:
        sites = [s for s in artifact.sites if subject in OPERATIONS[s.op].targets.values()]
        sites.sort(key=lambda site: (site.target != name, site.target is not None))
    if not sites:
        return Diagnostic(code, message, artifact.source.entry, 1, 1, fix=fix)
    site = sites[0]
    return Diagnostic(code, message, site.file, site.line, site.column, len(f"ctx.{site.op}"), fix)
