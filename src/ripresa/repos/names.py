"""Which names of branches and files are acceptable, and how patterns match paths."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase

# Names that git-check-ref-format refuses, and names that git would read as something other than a
# branch.
_BAD_BRANCH = re.compile(
    r"[ ~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[/.]$|^[-+/]|^refs/|^(@|HEAD|)$"
)
# The spellings of `.git` on any system. Windows drops trailing dots and spaces, has short names
# such as `git~1`, and reads what follows a colon as the name of a stream.
_GIT_DIRECTORY = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.DOTALL)


def is_branch_name(name: str) -> bool:
    return name.isprintable() and not _BAD_BRANCH.search(name)


def folded(text: str) -> str:
    """A normal form that is equal for names that some file system treats as the same."""
    if text.isascii():
        return text.lower()
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return unicodedata.normalize("NFKC", visible).casefold()


def is_git_directory(name: str) -> bool:
    return _GIT_DIRECTORY.fullmatch(folded(name)) is not None


def path_problem(path: str) -> str | None:
    """Why this cannot name a file in a repo; None if it can."""
    parts = path.split("/")
    if path.startswith("/") or re.match(r"[A-Za-z]:/", path):
        return "it is absolute; give a path from the top of the repo"
    if ".." in parts:
        return "it has `..`"
    if any(map(is_git_directory, parts)):
        return "it is inside git's own directory"
    if "\\" in path or any(unicodedata.category(char) in ("Cc", "Cs") for char in path):
        return "it has a backslash, a control character or bytes that are not UTF-8"
    if "" in parts or "." in parts:
        return "a part of it is empty or `.`"
    if len(path.encode()) > 1024 or any(len(part.encode()) > 255 for part in parts):
        return "it is longer than 1,024 bytes, or has a part longer than 255"
    return None


def restricted(path: str, patterns: Iterable[str], *, is_link: bool = False) -> str | None:
    """The first pattern that covers a path. These patterns restrict, so they match broadly.

    Case is ignored, and a pattern without a slash applies in every folder. A link is also covered
    if it stands where a pattern's folder would, since it supplies that folder's files.
    """
    parts = folded(path).split("/")
    for pattern in patterns:
        anywhere = "/" not in pattern.rstrip("/")
        globs = _globs(folded(pattern))
        if _covers(["**", *globs] if anywhere else globs, parts):
            return pattern
        leading = globs[: len(parts)]
        if is_link and "**" not in leading and _covers(leading, parts):
            return pattern
    return None


def permitted(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern covers a path. These patterns permit, so they match narrowly.

    They match only from the top of the repo, and only in the same case.
    """
    return any(_covers(_globs(pattern), path.split("/")) for pattern in patterns if pattern)


def _globs(pattern: str) -> list[str]:
    # Brackets are plain text: they are common in the names of routes, as in `[id].js`.
    return [part.replace("[", "[[]") for part in pattern.split("/") if part not in ("", ".")]


def _covers(globs: list[str], parts: list[str]) -> bool:
    """Whether the globs match the path, or a folder that holds it."""
    # The numbers of leading parts that the globs so far can have matched.
    ends = {0}
    for glob in globs:
        if glob == "**" and ends:
            ends = set(range(min(ends), len(parts) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(parts) and fnmatchcase(parts[end], glob)}
    return bool(ends)
