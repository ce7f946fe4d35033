"""Writing a commit out as a folder, and reading a folder's changes back.

Git is always given the mirror as its directory here, never the folder's own `.git`, which a command
may have changed.
"""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ripresa.repos import checkout_git
from ripresa.repos.errors import TooLarge
from ripresa.repos.mirror import EXECUTABLE, REGULAR, SUBMODULE, SYMLINK, Entry, File, Mirror
from ripresa.repos.names import is_git_directory
from ripresa.repos.scratch import scratch
from ripresa.repos.unreadable import Unreadable

MAX_CHANGED_BYTES = 128 << 20


@contextmanager
def checkout(
    mirror: Mirror,
    commit: str,
    *,
    base: str | None = None,
    branch: str | None = None,
    deny_read: Sequence[str] = (),
) -> Iterator[Path]:
    """A temporary folder with a commit's files, byte for byte. Submodules are empty folders.

    Its git is on `branch`, or else detached. Given the name of the `base`, it has that branch and
    the tags too. The paths of `deny_read` are neither in the folder nor in its git.
    """
    mirror.need(commit)
    with scratch(mirror.cache) as folder:
        if deny_read:
            unreadable = Unreadable(deny_read)
            head = checkout_git.without_history(mirror, commit, folder, base, branch, unreadable)
        else:
            head = checkout_git.with_history(mirror, commit, folder, base, branch)
        variables = {"GIT_INDEX_FILE": str(folder / ".git/index"), "GIT_WORK_TREE": str(folder)}
        mirror.git("read-tree", "--reset", "-u", head, variables=variables, cwd=folder)
        yield folder


def harvest(
    mirror: Mirror,
    commit: str,
    folder: Path,
    *,
    added: Collection[str] = (),
    excluded: Collection[str] = (),
    deny_read: Sequence[str] = (),
) -> dict[str, File | None]:
    """How a folder differs from the commit that it was made from.

    No symlink is followed. Left out are any `.git`, whatever is neither a file nor a symlink,
    and new files that are `excluded` or that a `.gitignore` covers, unless they were `added`.
    """
    unreadable = Unreadable(deny_read)
    before = {p: entry for p, entry in mirror.files(commit).items() if not unreadable.covers(p)}
    changes: dict[str, File | None] = dict.fromkeys(before)
    room = MAX_CHANGED_BYTES
    for path, status in _walk(mirror, folder, {*before, *added}, excluded):
        was = before.get(path)
        if stat.S_ISDIR(status.st_mode):
            if was is not None and was.mode == SUBMODULE:
                del changes[path]
            continue
        unreadable.check(path)
        if status.st_size > room + (was.size if was else 0):
            raise _too_large(path)
        if stat.S_ISLNK(status.st_mode):
            file = File(os.fsencode(os.readlink(folder / path)), SYMLINK)
        else:
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR
            file = File((folder / path).read_bytes(), mode)
        if was is not None and _is_same(file, was):
            del changes[path]
        elif (room := room - len(file.data)) < 0:
            raise _too_large(path)
        else:
            changes[path] = file
    return changes


def _walk(
    mirror: Mirror, folder: Path, tracked: set[str], excluded: Collection[str]
) -> Iterator[tuple[str, os.stat_result]]:
    """List the folder level by level, so that an ignored folder is never entered.

    `git add` is not used, because it would take a subfolder with a `.git` for a repo, and obey that
    repo's config.
    """
    known = {*tracked, *(str(parent) for path in tracked for parent in Path(path).parents)}
    level = [""]
    while level:
        found = {
            prefix + entry.name: entry.stat(follow_symlinks=False)
            for prefix in level
            for entry in os.scandir(folder / prefix)
            if not is_git_directory(entry.name)
        }
        for path, status in list(found.items()):
            if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
                (folder / path).unlink()  # git would wait for ever on a pipe named .gitignore
                del found[path]
        new = found.keys() - known
        for path in {*_ignored(mirror, folder, new), *new.intersection(excluded)}:
            del found[path]
        yield from found.items()
        level = [f"{path}/" for path, status in found.items() if stat.S_ISDIR(status.st_mode)]


def _ignored(mirror: Mirror, folder: Path, paths: set[str]) -> list[str]:
    if not paths:
        return []
    found = mirror.git(
        *("check-ignore", "--no-index", "-z", "--stdin"),
        stdin=os.fsencode("".join(f"./{path}\0" for path in paths)),
        variables={"GIT_WORK_TREE": str(folder)},
        cwd=folder,
        accept=(0, 1),
    )
    return [path.removeprefix("./") for path in found.fields]


def _is_same(file: File, entry: Entry) -> bool:
    blob = hashlib.new("sha1" if len(entry.id) == 40 else "sha256", b"blob %d\0" % len(file.data))
    blob.update(file.data)
    return (file.mode, blob.hexdigest()) == (entry.mode, entry.id)


def _too_large(path: str) -> TooLarge:
    return TooLarge(f"at {path!r} the change passes the limit of {MAX_CHANGED_BYTES >> 20} MiB")
