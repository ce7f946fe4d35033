"""From source to artifact."""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from ripresa.compiler.plan import FilePlan, Plan, python_position
from ripresa.protocol.artifact import Artifact, Language, Manifest, Source
from ripresa.protocol.limits import DEFAULT_LIMITS, Limits
from ripresa.protocol.operations import OPERATIONS


def source_from_text(text: str, language: Language, name: str = "") -> Source:
    name = name or ("program.py" if language == "python" else "program.js")
    return Source(language, name, {name: text})


def read_source(path: Path, limits: Limits = DEFAULT_LIMITS) -> Source:
    language: Language = "python" if path.suffix == ".py" else "javascript"
    return source_from_text(path.read_text("utf-8-sig"), language, path.name)


def compile_file(path: Path, limits: Limits = DEFAULT_LIMITS) -> Artifact:
    return compile_source(read_source(path, limits), limits)


def compile_source(source: Source, limits: Limits = DEFAULT_LIMITS) -> Artifact:
    """Finds the direct `ctx.op(...)` calls of each file."""
    files: dict[str, FilePlan[Any]] = {}
    operations, capabilities = set(), set()
    for path, text in source.files.items():
        calls: list[Any] = []
        if source.language == "python":
            file: FilePlan[Any] = FilePlan(path, text, ast.parse(text))
            for n in ast.walk(file.tree):
                if isinstance(n, ast.Call):
                    first = ast.unparse(n.args[0]) if n.args else ""
                    calls.append((python_position(n), ast.unparse(n.func), first))
        else:
            import tree_sitter
            import tree_sitter_javascript

            parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_javascript.language()))
            file = FilePlan(path, text, parser.parse(text.encode()))
            stack = [file.tree.root_node]
            while stack:
                node = stack.pop()
                stack += node.named_children
                if node.type == "call_expression":
                    given = node.child_by_field_name("arguments").named_children
                    callee = node.child_by_field_name("function").text.decode()
                    calls.append((node.byte_range, callee, given[0].text.decode() if given else ""))
        files[path] = file
        for position, callee, first in sorted(calls):
            if (op := callee.removeprefix("ctx.")) != callee and op in OPERATIONS:
                operations.add(op)
                if op == "call":
                    capabilities.add(first.strip("'\""))
                file.sites[position] = f"run/{op}~{len(file.sites) + 1}"
    plan = Plan(source.entry, files)
    package = f"ripresa.compiler.{source.language}"
    found = import_module(f"{package}.rules").check(plan)
    broken = any(d.severity == "error" and d.profile is None for d in found)
    code = b"" if broken else import_module(f"{package}.lower").lower(plan)
    manifest = Manifest(tuple(sorted(operations)), tuple(sorted(capabilities)))
    return Artifact(source, source.digest(), manifest, (), tuple(found), code)
