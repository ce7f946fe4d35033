"""The import contracts see modules, and cannot see what is done with an object. This can."""

import ast
from pathlib import Path

import pytest

import ripresa

# These are the standard library's: of `os`, a named tuple and `atexit`.
STANDARD = {"_exit", "_replace", "_run_exitfuncs"}


@pytest.mark.parametrize("package", ["cli", "remote", "server"])
def test_no_private_member_and_no_worker_is_used(package):
    files = list((Path(ripresa.__file__).parent / package).rglob("*.py"))
    assert files
    found = []
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | STANDARD
        for node in nodes:
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                is_private = node.attr.startswith("_") and not node.attr.startswith("__")
                if node.attr == "worker" or (is_private and node.attr not in own):
                    found.append(f"{file.name}:{node.lineno}: {ast.unparse(node)}")
    assert found == []
