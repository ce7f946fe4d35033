"""Building the merge or the squash that would land a commit, and checking it against policy."""

import re
from dataclasses import dataclass, replace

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
    message: str = ""  # for the commit or the pull request that lands it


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
    mirror = repository.mirror
    # A source that was merged was fetched along with the base. Any other may no longer exist in the
    # repo, unless its branch is still there.
    if tip == source.sha:
        mirror.need(tip)
    if mirror.has(source.sha) and mirror.contains(base, source.sha):
        return base, _landing(mirror, base, source.sha)
    if squash := mirror.squash_of(source.sha, base):
        return base, squash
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
    """Build the commit in the mirror, without publishing it. Raises `MergeConflict`."""
    mirror, into = repository.mirror, repository.settings.base
    tree, conflicts = mirror.merge(mirror.unsquashed(base, source.sha), source.sha)
    if conflicts:
        files = [values.printable(path) for path in conflicts]
        message = f"{source.branch} conflicts with {into} in {listing(files)}"
        raise MergeConflict(message, files=files, sha=source.sha, base=base)
    stamp = Stamp(f"Merge {source.branch} into {into}", origin.step, at, origin.run_id)
    if repository.settings.land == "squash":
        stamp = replace(stamp, message=description(mirror, source, base), squashes=source.sha)
        return Candidate(mirror.commit(tree, [base], stamp), base, at)
    stamp = replace(stamp, message=source.message)
    return Candidate(mirror.commit(tree, [base, source.sha], stamp), base, at)


def adds_nothing(repository: Repository, candidate: Candidate) -> bool:
    """Whether it would be an empty squash or pull request. An empty merge still adds history."""
    if repository.settings.land == "merge":
        return False
    return not repository.mirror.differences(candidate.base, candidate.sha)


def description(mirror: Mirror, source: Source, base: str) -> str:
    """The program's message, or else the subject of the first commit that has yet to land."""
    if source.message:
        return source.message
    unlanded = (source.sha, "--not", mirror.unsquashed(base, source.sha))
    log = mirror.git("log", "--reverse", "--no-merges", "--format=%s", *unlanded)
    return tidy(log.data.decode(errors="replace").partition("\n")[0]) or source.branch


def tidy(message: str) -> str:
    """A message with plain line ends, and no character that git refuses or a terminal obeys."""
    text = re.sub(r"\r\n?", "\n", message.removeprefix("\ufeff"))
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", text).strip()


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


def demands_more(
    repository: Repository,
    candidate: Candidate,
    origin: Origin,
    approved: list[str],
    reviewed: bool,
) -> bool:
    """Whether these rules ask for an approval or a review that the commit has not been given."""
    paths = paths_to_approve(repository, candidate, origin)
    return bool(set(paths) - set(approved) or (origin.require_review and not reviewed))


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
