"""What the policy `require_review` demands of a commit before it may land.

A role's rejection stands until the same role approves a later commit. A rejected commit can be
found in the history of the commit that is to land, unless it was amended or rebased. For that case
each repo also keeps a list of open rejections, with their branches and hashes of their changes.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import msgspec

from ripresa.protocol.checkpoints import Origin
from ripresa.protocol.instances import entity_key
from ripresa.repos import findings
from ripresa.repos.candidates import Source
from ripresa.repos.errors import ReviewRequired
from ripresa.repos.findings import Review
from ripresa.repos.mirror import Mirror, digest
from ripresa.repos.repository import Repository, under_todays_policy
from ripresa.worker.handlers.base import Services
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import Ask

ENTITY = "ripresa.rejections"


@dataclass(frozen=True)
class Verdict:
    """A role's review, with what identifies the change once its commits have been rewritten."""

    role: str
    sha: str
    branch: str
    at: float
    commits: list[str]  # all that the branch had and the base did not
    patches: list[str]  # see `_patch_ids`


@dataclass
class Rejections:
    open: list[Verdict] = field(default_factory=list)

    def reject(self, verdict: Verdict) -> None:
        if verdict not in self.open:
            self.open.append(verdict)

    def approve(self, verdict: Verdict) -> None:
        self.open = [each for each in self.open if not _lifts(verdict, each)]


def handler() -> EntityClass:
    return EntityClass(ENTITY, Rejections)


def record(then: str, repository: Repository, source: Source, review: Review) -> Ask:
    """The step that updates the open rejections. A phase returns it after a review by a role."""
    assert review.role is not None
    mirror = repository.mirror
    base = mirror.unsquashed(repository.base(), source.sha)
    commits = _commits(mirror, base, source.sha)
    patches: set[str] = set()
    if not review.approved:
        # If the role found fault with particular files, only their changes identify the rejected
        # work. Other branches may well share the rest.
        faulty = [each.file for each in review.findings if each.severity == "error"]
        changed = mirror.differences(mirror.fork_point(base, source.sha), source.sha)
        paths = [each.path for each in changed if each.path in faulty]
        patches = _patch_ids(mirror, base, source.sha, paths if {*faulty} == {*paths} else [])
    verdict = Verdict(review.role, source.sha, source.branch, review.at, commits, sorted(patches))
    call = {
        "name": ENTITY,
        "key": digest(source.repo),
        "operation": "approve" if review.approved else "reject",
        "args": {"verdict": asdict(verdict)},
    }
    return Ask(then, "call_entity", call, raises=True)


def require_approval(
    repository: Repository, services: Services, source: Source, base: str, origin: Origin
) -> None:
    """Raise `ReviewRequired` unless the commit may land. It blocks, so call it in a thread."""
    base = repository.mirror.unsquashed(base, source.sha)
    commits = _commits(repository.mirror, base, source.sha)
    latest = _latest_reviews(repository, services, commits)
    demand = f"policy requires an approving review of {source.sha:.12} ({source.branch}), and"
    roles = under_todays_policy(origin, services.policies).require_review
    own = latest.get(source.sha, {})
    missing = [role for role in roles if role not in own] if isinstance(roles, list) else []
    # An objection says more than a missing review does, so it is reported first.
    if missing and all(each.approved for each in own.values()):
        raise ReviewRequired(
            f"{demand} it has none by {', '.join(missing)}; call ctx.review with each such role",
            sha=source.sha,
            findings=[],
            roles=missing,
        )
    if not own:
        raise ReviewRequired(
            f"{demand} it has none; call ctx.review first", sha=source.sha, findings=[]
        )
    objections = [(source.sha, each) for each in own.values() if not each.approved]
    problem = "a review objects"
    if not objections:
        objections = [
            *_rejected_ancestors(repository.mirror, latest),
            *_rejected_rewrites(repository, services, source, base, commits, own),
        ]
        if not objections:
            return
        sha, review = objections[0]
        problem = (
            f"the role {review.role} rejected {sha:.12} and has approved no later commit;"
            " call ctx.review with that role"
        )
    found = [asdict(each) for _, review in objections for each in review.findings]
    raise ReviewRequired(f"{demand} {problem}", sha=source.sha, findings=found)


