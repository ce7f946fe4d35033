"""An agent's uncommitted changes, which its machine keeps as edits on top of a pinned commit.

Every call blocks.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import cached_property
from typing import NotRequired, TypeAlias

from typing_extensions import TypedDict

from ripresa.protocol.limits import Limits
from ripresa.repos.errors import PathRefused, TooLarge, UnknownFile
from ripresa.repos.mirror import EXECUTABLE, REGULAR, Changes, Entry, File, Mirror, checked_path
from ripresa.repos.unreadable import Unreadable


class Edit(TypedDict):
    text: NotRequired[str]
    base64: NotRequired[str]  # in place of `text`
    mode: NotRequired[str]


# Edits by path. None deletes the file.
Edits: TypeAlias = dict[str, Edit | None]


def changes_of(edits: Edits) -> Changes:
    return {path: None if edit is None else _file(edit) for path, edit in edits.items()}


def edits_of(changes: Changes, limits: Limits) -> Edits:
    # Only half of the limit is allowed, since base64 adds a third, and the state holds other things
    # too.
    most = limits.value_bytes // 2
    if (size := sum(len(file.data) for file in changes.values() if file)) > most:
        raise TooLarge(
            f"the changed files have {size:,} bytes, over half the limit value_bytes ({most:,});"
            " list what is only built in a .gitignore"
        )
    return {path: None if file is None else _edit(file) for path, file in changes.items()}


def _file(edit: Edit) -> File:
    data = edit["text"].encode() if "text" in edit else b64decode(edit["base64"])
    return File(data, edit.get("mode"))


def _edit(file: File) -> Edit:
    edit = Edit(base64=b64encode(file.data).decode())
    if file.mode is not None:
        edit["mode"] = file.mode
    return edit


def with_line_ends_of(original: str, text: str) -> str:
    """`text`, with CRLF line endings if `original` uses those throughout."""
    uses_crlf = 0 < original.count("\r\n") == original.count("\n")
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if uses_crlf else text


class Overlay:
    """The files as an agent sees them. It reads and writes only regular files."""

    def __init__(
        self, mirror: Mirror, commit: str, edits: Edits, deny_read: Sequence[str] = ()
    ) -> None:
        self.mirror = mirror
        self.commit = commit
        self.edits = edits
        self.unreadable = Unreadable(deny_read)

    def paths(self) -> list[str]:
        return sorted(path for path in self._all_paths() if not self.unreadable.covers(path))

    def exists(self, path: str) -> bool:
        """Raises `PathRefused` for an unreadable path, whether or not there is such a file."""
        self.unreadable.check(path)
        return self.edits[path] is not None if path in self.edits else path in self._committed

    def read(self, path: str) -> bytes:
        self._require(path)
        if (edit := self.edits.get(path)) is not None:
            return _file(edit).data
        self._require_regular(path)
        return self.mirror.blob(self._committed[path].id)

    def write(self, path: str, edit: Edit) -> None:
        self.unreadable.check(path)
        if path not in self.edits:
            self._require_regular(path)
        for other in sorted(self._all_paths()):
            if path.startswith(f"{other}/") or other.startswith(f"{path}/"):
                name = "another file" if self.unreadable.covers(other) else repr(other)
                raise PathRefused(f"{path!r} cannot be a file: {name} is in its way")
        self.edits[path] = edit

    def delete(self, path: str) -> None:
        self._require(path)
        if path in self._committed:
            self._require_regular(path)
            self.edits[path] = None
        else:
            del self.edits[path]

    @cached_property
    def _committed(self) -> dict[str, Entry]:
        return self.mirror.files(self.commit)

    def _all_paths(self) -> set[str]:
        written = {path for path, edit in self.edits.items() if edit is not None}
        return (self._committed.keys() - self.edits.keys()) | written

    def _require(self, path: str) -> None:
        if not self.exists(checked_path(path)):
            raise UnknownFile(f"there is no file {path!r}", file=path)

    def _require_regular(self, path: str) -> None:
        if path in self._committed and self._committed[path].mode not in (REGULAR, EXECUTABLE):
            raise PathRefused(f"{path!r} is a symlink or a submodule", files=[path])
