"""Finds the file that an `import` or a `require` names, as Node and tsc do."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec

Condition = Literal["import", "require"]

_TYPESCRIPT_SUFFIXES = {".js": ".ts", ".mjs": ".mts"}
_IMPLIED_IN_TYPESCRIPT = (".ts", ".js", "/index.ts", "/index.js")
_IMPLIED_BY_REQUIRE = (".js", ".json", "/index.js")


def is_relative(specifier: str) -> bool:
    return specifier.startswith(("./", "../")) or specifier in (".", "..")


def path_beside(importer: str, specifier: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))


def is_in_package(path: str) -> bool:
    return "node_modules" in path.split("/")


class Resolver:
    """Each file that decides an answer joins the program, so a stored source resolves alike."""

    def __init__(
        self,
        importer: str,
        bundle: Callable[[str], bool],
        texts: Mapping[str, str],
        *,
        is_typescript: bool,
    ) -> None:
        self._importer = importer
        self._bundle = bundle
        self._texts = texts
        self._is_typescript = is_typescript

    def find(self, specifier: str, condition: Condition) -> str | None:
        if is_relative(specifier):
            candidates = self._siblings(path_beside(self._importer, specifier), condition)
        else:
            candidates = self._in_package(specifier, condition)
        return next(filter(self._bundle, map(posixpath.normpath, candidates)), None)

    def _siblings(self, path: str, condition: Condition) -> Iterator[str]:
        """The files that a path may mean, the likeliest first."""
        stem, suffix = posixpath.splitext(path)
        twins = [stem + _TYPESCRIPT_SUFFIXES[suffix]] if suffix in _TYPESCRIPT_SUFFIXES else []
        if self._is_typescript:
            # A JavaScript file beside its twin is tsc's output, which may be stale.
            yield from (*twins, *_with_endings(path, _IMPLIED_IN_TYPESCRIPT))
        else:
            yield from _with_endings(path, _IMPLIED_BY_REQUIRE if condition == "require" else ())
            yield from twins

    def _in_package(self, specifier: str, condition: Condition) -> Iterator[str]:
        words = specifier.split("/")
        length = 2 if specifier.startswith("@") else 1
        if ":" in specifier or ".." in words or not words[0]:
            return
        folder, manifest = self._package("/".join(words[:length]))
        if folder is None:
            return
        subpath = "/".join([".", *words[length:]])
        if (exports := manifest.get("exports")) is not None:
            targets = _targets(_entry_for(exports, subpath), condition)
            yield from (f"{folder}/{target}" for target in targets)
        else:
            main = manifest.get("main") if subpath == "." else subpath
            for path in (main, "index") if subpath == "." else (main,):
                if isinstance(path, str):
                    yield from _with_endings(f"{folder}/{path}", _IMPLIED_BY_REQUIRE)

    def _package(self, name: str) -> tuple[str | None, dict[str, Any]]:
        """The package's folder in the nearest `node_modules`, and its `package.json`."""
        folders = self._importer.split("/")[:-1]
        for depth in range(len(folders), -1, -1):
            folder = "/".join([*folders[:depth], "node_modules", name])
            if self._bundle(path := f"{folder}/package.json"):
                try:
                    return folder, msgspec.json.decode(self._texts[path], type=dict[str, Any])
                except (msgspec.MsgspecError, RecursionError):
                    break  # Parsing the file as a module reports what is wrong with it.
        return None, {}


def _with_endings(path: str, endings: tuple[str, ...]) -> list[str]:
    return [path, *(path + ending for ending in endings)]


def _entry_for(exports: Any, subpath: str) -> tuple[Any, str]:
    """A package's entry in `exports` for this path, and the text that its `*` stands for."""
    if not (isinstance(exports, dict) and any(key.startswith(".") for key in exports)):
        exports = {".": exports}
    if subpath in exports:
        return exports[subpath], "*"
    for key in sorted(exports, key=lambda key: (key.find("*"), len(key)), reverse=True):
        start, star, end = key.partition("*")
        if star and subpath.startswith(start) and subpath[len(start) :].endswith(end):
            return exports[key], subpath[len(start) :].removesuffix(end)
    return None, ""


def _targets(entry: tuple[Any, str], condition: Condition) -> Iterator[str]:
    """The entry's files, in its own order. Those for Node alone or a browser alone are left out."""
    pending, star = [entry[0]], entry[1]
    while pending:
        match pending.pop():
            case str(target):
                yield target.replace("*", star)
            case list(choices):
                pending += reversed(choices)
            case dict(choices):
                pending += (
                    choices[key] for key in reversed(choices) if key in (condition, "default")
                )
