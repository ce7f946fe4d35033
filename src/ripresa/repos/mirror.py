"""A private bare copy of a repo's objects, in which commits are read and built.

It is only a cache: any method fetches what it lacks, so a step needs to keep only a commit's id.
Objects are immutable and git writes them atomically, so processes share a mirror without locks.
Every method blocks.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ripresa.repos.errors import GitError, MergeConflict, PathRefused
from ripresa.repos.git import Output, git
from ripresa.repos.names import path_problem
from ripresa.repos.remote import Remote
from ripresa.repos.scratch import private_folder, scratch

REGULAR, EXECUTABLE, SYMLINK, SUBMODULE, ABSENT = "100644", "100755", "120000", "160000", "000000"

_SQUASHES = "Ripresa-Squashes: "
_OBJECT_FORMATS = {40: "sha1", 64: "sha256"}
# These override a tree's own attributes, so that bytes go in and out unchanged, and no diff is
# hidden.
_ATTRIBUTES = "* -text -ident -filter -working-tree-encoding !diff !merge\n"


@dataclass(frozen=True)
class File:
    data: bytes  # of a symlink, its target
    mode: str | None = None  # by default a regular file, executable if it was so before


# New contents by path. None deletes the file.
Changes: TypeAlias = Mapping[str, File | None]


@dataclass(frozen=True)
class Entry:
    mode: str
    id: str
    size: int


@dataclass(frozen=True)
class Difference:
    """One path that differs between two trees. A mode is `ABSENT` where there is no file."""

    path: str
    old_mode: str
    mode: str
    id: str

    @property
    def is_link(self) -> bool:
        return SYMLINK in (self.old_mode, self.mode)


@dataclass(frozen=True)
class Match:
    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Stamp:
    """All of a commit except its tree and parents. It is fixed, so a retry builds the same one."""

    subject: str
    step: str  # the idempotency key of the operation
    at: float
    run_id: str = ""
    message: str = ""  # whole lines that a program gave, to be used in place of `subject`
    squashes: str = ""  # the commit whose history this one stands for


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def checked_path(path: str) -> str:
    if problem := path_problem(path):
        raise PathRefused(f"{path!r:.200} is refused: {problem}")
    return path


class Mirror:
    def __init__(self, remote: Remote, cache: Path) -> None:
        self.remote = remote
        self.cache = cache
        self.folder = private_folder(cache, "mirrors") / f"{digest(remote.address)}.git"

    def git(self, *arguments: str, variables: Mapping[str, str] = {}, **options: Any) -> Output:
        options.setdefault("cwd", self.folder)
        return git(*arguments, variables={"GIT_DIR": str(self.folder), **variables}, **options)

    def need(self, *commits: str, keep_as: str | None = None) -> None:
        """Fetch the commits that are missing.

        With `keep_as`, a ref is set to the commit, so that later fetches bring only what is newer.
        """
        for commit in commits:
            if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
                raise GitError(f"{commit!r:.80} is not the full id of a commit")
            if not self.folder.exists():
                self._create(_OBJECT_FORMATS[len(commit)])
            if not self.has(commit):
                self.remote.fetch(self.folder, commit)
            if keep_as is not None:  # losing a race for this ref costs nothing
                self.git("update-ref", f"refs/kept/{digest(keep_as)}", commit, accept=None)

    def has(self, commit: str) -> bool:
        # `cat-file` is not enough: an interrupted fetch may have left a commit without its files.
        walk = ("rev-list", "--quiet", "--objects", commit, "--not", "--all")
        return not self.git(*walk, accept=None).code

    def files(self, commit: str) -> dict[str, Entry]:
        """Every file, symlink and submodule, by path."""
        self.need(commit)
        return self._entries(commit)

    def blob(self, id: str) -> bytes:
        return self.git("cat-file", "blob", id).data

    def search(
        self, commit: str, text: str, *, regex: bool = False, limit: int = 200
    ) -> list[Match]:
        """The first lines of text files that hold `text`, or match it as an extended regex."""
        self.need(commit)
        options = ("-znI", "-E" if regex else "-F", f"--max-count={limit}", "-f", "-")
        found = self.git(
            "grep", *options, commit, "--", stdin=os.fsencode(text), accept=(0, 1)
        ).data
        lines = re.findall(r"[0-9a-f]+:([^\0]*)\0(\d+)\0(.*)\n", found.decode(errors="replace"))
        return [Match(file, int(line), said.rstrip("\r")) for file, line, said in lines[:limit]]

    def contains(self, commit: str, ancestor: str) -> bool:
        self.need(commit, ancestor)
        return not self.git("merge-base", "--is-ancestor", ancestor, commit, accept=(0, 1)).code

    def fork_point(self, base: str, commit: str) -> str:
        """The commit where a branch left the base. The branch's change is the diff from there."""
        return self._merge_base(self.unsquashed(base, commit), commit)

    def squash_of(self, commit: str, base: str) -> str | None:
        """The commit of the base that stands for this one, which the repo may no longer have."""
        # A squash is never in the history of what it stands for, which bounds the search.
        return self._squashes(base, *([f"^{commit}"] if self.has(commit) else [])).get(commit)

    def unsquashed(self, base: str, commit: str) -> str:
        """The base as it would be if the squashed part of this commit's history had been merged.

        Git does not know what a squash stands for, so it would bring those changes again, and
        find them in conflict with later work. The result exists only in the mirror.
        """
        self.need(base, commit)
        squashes = self._squashes(base, f"^{commit}")
        own = self.git("rev-list", commit, f"^{base}").text.split() if squashes else []
        if not (squashed := [sha for sha in own if sha in squashes]):
            return base
        return self.commit(f"{base}^{{tree}}", [base, *squashed], Stamp("Unsquash", "", 0))

    def differences(self, old: str, new: str) -> list[Difference]:
        """A renamed file is two differences, so that a rule sees both of its paths."""
        self.need(old, new)
        fields = self.git(
            "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new
        ).fields
        rows = zip((field[1:].split() for field in fields[::2]), fields[1::2], strict=True)
        return [Difference(path, was, mode, id) for (was, mode, _, id, _), path in rows]

    def diff(self, old: str, new: str) -> str:
        """A unified diff."""
        self.need(old, new)
        return self.git("diff-tree", "-p", "-M", old, new).data.decode(errors="replace")

    def merge(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged tree, and the files in conflict, which may have markers in it."""
        self._merge_base(ours, theirs)
        options = ("--write-tree", "-z", "--name-only", "--messages")
        merged = self.git("merge-tree", *options, ours, theirs, accept=(0, 1))
        tree, *rest = merged.fields
        files = rest[: rest.index("")] if "" in rest else rest
        if merged.code and not files:  # a conflict over a renamed folder lists no file
            return tree, _paths_in_conflict(rest[1:]) or ["."]
        return tree, files

    def tree_with(self, commit: str, changes: Changes) -> str:
        """The tree of a commit, after these changes."""
        before = self.files(commit)
        with scratch(self.cache) as folder:
            written = {checked_path(path): file for path, file in changes.items() if file}
            ids = self._store(folder, (file.data for file in written.values()))
            rows = [f"0 {'0' * len(commit)}\t{checked_path(p)}" for p in changes if not changes[p]]
            for (path, file), id in zip(written.items(), ids, strict=True):
                was_executable = path in before and before[path].mode == EXECUTABLE
                rows.append(
                    f"{file.mode or (EXECUTABLE if was_executable else REGULAR)} {id}\t{path}"
                )
            index = {"GIT_INDEX_FILE": str(folder / "index")}
            self.git("read-tree", commit, variables=index)
            listing = "".join(f"{row}\0" for row in rows).encode()
            self.git("update-index", "-z", "--index-info", stdin=listing, variables=index)
            tree = self.git("write-tree", variables=index).text
        # Git makes room for a file by silently dropping whatever is in its way, so that is checked.
        kept = (before.keys() - changes.keys()) | written.keys()
        for path in sorted(kept - self._entries(tree).keys()):
            raise PathRefused(
                f"the change is refused: {path!r} is in its way, as a path cannot go through"
                " a file, a symlink or a submodule, nor a file replace a folder",
                files=[path],
            )
        return tree

    def commit(self, tree: str, parents: Sequence[str], stamp: Stamp) -> str:
        """Create a commit in the mirror. The repo does not have it until it is pushed."""
        subject = " ".join("".join(c if c.isprintable() else " " for c in stamp.subject).split())
        run = f"Ripresa-Run: {stamp.run_id}\n" if stamp.run_id else ""
        squashes = f"{_SQUASHES}{stamp.squashes}\n" if stamp.squashes else ""
        text = stamp.message or subject[:100] or "Change"
        message = f"{text}\n\n{run}{squashes}{_trailer(stamp.step)}\n"
        identity = {
            "NAME": "Ripresa",
            "EMAIL": "ripresa@localhost",
            "DATE": f"@{int(stamp.at)} +0000",
        }
        variables = {
            f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()
        }
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return self.git(
            "commit-tree", *options, tree, stdin=message.encode(), variables=variables
        ).text

    def made_by(self, step: str, tips: Sequence[str], after: Sequence[str] = ()) -> str | None:
        """The commit that a step made, if it is in the history of `tips` and not of `after`."""
        self.need(*tips, *after)
        search = ("-1", f"--grep=^{_trailer(step)}$")
        return self.git("rev-list", *search, *tips, "--not", *after).text or None

    def _squashes(self, *revisions: str) -> dict[str, str]:
        """The squashes among these commits, by the commit that each stands for."""
        options = ("-z", "--format=%H%n%B", f"--grep=^{_SQUASHES}")
        found = {}
        for entry in self.git("log", *options, *revisions).fields:
            # Only the last paragraph counts, since a program may have written the others.
            trailers = entry.rstrip().rpartition("\n\n")[2]
            for sha in re.findall(rf"(?m)^{_SQUASHES}(\w+)$", trailers):
                found[sha] = entry.partition("\n")[0]
        return found

    def _merge_base(self, base: str, commit: str) -> str:
        self.need(base, commit)
        found = self.git("merge-base", "--all", base, commit, accept=(0, 1)).text.split()
        if not found:
            raise MergeConflict(f"{commit:.12} shares no history with the base", files=[])
        # If there are several merge bases, git's merge starts from a merge of them all, and so does
        # this. A diff from only one would not show that the branch undoes what another one brought.
        fork, *others = sorted(found)
        for other in others:
            options = ("--write-tree", "-z", "--allow-unrelated-histories")
            tree = self.git("merge-tree", *options, fork, other, accept=(0, 1)).fields[0]
            fork = self.commit(tree, [fork, other], Stamp("Join the merge bases", "", 0))
        return fork

    def _entries(self, tree: str) -> dict[str, Entry]:
        entries = {}
        for field in self.git("ls-tree", "-rzl", tree).fields:
            facts, _, path = field.partition("\t")
            mode, _, id, size = facts.split()
            entries[path] = Entry(mode, id, 0 if size == "-" else int(size))
        return entries

    def _store(self, folder: Path, contents: Iterable[bytes]) -> list[str]:
        names = ""
        for number, data in enumerate(contents):
            (folder / str(number)).write_bytes(data)
            names += f"{number}\n"
        options = ("-w", "--no-filters", "--stdin-paths")
        return self.git("hash-object", *options, stdin=names.encode(), cwd=folder).text.split()

    def _create(self, object_format: str) -> None:
        private_folder(self.cache, "mirrors")
        with scratch(self.cache) as folder:
            git(
                "init",
                "-q",
                "--bare",
                "--template=",
                f"--object-format={object_format}",
                cwd=folder,
            )
            (folder / "info").mkdir()
            (folder / "info/attributes").write_text(_ATTRIBUTES)
            with suppress(OSError):  # another process was first
                folder.rename(self.folder)


def _paths_in_conflict(fields: list[str]) -> list[str]:
    """Each message of `merge-tree -z` is a count, that many paths, its type and its text."""
    paths: list[str] = []
    while fields and fields[0].isdigit():
        end = int(fields[0]) + 1
        if fields[end].startswith("CONFLICT"):
            paths += fields[1:end]
        fields = fields[end + 2 :]
    return list(dict.fromkeys(paths))


def _trailer(step: str) -> str:
    return f"Ripresa-Step: {digest(step)}"
