"""Finding the copies of a checkout's project that are installed in a Python environment."""

import ast
import csv
import json
import os
import re
import tomllib
from collections.abc import Iterator
from configparser import ConfigParser
from configparser import Error as ConfigError
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

_MOST_BYTES = 16 << 20
_METADATA = (".dist-info", ".egg-info")
_ARCHIVES = (".whl", ".zip", ".gz", ".bz2", ".xz", ".tgz")
# Folders whose projects and modules are samples or copies of others', and not the repo's own.
_INCIDENTAL = ("test", "tests", "docs", "examples", "vendor", "third_party", "node_modules")
_SETUP_NAME = re.compile(r"""\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)["']""", re.DOTALL)


@dataclass
class Installed:
    """What one site-packages folder has of the project, and what is to take its place."""

    files: set[Path] = field(default_factory=set)  # relative to site-packages
    # Folders of the checkout that belong on the import path, relative to its top.
    roots: list[Path] = field(default_factory=list)
    # Modules that the checkout keeps under another name: by file name, where they are.
    renamed: dict[str, Path] = field(default_factory=dict)
    # The lines of the project's .pth files that are about something else, and so stay.
    other_lines: list[str] = field(default_factory=list)


class Project:
    """An agent wrote the checkout, so its files are only parsed, and may be anything."""

    def __init__(self, checkout: Path, work_tree: Path | None) -> None:
        self._checkout = checkout
        self._work_tree = work_tree
        self._name = _name_of(checkout)
        # Of two projects with one name, the one nearer the top counts.
        folders = reversed(list(_near_top(checkout)))
        self._folders = {_name_of(checkout / each): each for each in folders}

    def installed_in(self, site: Path) -> Installed:
        found = Installed()
        for metadata in sorted(site.iterdir()):
            if metadata.suffix in _METADATA:
                self._add_distribution(metadata, found)
        # A .pth file need not belong to a distribution, as after `setup.py develop`.
        for file in sorted(site.glob("*.pth")):
            lines = _text(file).splitlines()
            places = {line: self._place_of(Path(line.rstrip()), site) for line in lines}
            if any(places.values()) and Path(file.name) not in found.files:
                found.files.add(Path(file.name))
                found.roots += filter(None, places.values())
                found.other_lines += (line for line in lines if places[line] is None)
        return found

    def _add_distribution(self, metadata: Path, found: Installed) -> None:
        site, name = metadata.parent, _normal(metadata.stem.partition("-")[0])
        source = _source_of(metadata)
        if name not in self._folders and source is None:
            return
        files = _files_of(metadata)
        modules = {each.parts[0] for each in files if each.suffix == ".py"}
        project = self._project_folder(name, source, site)
        if project is None:
            # It was built here under a name that the checkout does not give, or no longer does.
            tops = (self._checkout, self._checkout / "src")
            code = [each for each in files if _is_main(each)]
            if not code or not any(all(os.path.isfile(top / f) for f in code) for top in tops):
                return
            project = Path()
        found.files |= files
        roots = []
        for module, path in _editable_paths(site, files):
            place = self._place_of(path, site)
            if source is not None and path.is_relative_to(source):
                place = project / path.relative_to(source)
            if place is None:
                continue
            if module is None:
                roots.append(place)
            elif place.parts[-len(parts := module.split(".")) :] == tuple(parts):
                roots.append(place.parents[len(parts) - 1])
            elif "." not in module:
                suffix = "" if (self._checkout / place).is_dir() else ".py"
                found.renamed[module + suffix] = Path(f"{place}{suffix}")
        roots += filter(None, (self._root_of(module, project) for module in sorted(modules)))
        # The change under test may have moved the code into `src`, or out of it.
        has_src = (self._checkout / project / "src").is_dir()
        found.roots += [*roots, project / "src" if has_src else project]

    def _project_folder(self, name: str, source: Path | None, site: Path) -> Path | None:
        """The folder of the checkout that builds this distribution, if any does."""
        if name in self._folders:
            return self._folders[name]
        if source is None or source.suffix in _ARCHIVES:
            return None
        if place := self._place_of(source, site):
            return place
        # A repo of several projects, installed from another clone.
        tails = (Path(*source.parts[start:]) for start in range(1, len(source.parts)))
        return next((tail for tail in tails if _name_of(self._checkout / tail) == name), None)

    def _place_of(self, path: Path, site: Path) -> Path | None:
        """Where the checkout has what another copy of the repo has at this path."""
        if not path.is_absolute():
            return None
        path = Path(os.path.realpath(path))
        if path.is_relative_to(site.resolve().parents[2]):  # the environment may be in that copy
            return None
        for top in (path, *path.parents):
            if top == self._work_tree or (self._name and _name_of(top) == self._name):
                place = path.relative_to(top)
                # A submodule is an empty folder, so what was installed from it has to stay.
                folders = (self._checkout / each for each in (place, *place.parents[:-1]))
                return None if any(_is_empty(each) for each in folders) else place
        return None

    def _root_of(self, module: str, project: Path) -> Path | None:
        """The folder that holds an installed module's source: the project's, or one just in it."""
        top = self._checkout / project
        names = ["src", ".", *(sorted(os.listdir(top)) if os.path.isdir(top) else ())]
        for wanted in (f"{module}/__init__.py", module):
            for name in names:
                if os.path.exists(top / name / wanted):
                    return project / name
        return None


