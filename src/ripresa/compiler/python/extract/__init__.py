"""Takes a workflow, and the definitions that it reaches, out of the app's modules.

`entry` finds the function, `reach` follows its names, `setup` adds the statements that fill their
values, `cutting` writes all that, and `comparing` checks that it gives the values of the host.
"""

import ast
import threading
from collections.abc import Callable, Collection
from inspect import unwrap
from types import FunctionType
from typing import Any

from ripresa.compiler.interpreter import collector_paused
from ripresa.compiler.python.extract.changes import Changes
from ripresa.compiler.python.extract.comparing import compare
from ripresa.compiler.python.extract.cutting import Cutter
from ripresa.compiler.python.extract.entry import Entry, find_entry
from ripresa.compiler.python.extract.modules import NoSource, Project
from ripresa.compiler.python.extract.reach import Declared, Part, Reach
from ripresa.compiler.python.extract.setup import Setup
from ripresa.compiler.python.extract.signatures import Declaration
from ripresa.protocol.artifact import Diagnostic, Source
from ripresa.protocol.python import PYDANTIC, stored_module_name

__all__ = ["Declared", "Extractor", "extract"]


class Extractor:
    """Extracts the workflows of one app, once it has loaded. Each module is parsed only once."""

    def __init__(self, declared: Declared, packages: Collection[str] = ()) -> None:
        """`packages` are those that programs may import besides the standard library."""
        self._declared = declared
        self._packages = {PYDANTIC, *packages}
        self._projects: dict[str, tuple[Project, Changes]] = {}
        self._lock = threading.Lock()

    def extract(self, function: Callable[..., Any]) -> tuple[Source, list[Diagnostic]]:
        """The workflow's source, with what keeps it out of the sandbox."""
        with self._lock, collector_paused():
            return self._extract(function)

    def _extract(self, function: Callable[..., Any]) -> tuple[Source, list[Diagnostic]]:
        inner = unwrap(function)
        if not isinstance(inner, FunctionType):
            return _without_source(function, "it is not a plain function")
        if not inner.__globals__.get("__file__"):
            return _without_source(function, "it is not defined in a file")
        name = stored_module_name(inner.__globals__)
        project, changes = self._project_of(name.partition(".")[0])
        reach = Reach(project, self._declared, self._packages)
        try:
            module = project.module(name, inner.__globals__)
            entry = find_entry(function, module)
            _gather(reach, entry, changes)
        except NoSource as error:
            return _without_source(function, str(error))
        files = _files(reach, entry, reach.declaration_of(function))
        if not reach.problems:
            compare(reach, entry, files, project)
        source = Source("python", module.file.path, files, function=entry.node.name)
        return source, list(reach.problems.values())

    def _project_of(self, home: str) -> tuple[Project, Changes]:
        if home not in self._projects:
            project = Project(home, self._packages)
            self._projects[home] = project, Changes(project)
        return self._projects[home]


def extract(
    function: Callable[..., Any], declared: Declared, packages: Collection[str] = ()
) -> tuple[Source, list[Diagnostic]]:
    """Extract a single workflow."""
    return Extractor(declared, packages).extract(function)


def _gather(reach: Reach, entry: Entry, changes: Changes) -> None:
    setup = Setup(reach, changes, entry)
    reach.start(entry)
    while reach.follow():  # A statement that fills a value may reach further definitions.
        setup.keep_changes()
        setup.keep_library_settings()
    setup.refuse_changes_by_the_host()
    reach.refuse_shadowed_names()


def _files(reach: Reach, entry: Entry, workflow: Declaration | None) -> dict[str, str]:
    kept: dict[ast.stmt, list[Part]] = {}
    for statement, part in reach.kept:
        kept.setdefault(statement.node, []).append(part)
    left_out = reach.left_out()
    files = {
        each.file.path: Cutter(each, kept, left_out, entry, workflow).text()
        for each in reach.modules
    }
    for path in list(files):
        while path := path.rpartition("/")[0]:
            files.setdefault(f"{path}/__init__.py", "")
    return files


def _without_source(function: Callable[..., Any], reason: str) -> tuple[Source, list[Diagnostic]]:
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(unwrap(function), "__code__", None)
    path, line = (code.co_filename, code.co_firstlineno) if code else (name, 1)
    message = f"the source of {name} cannot be taken: {reason}"
    fix = "write it with `def` in a .py file, and restart the app after an edit"
    problem = Diagnostic("no-source", message, path, line, 1, fix=fix)
    return Source("python", path, {path: ""}, function=name), [problem]
