"""Reads a program's files as clean text, within the size limit and only from its own folder."""

import os
from pathlib import Path

from ripresa.protocol.artifact import SourceLanguage, runs_as
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits

LANGUAGES: dict[str, SourceLanguage] = {
    ".py": "python",
    ".js": "javascript",
    ".mjs": "javascript",
    ".cjs": "javascript",
    ".ts": "typescript",
    ".mts": "typescript",
}


def language_of(path: str) -> SourceLanguage | None:
    return LANGUAGES.get(os.path.splitext(path)[1].lower())


def is_typescript(path: str) -> bool:
    return language_of(path) == "typescript"


def is_json(path: str) -> bool:
    """JavaScript can import such a file, but it cannot be a program's entry."""
    return path.lower().endswith(".json")


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def too_large(limits: Limits) -> str:
    return f"the program is larger than the limit source_bytes ({limits.source_bytes:,} bytes)"


def clean_text(text: str, name: str, limits: Limits) -> str:
    try:
        # Normalising can at most halve a text, so one that is over twice the limit is too large
        # however it ends. Truncating first bounds the work.
        text = normalise(text[: 2 * limits.source_bytes + 4])
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Refused(f"{name}: the text holds half of a surrogate pair") from None
    if size > limits.source_bytes:
        raise Refused(f"{name}: {too_large(limits)}")
    return text


class Folder:
    """The entry file of a program, and the files that it may import."""

    def __init__(self, entry: Path, limits: Limits) -> None:
        if entry.suffix.lower() not in LANGUAGES:
            raise Refused(f"{entry}: a program's name must end in one of {', '.join(LANGUAGES)}")
        if not entry.name.isprintable():
            raise Refused(f"{str(entry)!r}: a program's name must be printable text")
        self.language = LANGUAGES[entry.suffix.lower()]
        self.entry = entry.name
        self._limits = limits
        self._bytes_read = 0
        if not os.path.isfile(entry):
            problem = "is not a file" if os.path.exists(entry) else "does not exist"
            raise Refused(f"{entry} {problem}")
        self._root = entry.resolve().parent
        self._entry_text = self._read(entry)

    def text_of(self, path: str) -> str | None:
        if path == self.entry:
            return self._entry_text
        language = "javascript" if is_json(path) else language_of(path)
        if not (path.isprintable() and language and runs_as(language) == runs_as(self.language)):
            return None
        real = Path(os.path.realpath(self._root / path))
        is_inside = not path.startswith("../") and real.is_relative_to(self._root)
        return self._read(real) if is_inside and os.path.isfile(real) else None

    def _read(self, path: Path) -> str:
        most = 2 * self._limits.source_bytes + 3  # This leaves room for CRLF and a BOM.
        try:
            with path.open("rb") as file:
                data = file.read(most + 1)
            text = normalise(data.decode()) if len(data) <= most else None
        except OSError as error:
            raise Refused(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Refused(f"{path}:{line}: the file is not UTF-8; save it as UTF-8") from None
        self._bytes_read += len(text.encode()) if text else 0
        if text is None or self._bytes_read > self._limits.source_bytes:
            raise Refused(f"{path}: {too_large(self._limits)}")
        return text
