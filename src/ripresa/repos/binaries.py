"""Finding changes that a diff would not show, because git treats the file as binary."""

import mimetypes
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ripresa.repos import lfs
from ripresa.repos.git import git
from ripresa.repos.mirror import EXECUTABLE, REGULAR, Mirror
from ripresa.repos.scratch import scratch

# Git looks this far into a file for a NUL byte.
_SNIFFED_BYTES = 8000
_SOURCE_SUFFIX = re.compile(
    r"\.(py[iw]?|pth|[cm]?[jt]sx?|(ba|z)?sh|ps[dm]?1|bat|cmd|rb|php|p[lm]|lua|go|rs|java|kts?|scala"
    r"|swift|cs|[ch](pp|xx)?|cc|sql|tf|vue|html?|s?css|svg|xml|json|ya?ml|toml|ini|cfg|md|txt"
    r"|csh|tcl|(la)?tex|xslt?)",
    re.IGNORECASE,
)
_CONTROL = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd]")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:_SNIFFED_BYTES]


def problems(mirror: Mirror, old: str, new: str) -> Iterator[tuple[str, str]]:
    """The path of each file whose text the change hides from reviewers, and how it is hidden."""
    for path, before, after in _binary_changes(mirror, old, new):
        if is_binary(after) and not is_binary(before) and (before or _is_source(path, after)):
            yield path, "it has a NUL byte or is UTF-16, so a diff hides it; save it as UTF-8 text"
    files, was = mirror.files(new), mirror.files(old)
    changed = [each.path for each in mirror.differences(old, new)]
    for path in changed:
        if path not in was or path not in files or not 0 < files[path].size < lfs.POINTER_BYTES:
            continue
        if was[path].size and lfs.pointer(mirror.blob(files[path].id)):
            before = mirror.blob(was[path].id)
            if not (is_binary(before) or lfs.pointer(before)):
                yield path, "its text is replaced by a Git LFS pointer, so a diff hides it"
    if any(PurePosixPath(path).name.lower() == ".gitattributes" for path in changed):
        texts = mirror.git("grep", "-zlI", "", new, "--", accept=(0, 1)).fields
        paths = [each.removeprefix(f"{new}:") for each in texts]
        newly = _marked_binary(mirror, new, paths) - _marked_binary(mirror, old, paths)
        for path in sorted(newly):
            if not lfs.pointer(mirror.blob(files[path].id)):
                yield path, "it is text, and a .gitattributes now marks it `binary` or `-diff`"


def full_diff(mirror: Mirror, old: str, new: str) -> str:
    """A unified diff that also shows the source files which were binary before the change."""
    diff = mirror.diff(old, new)
    changes = _binary_changes(mirror, old, new)
    if paths := [path for path, _, after in changes if _is_source(path, after)]:
        arguments = ("diff-tree", "-p", "--text", old, new, "--", *paths)
        shown = mirror.git(*arguments, variables={"GIT_LITERAL_PATHSPECS": "1"})
        diff += shown.data.decode(errors="replace")
    return diff.replace("\0", "\N{SYMBOL FOR NULL}")


def _binary_changes(mirror: Mirror, old: str, new: str) -> Iterator[tuple[str, bytes, bytes]]:
    """For each file whose diff shows no lines: its path, and its first bytes before and after."""
    was, files = mirror.files(old), mirror.files(new)
    fields = iter(mirror.git("diff-tree", "-r", "-z", "-M", "--numstat", old, new).fields)
    for field in fields:
        added, _, path = field.split("\t", 2)
        old_path, path = (path, path) if path else (next(fields), next(fields))  # a rename
        if added == "-" and path in files:
            before, after = (
                mirror.blob(entry.id)[:_SNIFFED_BYTES]
                if entry and entry.mode in (REGULAR, EXECUTABLE)
                else b""
                for entry in (was.get(old_path), files[path])
            )
            yield path, before, after


def _is_source(path: str, start: bytes) -> bool:
    """Whether a binary file is meant to be read as text, unlike an image or an archive."""
    suffix = PurePosixPath(path).suffix
    if _SOURCE_SUFFIX.fullmatch(suffix) or start.startswith(b"#!"):
        return True
    if not mimetypes.types_map.get(suffix.lower(), "text/").startswith("text/"):
        return False
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # the byte order mark of UTF-16
        return True
    text = start.replace(b"\0", b"").decode(errors="replace")
    return len(_CONTROL.findall(text)) < len(text) / 20


def _marked_binary(mirror: Mirror, commit: str, paths: list[str]) -> set[str]:
    """The paths that a commit's attributes exclude from diffs.

    Git is asked in an empty repo, since the mirror overrides the attributes of every commit.
    """
    object_format = mirror.git("rev-parse", "--show-object-format").text
    with scratch(mirror.cache) as folder:
        git("init", "-q", "--template=", f"--object-format={object_format}", cwd=folder)
        objects = {"GIT_OBJECT_DIRECTORY": str(mirror.folder / "objects")}
        git("read-tree", commit, cwd=folder, variables=objects)
        listing = os.fsencode("".join(f"{path}\0" for path in paths))
        arguments = ("check-attr", "--cached", "-z", "--stdin", "diff")
        fields = git(*arguments, cwd=folder, stdin=listing, variables=objects).fields
    return {path for path, value in zip(fields[::3], fields[2::3], strict=True) if value == "unset"}
