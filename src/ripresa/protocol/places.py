"""Puts a diagnostic about a name at the call that uses it."""

from ripresa.protocol.artifact import Artifact, Diagnostic, Site
from ripresa.protocol.operations import OPERATIONS, Section
from ripresa.protocol.policy import Subject


def at_name(
    artifact: Artifact, subject: Subject, name: str, code: str, message: str, fix: str
) -> Diagnostic:
    """A diagnostic at the call site that names the target.

    If no site does, it prefers one whose target is computed, and then any of the right kind.
    """
    if subject == "operations":
        sites = [site for site in artifact.sites if name in site.op.split("+")]
    else:
        sites = [s for s in artifact.sites if subject in _sections_of(s)]
        lines = {file: text.split("\n") for file, text in artifact.source.files.items()}
        sites = [site for site in sites if site.target == name] or sorted(
            sites, key=lambda s: (_names_another(s, subject), name not in lines[s.file][s.line - 1])
        )
    if not sites:
        return Diagnostic(code, message, artifact.source.entry, 1, 1, fix=fix)
    return at_site(sites[0], code, message, fix)


def _names_another(site: Site, subject: Subject) -> bool:
    """A site records only its first target, such as the repo of a review and not its role."""
    return _sections_of(site)[0] == subject and site.target is not None


def _sections_of(site: Site) -> list[Section]:
    return [each for op in site.op.split("+") for each in OPERATIONS[op].targets.values()]


def at_site(site: Site, code: str, message: str, fix: str) -> Diagnostic:
    return Diagnostic(code, message, site.file, site.line, site.column, len(f"ctx.{site.op}"), fix)