def _lifts(approval: Verdict, rejection: Verdict) -> bool:
    """Whether an approval ends a rejection: it is by the same role, and of later work."""
    if approval.role != rejection.role:
        return False
    if rejection.sha in approval.commits:
        return True
    # A branch that was merely reset to an earlier commit has no later work on it.
    is_rewritten = not set(approval.commits) <= set(rejection.commits)
    return approval.branch == rejection.branch and approval.at >= rejection.at and is_rewritten


def _rejected_ancestors(
    mirror: Mirror, latest: dict[str, dict[str | None, Review]]
) -> Iterator[tuple[str, Review]]:
    """Commits in the history that a role rejected, without approving any descendant.

    Rejections by the built-in rules do not count, since those judge the whole change each time.
    """
    for sha, reviews in latest.items():
        for role, review in reviews.items():
            if role is None or review.approved:
                continue
            approved = (
                at for at, by_role in latest.items() if role in by_role and by_role[role].approved
            )
            if not any(mirror.contains(later, sha) for later in approved):
                yield sha, review


def _rejected_rewrites(
    repository: Repository,
    services: Services,
    source: Source,
    base: str,
    commits: list[str],
    own_reviews: dict[str | None, Review],
) -> Iterator[tuple[str, Review]]:
    """Rejected commits outside the history, which were on this branch or made the same change."""
    mirror = repository.mirror
    others = [each for each in _open(repository, services) if each.sha not in commits]
    patches = _patch_ids(mirror, base, source.sha, []) if others else set()
    for each in others:
        if each.branch != source.branch and patches.isdisjoint(each.patches):
            continue
        is_approved = each.role in own_reviews and own_reviews[each.role].at >= each.at
        if is_approved or (mirror.has(each.sha) and mirror.contains(base, each.sha)):
            continue
        yield each.sha, _latest_reviews(repository, services, [each.sha])[each.sha][each.role]


def _commits(mirror: Mirror, base: str, sha: str) -> list[str]:
    mirror.need(base, sha)
    return mirror.git("rev-list", sha, "--not", base).text.split()


def _patch_ids(mirror: Mirror, base: str, sha: str, paths: list[str]) -> set[str]:
    """A hash of the lines that change in each file, by each commit and by all of them together.

    Line numbers and context are left out, so a rebase keeps it. With no `paths`, every file counts.
    """
    options = ("-p", "-U0", "--no-renames", "--full-index")
    only, literal = ("--", *paths), {"GIT_LITERAL_PATHSPECS": "1"}
    fork = mirror.fork_point(base, sha)
    whole = mirror.git("diff-tree", *options, fork, sha, *only, variables=literal)
    each = mirror.git("log", "--format=", *options, f"{base}..{sha}", *only, variables=literal)
    ids = set()
    for patch in re.split(rb"(?m)^diff --git ", whole.data + each.data)[1:]:
        lines = re.findall(rb"(?m)^[-+].*", patch) or [patch.strip()]  # a binary file has none
        ids.add(hashlib.sha256(b"\n".join(lines)).hexdigest()[:16])
    return ids


def _latest_reviews(
    repository: Repository, services: Services, commits: list[str]
) -> dict[str, dict[str | None, Review]]:
    """For each of these commits that has reviews, the latest one by each role.

    A repo may be configured under several names, and reviews under all of them count.
    """
    commit_of = {
        findings.instance_key(name, sha): sha for sha in commits for name in repository.aliases()
    }
    states = services.entity_states(commit_of.keys())
    latest: dict[str, dict[str | None, Review]] = {}
    for key, sha in commit_of.items():
        reviews = findings.reviews_in(states[key]) if key in states else []
        for role, review in {each.role: each for each in reviews}.items():
            if review.at >= latest.setdefault(sha, {}).get(role, review).at:
                latest[sha][role] = review
    return latest


def _open(repository: Repository, services: Services) -> list[Verdict]:
    keys = {entity_key(ENTITY, digest(name)) for name in repository.aliases()}
    return [
        rejection
        for _, state in sorted(services.entity_states(keys).items())
        for rejection in msgspec.json.decode(state, type=Rejections).open
    ]