def _near_top(checkout: Path) -> Iterator[Path]:
    """The top and two levels of folders, where a repo of several projects keeps them."""
    level = [Path()]
    for _ in range(2):
        yield from level
        found = []
        for parent in level:
            with suppress(OSError), os.scandir(checkout / parent) as entries:
                found += [parent / e.name for e in entries if e.is_dir(follow_symlinks=False)]
        level = sorted(f for f in found if f.name not in _INCIDENTAL and f.name[0] != ".")
    yield from level


def _is_main(file: Path) -> bool:
    """Whether it makes a top-level module, other than those that many projects ship by mistake."""
    is_module = file.parts[1:] == ("__init__.py",) or file.parts == (f"{file.stem}.py",)
    return is_module and Path(file.parts[0]).stem not in (*_INCIDENTAL, "setup")


def _is_empty(folder: Path) -> bool:
    return os.path.isdir(folder) and not os.listdir(folder)


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MOST_BYTES:
            return file.read_text("utf-8-sig", "surrogateescape")
    return ""


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _name_of(folder: Path) -> str | None:
    """The name of the Python project in a folder."""
    pyproject, config, script = (
        "" if os.path.islink(folder / name) else _text(folder / name)
        for name in ("pyproject.toml", "setup.cfg", "setup.py")
    )
    if not (pyproject or config or script):
        return None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        tables = tomllib.loads(pyproject)
        named = "name" in tables.get("project", ())
        return _normal((tables["project"] if named else tables["tool"]["poetry"])["name"])
    with suppress(ConfigError, KeyError):
        parser = ConfigParser(interpolation=None)
        parser.read_string(config)
        return _normal(parser["metadata"]["name"])
    found = _SETUP_NAME.match(script, max(script.rfind("setup("), 0))
    return _normal(found[1]) if found else None


def _source_of(metadata: Path) -> Path | None:
    """The folder or the archive on this machine that a distribution was installed from."""
    with suppress(ValueError, LookupError, TypeError):
        origin = json.loads(_text(metadata / "direct_url.json"))
        if (url := urlsplit(origin["url"])).scheme == "file":
            return Path(unquote(url.path), origin.get("subdirectory", ""))
    return None


def _files_of(metadata: Path) -> set[Path]:
    """A distribution's files in site-packages. Its metadata is left out, since that stays."""
    paths = [Path(row[0]) for row in csv.reader(_text(metadata / "RECORD").splitlines()) if row]
    if not paths:  # older tools list only the top-level modules
        for name in _text(metadata / "top_level.txt").split():
            found = (*metadata.parent.glob(f"{name}/**/*.*"), *metadata.parent.glob(f"{name}.*"))
            paths += (each.relative_to(metadata.parent) for each in found)
    outside = ("/", "..", metadata.name, "__pycache__")
    return {each for each in paths if each.parts and each.parts[0] not in outside}


def _editable_paths(site: Path, files: set[Path]) -> Iterator[tuple[str | None, Path]]:
    """Where an editable install leads: folders for the import path, and modules by name."""
    for file in sorted(each for each in files if each.suffix == ".pth"):
        for line in _text(site / file).splitlines():
            if line.startswith("/"):
                yield None, Path(line.rstrip())
            elif (hook := re.match(r"import (\w+)", line)) and Path(f"{hook[1]}.py") in files:
                yield from _mapped(_text(site / f"{hook[1]}.py"))


def _mapped(hook: str) -> Iterator[tuple[str, Path]]:
    """The pairs of a module and a path in a finder's source, in a dict or as a call's arguments."""
    try:
        nodes = list(ast.walk(ast.parse(hook)))
    except (SyntaxError, ValueError):
        return
    pairs = [
        p for n in nodes if isinstance(n, ast.Dict) for p in zip(n.keys, n.values, strict=True)
    ]
    pairs += [(n.args[0], n.args[1]) for n in nodes if isinstance(n, ast.Call) and len(n.args) == 2]
    for pair in pairs:
        match pair:
            case ast.Constant(str(module)), ast.Constant(str(path)) if path.startswith("/"):
                yield module, Path(path.removesuffix("/__init__.py").removesuffix(".py"))
