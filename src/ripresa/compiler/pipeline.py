"""Runs a compilation: parses the entry and its imports, analyses, checks, and lowers."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, analyse, is_typed_query, may_take_type
from ripresa.compiler.checks import check_program
from ripresa.compiler.flow.cells import TooComplex
from ripresa.compiler.manifest import Grants, declaration_of
from ripresa.compiler.mapper import Mapper, Unreadable, too_deep
from ripresa.compiler.old_sites import old_fork_sites
from ripresa.compiler.params import check_params, params_use
from ripresa.compiler.plan import Plan
from ripresa.compiler.sites import find_sites
from ripresa.compiler.sources import is_typescript
from ripresa.compiler.text import FILE_START
from ripresa.protocol.artifact import (
    COMPUTED,
    Artifact,
    Diagnostic,
    Guess,
    KnownCall,
    Manifest,
    Site,
    Source,
    SourceLanguage,
)
from ripresa.protocol.errors import Refused
from ripresa.protocol.labels import checked_label_params
from ripresa.protocol.versions import versions_here

_MAPPERS = {"python": "PythonMapper", "javascript": "JavaScriptMapper"}


class Compilation:
    """One compilation. The constructor parses the entry and all that it imports, each file once."""

    def __init__(
        self,
        language: SourceLanguage,
        entry: str,
        text_of: Callable[[str], str | None],
        function: str = "",
    ) -> None:
        self.source = Source(language, entry, {}, function=function)
        self.plan: Plan[Any] = Plan(entry, {}, function)
        self.modules: dict[str, ir.Module] = {}
        self.diagnostics: list[Diagnostic] = []
        # Set by `artifact`, and kept for the views.
        self.analysis: Analysis | None = None
        self.sites: dict[ir.Node, Site] = {}
        self._text_of = text_of
        self._paths: list[str] = []
        self._bundle(entry)
        for path in self._paths:  # Parsing a file adds its imports to this list.
            self._parse(path)

    def _front_end(self, name: str) -> Any:
        """Imports a module of the language's front end, so that no other language's is loaded."""
        return import_module(f"ripresa.compiler.{self.source.runs_as}.{name}")

    def _syntax(self, path: str) -> Any:
        """Only a program that has a TypeScript file loads the parser for it."""
        is_entry = path == self.plan.entry  # Its name need not show its language.
        if is_typescript(path) or (is_entry and self.source.language == "typescript"):
            return import_module("ripresa.compiler.typescript.syntax")
        return self._front_end("syntax")

    def _bundle(self, path: str) -> bool:
        """Adds a file to the program, and says whether there is such a file."""
        if path not in self.source.files and (text := self._text_of(path)) is not None:
            self.source.files[path] = text
            self._paths.append(path)
        return path in self.source.files

    def _parse(self, path: str) -> None:
        try:
            file = self.plan.files[path] = self._syntax(path).parse(path, self.source.files[path])
            mapper: Mapper[Any] = getattr(
                self._front_end("mapping"), _MAPPERS[self.source.runs_as]
            )(file, self._bundle, self.source)
            module = self.modules[path] = mapper.module()
            file.old_fork_sites = old_fork_sites(module, is_entry=path == self.plan.entry)
            self.diagnostics += mapper.diagnostics
        except Unreadable as error:
            self.diagnostics += error.diagnostics

    def analyse(self) -> Analysis | None:
        """Gives None if there can be no analysis, in which case a diagnostic says why."""
        if len(self.modules) < len(self._paths):
            return None
        try:
            return analyse(self.modules)
        except TooComplex:
            message = "too many values meet in the same variables for ctx to be followed"
            fix = "split the program into workflows, or its most widely shared helpers"
            entry = self.plan.files[self.plan.entry]
            self.diagnostics.append(entry.diagnostic(FILE_START, "too-complex", message, fix))
            return None

    def artifact(self, source: Source, is_stored: bool = False) -> Artifact:
        manifest, code = Manifest(), b""
        sites: dict[ir.Node, Site] = {}
        calls: tuple[KnownCall, ...] = ()
        requests: tuple[str, ...] = (COMPUTED,)
        guesses: tuple[Guess, ...] = ()
        label_params = source.label_params
        try:
            if analysis := self.analyse():
                grants, sites = Grants(analysis), find_sites(analysis)
                manifest, guesses, requests = grants.manifest(), grants.guesses, grants.requests
                for node, site in sites.items():
                    self.plan.files[site.file].sites[node.at] = site.id
                for use in analysis.uses:
                    if use.certain:
                        self.plan.files[use.where.file.path].certain.add(use.where.node.at)
                self.plan.analysis = analysis
                for file, node, _ in grants.own_calls:
                    self.plan.files[file.path].own_calls.add(node.at)
                self.plan.has_typed_signals = any(map(may_take_type, analysis.uses))
                self.plan.has_typed_queries = any(map(is_typed_query, analysis.uses))
                self.plan.params = params_use(analysis, is_workflow=bool(source.function))
                self.diagnostics += check_params(analysis, self.plan.params)
                problems, calls = check_program(analysis, source.runs_as)
                self.diagnostics += problems
                self.diagnostics += grants.problems()
                label_params = label_params or self._label_params(analysis)
                code = self._check_and_lower(is_stored)
                self.analysis, self.sites = analysis, sites
        except RecursionError:
            self.diagnostics.append(too_deep(self.plan.files[source.entry], FILE_START))
        found = sorted(
            dict.fromkeys(self.diagnostics),
            key=lambda each: (each.file != source.entry, each.file, each.line, each.column),
        )
        return Artifact(
            source,
            source.digest(),
            manifest,
            tuple(sites.values()),
            tuple(found),
            code,
            calls,
            imports=tuple(self.plan.imports.values()),
            optional_imports=tuple(self.plan.optional_imports.values()),
            packages=self.plan.packages,
            versions=versions_here(source.runs_as, self.plan.packages),
            params=self.plan.params,
            guesses=guesses,
            label_params=label_params,
            requests=requests,
        )

    def _label_params(self, analysis: Analysis) -> tuple[str, ...]:
        try:
            return checked_label_params(analysis.label_params, "LABEL_PARAMS")
        except Refused as error:
            entry = self.modules[self.plan.entry]
            at, fix = declaration_of("LABEL_PARAMS", entry), "write it once, as a constant list"
            self.diagnostics.append(entry.file.diagnostic(at, "bad-label-params", str(error), fix))
            return ()

    def _check_and_lower(self, is_stored: bool) -> bytes:
        self.diagnostics += self._front_end("rules").check(self.plan)
        has_errors = any(e.severity == "error" and e.profile is None for e in self.diagnostics)
        if has_errors and not is_stored:
            return b""
        try:
            code: bytes = self._front_end("lower").lower(self.plan)
        # CPython finds some syntax errors only as it compiles. Their offsets are in bytes.
        except SyntaxError as error:
            file = self.plan.files[error.filename or self.plan.entry]
            start = (error.lineno or 1, max((error.offset or 1) - 1, 0))
            fix = "correct the syntax here"
            self.diagnostics.append(file.diagnostic(start * 2, "syntax-error", error.msg, fix))
            return b""
        return code
