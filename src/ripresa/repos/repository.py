"""One configured repo: reading its branches, and the only ways in which Ripresa moves them.

Every call blocks. A *marker* is a ref that records that Ripresa created a branch, which is what
allows an agent to write that branch again. A *head* is the branch of a pull request. It is apart
from the one that agents write, so that nobody can merge what policy has yet to see.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin
from ripresa.protocol.policy import Policy, matches, strictest_review
from ripresa.repos import binaries, rules
from ripresa.repos.errors import (
    BranchMoved,
    BranchRefused,
    MergeConflict,
    PushRefused,
    UnknownBranch,
    UnknownRepo,
)
from ripresa.repos.guard import Guard
from ripresa.repos.mirror import ABSENT, SUBMODULE, Changes, Mirror, Stamp, digest
from ripresa.repos.names import folded, is_branch_name
from ripresa.repos.own_files import import_folders, own_patterns
from ripresa.repos.remote import Remote
from ripresa.repos.settings import Repo, Repos

_HEADS = "ripresa-pr"


@dataclass(frozen=True)
class Start:
    """Where an agent's work on a branch begins. It can be a field of a machine."""

    branch: str
    tip: str | None  # None if the branch is new
    # The parents of the agent's commit: the tip, or the base, or both if it merges the base in.
    # The head can stand for either, if others have pushed to it.
    parents: list[str]
    # The files that merging the base in has left with conflict markers, for the agent to resolve.
    conflicts: list[str]


@dataclass(frozen=True)
class Head:
    branch: str
    tip: str | None
    marker: str | None  # the last commit that Ripresa put there


@dataclass(frozen=True)
class Published:
    sha: str
    changed: bool


def under_todays_policy(origin: Origin, todays: Sequence[Policy]) -> Origin:
    """The rules that an operation began with, tightened by the worker's current policies."""
    policies: list[Origin | Policy] = [origin, *todays]
    return Origin(
        origin.run_id,
        origin.birth,
        origin.step,
        origin.at,
        sorted({path for each in policies for path in each.deny_paths}),
        sorted({path for each in policies for path in each.approve_paths}),
        strictest_review(each.require_review for each in policies),
    )


