"""The merge that would land a commit on the base, and what policy has to say of it."""

from dataclasses import dataclass

from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin
from ripresa.repos.errors import MergeConflict, SourceMoved
from ripresa.repos.mirror import Mirror, Stamp
from ripresa.repos.names import restricted
from ripresa.repos.repository import Repository

_LISTED_PATHS = 100


@dataclass(frozen=True)
class Source:
    """A branch, pinned. Only `sha` can land, wherever the branch goes."""

    repo: str
    branch: str
    sha: str


@dataclass(frozen=True)
class Candidate:
    """Enough to build the same merge again, in a mirror that has never seen it."""

    sha: str
    base: str
    at: float


def survey(repository: Repository, source: Source) -> tuple[str, str | None]:
    """The base's commit, and the one that landed the source if any has. Raises `SourceMoved`."""
    base, tip, _ = repository.look(source.branch)
    # If it had landed it would have come with the base. If not, the repo may have dropped it.
    if repository.mirror.has(source.sha) and repository.mirror.contains(base, source.sha):
        return base, _landing(repository.mirror, base, source.sha)
    if tip != source.sha:
        raise SourceMoved(
            f"{source.branch} {f'moved to {tip:.12}' if tip else 'was deleted'}"
            f" while {source.sha:.12} waited to land",
            sha=source.sha,
            now=tip,
        )
    return base, None


def merge(
    repository: Repository, source: Source, base: str, origin: Origin, at: float
) -> Candidate:
    """Raises `MergeConflict`."""
    tree, conflicts = repository.mirror.merge(base, source.sha)
    into = repository.settings.base
    if conflicts:
        files = [values.printable(path) for path in conflicts]
        message = f"{source.branch} conflicts with {into} in {listing(files)}"
        raise MergeConflict(message, files=files, sha=source.sha, base=base)
    stamp = Stamp(f"Merge {source.branch} into {into}", origin.step, at, origin.run_id)
    return Candidate(repository.mirror.commit(tree, [base, source.sha], stamp), base, at)


def paths_to_approve(repository: Repository, candidate: Candidate, origin: Origin) -> list[str]:
    """Raises `PathRefused` for those that nobody can approve.

    The merge is judged, and not the branch: a merge follows renames, into any folder.
    """
    differences = repository.mirror.differences(candidate.base, candidate.sha)
    repository.guard(origin).check_all(repository.mirror, differences)
    return [
        each.path
        for each in differences
        if restricted(each.path, origin.approve_paths, is_link=each.is_link)
    ]


def listing(paths: list[str]) -> str:
    more = len(paths) - _LISTED_PATHS
    return ", ".join(paths[:_LISTED_PATHS]) + (f" and {more:,} more" if more > 0 else "")


def _landing(mirror: Mirror, base: str, sha: str) -> str:
    """The first commit in the base's own line that contains `sha`."""
    descendants = set(mirror.git("rev-list", "--ancestry-path", f"{sha}..{base}").text.split())
    line = mirror.git("rev-list", "--first-parent", "--parents", "--reverse", f"{sha}..{base}")
    for commit, *parents in map(str.split, line.text.splitlines()):
        if commit in descendants:
            return sha if parents[0] == sha else commit
    return sha
