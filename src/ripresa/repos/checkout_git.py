"""The `.git` of a checkout, which belongs to the command that runs there.

It is written as plain files, and the host never runs git with it. So its hooks and config, which
the command can change, take effect only in the sandbox. It has no remote, and so no credentials.

It borrows the mirror's objects, which the sandbox shows read-only, so a long history costs nothing
to set up. A role that may not read some paths gets a copy of just the objects that it may read.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ripresa.repos.errors import MergeConflict
from ripresa.repos.mirror import Mirror
from ripresa.repos.sandbox import Mount
from ripresa.repos.unreadable import Unreadable

# The borrowed objects are beside the checkout: through a link on the host, and as a mount in the
# sandbox. So one relative path leads to them in both.
_BORROWED = "git-objects"

_CONFIG = """\
[core]
\trepositoryFormatVersion = {version}
\tbare = false
{extensions}[user]
\tname = Ripresa
\temail = ripresa@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""
# The files are byte for byte those of the commit, and git must neither convert them nor expect to.
_ATTRIBUTES = "* -text -ident -filter -working-tree-encoding\n"


def with_history(
    mirror: Mirror, commit: str, folder: Path, base: str | None, branch: str | None
) -> str:
    """Make a `.git` that has the commit's whole history and its tags. Gives the commit at HEAD."""
    listed = {} if base is None else mirror.remote.tags_and(base)
    fork = _fork(mirror, commit, listed.pop(f"refs/heads/{base}", None))
    _write(folder / ".git", commit, branch, _base_refs(base, fork) | _tags(mirror, listed))
    (folder.parent / _BORROWED).symlink_to(mirror.folder / "objects")
    (folder / ".git/objects/info/alternates").write_text(f"../../../{_BORROWED}\n")
    with suppress(FileNotFoundError):
        (folder / ".git/shallow").write_bytes((mirror.folder / "shallow").read_bytes())
    return commit


def without_history(
    mirror: Mirror,
    commit: str,
    folder: Path,
    base: str | None,
    branch: str | None,
    unreadable: Unreadable,
) -> str:
    """Make a `.git` that has nothing of the unreadable files. Gives the commit at HEAD.

    Its commits are new: one for the base, and one for all that the branch has changed.
    """
    name = f"refs/heads/{base}"
    fork = None if base is None else _fork(mirror, commit, mirror.remote.refs(name).get(name))
    head = root = unreadable.readable_copy(mirror, fork or commit)
    if fork not in (None, commit):
        head = unreadable.readable_copy(mirror, commit, [root])
    _write(folder / ".git", head, branch, _base_refs(base, fork and root))
    pack = str(folder / ".git/objects/pack/pack")
    mirror.git("pack-objects", "-q", "--revs", "--window=0", pack, stdin=f"{head}\n".encode())
    return head


def mounts(folder: Path) -> list[Mount]:
    """What the sandbox must show for git to work in this folder."""
    link = folder.parent / _BORROWED
    return [Mount(link.readlink(), f"/{_BORROWED}")] if link.is_symlink() else []


def _fork(mirror: Mirror, commit: str, base_tip: str | None) -> str | None:
    """The base as the commit last saw it, so that a diff from there is the branch's own change."""
    if base_tip is None or base_tip == commit:
        return base_tip
    try:
        return mirror.fork_point(base_tip, commit)
    except MergeConflict:  # they share no history
        return None


def _base_refs(base: str | None, fork: str | None) -> dict[str, str]:
    return {f"refs/{kind}/{base}": fork for kind in ("heads", "remotes/origin")} if fork else {}


def _tags(mirror: Mirror, listed: Mapping[str, str]) -> dict[str, str]:
    """The tags whose commits the mirror has. It fetches the annotations that it lacks."""
    if not listed:
        return {}
    ids = "".join(f"{id}\n" for id in listed.values()).encode()
    found = mirror.git("cat-file", "--batch-check", "--buffer", stdin=ids).text.splitlines()
    present = {line.partition(" ")[0] for line in found if not line.endswith(" missing")}
    tags = {
        name: id
        for name, id in listed.items()
        if not name.endswith("^{}") and listed.get(name + "^{}", id) in present
    }
    if missing := set(tags.values()) - present:
        mirror.remote.fetch(mirror.folder, *missing)
    return tags


def _write(git_folder: Path, head: str, branch: str | None, refs: dict[str, str]) -> None:
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (git_folder / name).mkdir(parents=True)
    is_sha256 = len(head) == 64
    extensions = "[extensions]\n\tobjectFormat = sha256\n" if is_sha256 else ""
    if branch is not None:
        refs = {**refs, f"refs/heads/{branch}": head}
    for name, text in {
        "HEAD": f"{head}\n" if branch is None else f"ref: refs/heads/{branch}\n",
        "config": _CONFIG.format(version=int(is_sha256), extensions=extensions),
        "packed-refs": "".join(f"{id} {name}\n" for name, id in sorted(refs.items())),
        "info/attributes": _ATTRIBUTES,
    }.items():
        (git_folder / name).write_bytes(os.fsencode(text))
