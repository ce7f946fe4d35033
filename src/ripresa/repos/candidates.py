"""Building the merge that would land a commit on the base, and checking it against policy."""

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
    """The base's current commit, and the commit that landed the source if it has landed.

    Raises `SourceMoved` if it has not landed, and its branch has moved since it was pinned.
    """
    base, tip, _ = repository.look(source.branch)
    # A source that has landed was fetched along with the base. One that has not may no longer exist
    # in the repo, so it must not be fetched here.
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
    """Build the merge commit in the mirror, without publishing it. Raises `MergeConflict`."""
    tree, conflicts = repository.mirror.merge(base, source.sha)
    into = repository.settings.base
    if conflicts:
        files = [values.printable(path) for path in conflicts]
        message = f"{source.branch} conflicts with {into} in {listing(files)}"
        raise MergeConflict(message, files=files, sha=source.sha, base=base)
    stamp = Stamp(f"Merge {source.branch} into {into}", origin.step, at, origin.run_id)
    return Candidate(repository.mirror.commit(tree, [base, source.sha], stamp), base, at)


def paths_to_approve(repository: Repository, candidate: Candidate, origin: Origin) -> list[str]:
    """The changed paths that need approval. Raises `PathRefused` for any that are forbidden.

    This looks at the merge rather than the branch, because a merge follows renames, and so can
    change a file in a folder that the branch never touched.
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
    """The first commit in the base's first-parent history that contains `sha`."""
    descendants = set(mirror.git("rev-list", "--ancestry-path", f"{sha}..{base}").text.split())
    line = mirror.git("rev-list", "--first-parent", "--parents", "--reverse", f"{sha}..{base}")
    for commit, *parents in map(str.split, line.text.splitlines()):
        if commit in descendants:
            return sha if parents[0] == sha else commit
    return sha