class Repository:
    """Cheap to make, and holds no state of its own: make one in each phase."""

    def __init__(self, repos: Repos, name: str, policies: Sequence[Policy] = ()) -> None:
        """`policies` are the worker's own. Code that only reads the repo can leave them out."""
        if name not in repos.by_name:
            known = ", ".join(sorted(repos.by_name)) or "none"
            raise UnknownRepo(f"there is no repo {name!r} (the host has: {known})")
        self.repos = repos
        self.name = name
        self._policies = policies
        self.settings = repos.by_name[name]
        self.remote = Remote(self.settings.path)
        self.mirror = Mirror(self.remote, repos.cache)

    @property
    def lane(self) -> str:
        """The key of this repo's lane. It uses a name, since workers may differ in the address."""
        base = self.settings.base
        first = min(name for name, other in self.aliases().items() if other.base == base)
        return f"{first} {base}"

    def base(self) -> str:
        """The commit that the base is at now."""
        return self.tips(self.settings.base)[0]

    def tips(self, branch: str) -> tuple[str, str]:
        """The commits of the base and of a branch, now. Raises `UnknownBranch`."""
        base, tip, _ = self.look(branch)
        if tip is None:
            raise self._unknown(branch)
        return base, tip

    def look(self, branch: str) -> tuple[str, str | None, str | None]:
        """The commits of the base, of a branch and of its marker, where they exist."""
        if not is_branch_name(branch):
            raise BranchRefused(f"{branch!r} is not a valid branch name")
        names = _ref(self.settings.base), _ref(branch), _marker(branch)
        base, tip, marker = map(self.remote.refs(*names).get, names)
        if base is None:
            raise self._unknown(self.settings.base)
        self.mirror.need(base, keep_as=self.settings.base)
        return base, tip, marker

    def guard(self, origin: Origin, allowed: Sequence[str] | None = None) -> Guard:
        """The rules for paths: the run's policy, the worker's, and a role's `allowed` paths."""
        if not self.mirror.folder.exists():
            self.base()  # this fills the mirror, whose history identifies clones of the repo
        own = own_patterns(self.mirror, self.repos.protected)
        denied = under_todays_policy(origin, self._policies).deny_paths
        return Guard(denied, allowed, own, import_folders(self.mirror))

    def start(self, branch: str, *, catch_up: bool = False) -> Start:
        """Find where work on a branch begins. Raises `BranchRefused` unless it may be written.

        With `catch_up`, a branch that is behind has the base merged in, so that the agent sees and
        can repair what would stop it from landing. That suits a role, but not a plain edit.
        It also brings in what others have pushed to the branch's pull request.
        """
        base, tip, _ = self._writable(branch)
        if tip is None:
            return Start(branch, None, [base], [])
        if not catch_up:
            return Start(branch, tip, [tip], [])
        parents = [tip]
        if self.settings.land == "pull_request":
            head = self.head(branch)
            # A branch that was made anew has nothing to do with its name's last pull request.
            if self._is_marked(tip, head.marker) and self.has_other_work(head, base, tip):
                parents = self._joining(tip, head)
        if len(parents) == 1 and not self.mirror.contains(parents[0], base):
            parents = [base] if self.mirror.contains(base, parents[0]) else [*parents, base]
        return Start(branch, tip, parents, self._catch_up(*parents)[1] if parents[1:] else [])

    def workspace(self, start: Start) -> str:
        """The commit whose files the agent starts from.

        Call this in each phase. The commit may be a merge that exists only in this worker's mirror.
        """
        if len(start.parents) == 1:
            return start.parents[0]
        tree, _ = self._catch_up(*start.parents)
        return self.mirror.commit(tree, start.parents, Stamp("Catch up with the base", "", 0))

    def carry_over(self, start: Start, paths: Collection[str]) -> Start:
        """A new start for changes to these paths, after somebody else has added to the branch.

        Raises `BranchMoved` if that would undo any of their work, or of the agent's.
        """
        now = self.start(start.branch, catch_up=True)
        theirs = self.mirror.differences(self.workspace(start), self.workspace(now))
        files = sorted({each.path for each in theirs if each.path in paths}.union(now.conflicts))
        grew = start.tip is None or (now.tip and self.mirror.contains(now.tip, start.tip))
        if grew and not files:
            return now
        files = [values.printable(path) for path in files]
        how = f"changed in {files[0]} too" if grew else "was rewritten or deleted"
        raise BranchMoved(
            f"{start.branch} {how} while the agent worked; call ctx.agent again",
            branch=start.branch,
            files=files,
        )

    def publish(self, start: Start, changes: Changes, guard: Guard, stamp: Stamp) -> Published:
        """Put one commit on the branch, however often this is called with the same `stamp.step`.

        If nothing changed there is no commit, though a new branch is still made. Raises
        `PathRefused`, `BranchRefused`, `MergeConflict` if markers remain in `start.conflicts`,
        or `BranchMoved`, after which it needs a new `start`.
        """
        if done := self._published(start, stamp.step):
            return Published(done, True)
        commit = self._build(start, changes, guard, stamp)
        if commit is None and start.tip is not None:
            return Published(start.tip, False)
        result = Published(commit or start.parents[0], commit is not None)
        _, tip, marker = self._writable(start.branch)
        expected = self._expected(start.branch, start.tip, marker)
        if tip == result.sha or (tip == start.tip and self._swap(result.sha, tip, expected)):
            return result
        # An earlier attempt's push may have outlived its process, and succeeded just now.
        if done := self._published(start, stamp.step):
            return Published(done, True)
        raise BranchMoved(f"{start.branch} moved while the agent worked", branch=start.branch)

    def advance_base(self, old: str, new: str) -> bool:
        """Move the base from `old` to `new`. False if it is no longer at `old`."""
        return self._swap(new, old, {_ref(self.settings.base): old})

    def head_branch(self, branch: str) -> str:
        return f"{_HEADS}/{self.settings.base}/{branch}"

    def head(self, branch: str) -> Head:
        """The head of this branch's pull requests, as it is now."""
        name = self.head_branch(branch)
        refs = _ref(name), _marker(name)
        return Head(name, *map(self.remote.refs(*refs).get, refs))

    def is_kept_for_heads(self, branch: str) -> bool:
        lands = (each.land for each in self.aliases().values())
        return folded(branch).partition("/")[0] == _HEADS and "pull_request" in lands

    def has_other_work(self, head: Head, base: str, tip: str) -> bool:
        """Whether others have pushed something to a head that neither the base nor `tip` has."""
        if head.tip is None or head.tip == head.marker:
            return False
        return not (self.mirror.contains(tip, head.tip) or self.mirror.contains(base, head.tip))

    def take_in(self, branch: str, tip: str, head: Head, stamp: Stamp) -> list[str]:
        """Merge a head into its branch, if that is still at `tip`. Gives any files in conflict."""
        _, _, marker = self._writable(branch)
        commit, *others = parents = self._joining(tip, head)
        if others:
            tree, conflicts = self._catch_up(*parents)
            if conflicts:
                return conflicts
            commit = self.mirror.commit(tree, parents, stamp)
        self._swap(commit, tip, self._expected(branch, tip, marker))
        return []

    def move_head(self, head: Head, new: str) -> bool:
        """False if it has moved meanwhile. It follows a branch that a person has rewritten."""
        expected = {_ref(head.branch): head.tip, _marker(head.branch): head.marker}
        return head.tip == head.marker == new or self._swap(new, None, expected)

    def _joining(self, tip: str, head: Head) -> list[str]:
        """The parents of a commit that has the work of both. See `_catch_up` for a third."""
        assert head.tip is not None
        if self.mirror.contains(head.tip, tip):
            return [head.tip]
        marker = head.marker
        if marker and self._is_marked(tip, marker) and not self._is_marked(head.tip, marker):
            return [tip, head.tip, marker]
        return [tip, head.tip]

    def _catch_up(self, tip: str, other: str, replaced: str | None = None) -> tuple[str, list[str]]:
        """If `other` is a rewrite of `replaced`, what the rewrite dropped does not come back."""
        if replaced:
            other = self.mirror.commit(f"{other}^{{tree}}", [other, replaced], Stamp("", "", 0))
        return self.mirror.merge(tip, self.mirror.unsquashed(other, tip))

    def _expected(self, branch: str, tip: str | None, marker: str | None) -> dict[str, str | None]:
        """The refs that a write to this branch moves, each with where it must still be."""
        if tip is None or self._is_marked(tip, marker):
            return {_ref(branch): tip, _marker(branch): marker}
        return {_ref(branch): tip}

    def _published(self, start: Start, step: str) -> str | None:
        """The commit that this step has published already, if it has."""
        base, tip, _ = self.look(start.branch)
        return self.mirror.made_by(step, [base, tip or base], start.parents)

    def _build(self, start: Start, changes: Changes, guard: Guard, stamp: Stamp) -> str | None:
        mirror, before = self.mirror, self.workspace(start)
        for path in changes:
            guard.check(path)
        commit = mirror.commit(mirror.tree_with(before, changes), start.parents, stamp)
        differences = mirror.differences(before, commit)
        guard.check_all(mirror, differences)
        marked = rules.conflict_markers(mirror, commit) if start.conflicts else {}
        if left := [path for path in start.conflicts if path in marked]:
            raise MergeConflict(f"conflict markers remain in {', '.join(left)}", files=left)
        # Git writes no markers in a binary file: it keeps the branch's, and drops the base's.
        files = mirror.files(commit) if start.conflicts else {}
        kept = [path for path in start.conflicts if path in files and path not in changes]
        kept = [path for path in kept if files[path].mode != SUBMODULE]
        if left := [path for path in kept if binaries.is_binary(mirror.blob(files[path].id))]:
            raise MergeConflict(f"binary files remain in conflict: {', '.join(left)}", files=left)
        return commit if differences or start.conflicts else None

    def _swap(self, new: str, old: str | None, expected: dict[str, str | None]) -> bool:
        # A push with --force-with-lease could rewrite history, so this check is what keeps a
        # move from `old` a fast-forward.
        if old is not None and not self.mirror.contains(new, old):
            raise BranchRefused(f"{new:.12} does not descend from {old:.12}")
        differences = self.mirror.differences(old, new) if old else []
        added = [each.path for each in differences if each.old_mode == ABSENT]
        try:
            return self.remote.swap(self.mirror.folder, new, expected, added)
        except PushRefused as refusal:
            branch = next(iter(expected)).removeprefix(_ref(""))
            advice = (
                f'; if the branch is protected, set land = "pull_request" in [repos.{self.name}]'
                if branch == self.settings.base
                else ""
            )
            raise PushRefused(
                f"the rules or hooks of {self.remote.address} refuse a push to {branch}{advice}."
                f" The server said:\n{refusal}",
                branch=branch,
            ) from None

    def _writable(self, branch: str) -> tuple[str, str | None, str | None]:
        for other in self.aliases().values():
            if folded(other.base) == folded(branch):
                raise BranchRefused(f"{branch} is the base, which only ctx.integrate may write")
        if self.is_kept_for_heads(branch):
            raise BranchRefused(f"{branch} is kept for pull requests; choose another name")
        base, tip, marker = self.look(branch)
        if tip is None or tip == marker or matches(branch, self.settings.writable_branches):
            return base, tip, marker
        # A marker outlives its branch. Once the marked commit has landed, anybody's new branch of
        # the same name contains it, so it no longer proves anything.
        if marker and self._is_marked(tip, marker) and not self.mirror.contains(base, marker):
            return base, tip, marker
        raise BranchRefused(
            f"Ripresa did not create the branch {branch}; choose a new name, or add this one to"
            f" writable_branches in [repos.{self.name}]"
        )

    def aliases(self) -> dict[str, Repo]:
        """All the names under which this repo is configured. Each may have a different base."""
        named, address = self.repos.by_name.items(), self.remote.address
        return {name: other for name, other in named if Remote(other.path).address == address}

    def _is_marked(self, tip: str, marker: str | None) -> bool:
        return marker is not None and self.mirror.contains(tip, marker)

    def _unknown(self, branch: str) -> UnknownBranch:
        return UnknownBranch(f"the repo {self.name} has no branch {branch}", branch=branch)


def _ref(branch: str) -> str:
    return f"refs/heads/{branch}"


def _marker(branch: str) -> str:
    """The ref that points at the last commit that Ripresa put on a branch that it created."""
    return f"refs/ripresa/branches/{digest(branch)}"
