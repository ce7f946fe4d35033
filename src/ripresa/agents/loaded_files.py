"""The files that an agent program loads from its working folder: instructions, settings and hooks.

A change could use them to steer the command that reviews it, or to run code with that command's
keys. So in a reviewer's checkout they are put back as the base has them.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ripresa.repos.mirror import SUBMODULE, SYMLINK, Entry, Mirror
from ripresa.repos.unreadable import Unreadable

_INSTRUCTIONS = re.compile(r"(?i)(^|/)(agents?|claude|gemini|qwen|crush)(\.\w+)?\.md$")
# These can name scripts, as hooks or as servers.
_SETTINGS = re.compile(
    r"(?i)(^|/)(opencode\.jsonc?|crush\.json|\.mcp\.json"
    r"|\.[^/]+/(settings(\.\w+)?\.json|hooks\.json|mcp\.json|config\.toml))$"
)
_PATH = r"[\w./-]+"


def restore(
    mirror: Mirror,
    folder: Path,
    base: str,
    commit: str,
    command: Sequence[str],
    unreadable: Unreadable,
) -> list[str]:
    """Undo the changes to those files in a fresh checkout of the commit, and give their paths.

    Git there still has the change, and takes the files to be as the commit has them.
    """
    changed = [
        each for each in mirror.differences(base, commit) if not unreadable.covers(each.path)
    ]
    named = _named(mirror, mirror.files(base), command)
    paths = [
        each.path
        for each in changed
        if _is_loaded(each.path) or any(_overlap(each.path, other) for other in named)
    ]
    if not paths:
        return []

    def git(*arguments: str, paths: Iterable[str]) -> None:
        variables = {"GIT_INDEX_FILE": str(folder / ".git/index"), "GIT_WORK_TREE": str(folder)}
        variables["GIT_LITERAL_PATHSPECS"] = "1"
        listing = os.fsencode("".join(f"{path}\0" for path in paths))
        mirror.git(*arguments, stdin=listing, variables=variables, cwd=folder)

    git("restore", f"--source={base}", "--pathspec-from-file=-", "--pathspec-file-nul", paths=paths)
    kept = mirror.files(commit).keys() & paths
    git("update-index", "--skip-worktree", "-z", "--stdin", paths=kept)
    return paths


def _is_loaded(path: str) -> bool:
    # Nearly every program keeps its settings under a name with a dot, so no list of them is needed.
    return "/." in f"/{path}" or bool(_INSTRUCTIONS.search(path) or _SETTINGS.search(path))


def _named(mirror: Mirror, files: Mapping[str, Entry], command: Sequence[str]) -> set[str]:
    """The paths that the command names, and those to which the loaded files lead, however far."""
    named = set(_files_among(re.findall(_PATH, " ".join(command)), "", files))
    waiting = [*named, *filter(_is_loaded, files)]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        for target in set(_targets(mirror, files, path, path in named)) - named:
            named.add(target)
            found = {target} if target in files else {f for f in files if _overlap(f, target)}
            waiting += found - seen
            seen |= found
    return named


def _targets(
    mirror: Mirror, files: Mapping[str, Entry], path: str, is_named: bool
) -> Iterator[str]:
    """What a file links to, imports as `@path`, or names as a script."""
    entry, parent = files[path], posixpath.dirname(path)
    if entry.mode == SYMLINK:
        yield posixpath.normpath(posixpath.join(parent, os.fsdecode(mirror.blob(entry.id))))
    elif entry.mode != SUBMODULE:
        if _INSTRUCTIONS.search(path) or (is_named and path.endswith(".md")):
            pattern = f"@({_PATH})"
        elif _SETTINGS.search(path):
            pattern = _PATH
        else:
            return
        text = os.fsdecode(mirror.blob(entry.id))
        yield from _files_among(re.findall(pattern, text), parent, files)


def _files_among(words: Iterable[str], parent: str, files: Mapping[str, Entry]) -> Iterator[str]:
    for word in words:
        word = word.rstrip(".")  # It may end a sentence.
        # The last form is for `$PROJECT_DIR/hook.sh` and `/checkout/hook.sh`.
        for form in (word, posixpath.join(parent, word), word.lstrip("/").partition("/")[2]):
            if (path := posixpath.normpath(form)) in files:
                yield path


def _overlap(path: str, other: str) -> bool:
    """Whether they are the same, or one is a folder that holds the other."""
    return f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/")
