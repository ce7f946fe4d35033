"""Compilations in several threads leave each other, and the host's settings, alone."""

import ast
import gc
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

from ripresa.compiler import compile_source, source_from_text
from ripresa.compiler.python import syntax

PROGRAM = "def run(ctx):\n" + "    ctx.log([1, 2, {3: 4}])\n" * 20


def test_no_collection_lets_another_parse_into_a_parse():
    """The collector is on here, as it is when a compilation that began earlier has ended."""
    parsing, interruptions = threading.get_ident(), []

    def parse_meanwhile(phase, info):
        if threading.get_ident() == parsing and sys._getframe(1).f_globals is vars(ast):
            interruptions.append(compile("1", "", "eval", ast.PyCF_ONLY_AST))

    gc.callbacks.append(parse_meanwhile)
    try:
        tree = syntax.parse("program.py", PROGRAM * 50).tree
    finally:
        gc.callbacks.remove(parse_meanwhile)
    assert len(tree.body) == 50
    assert not interruptions


def test_compilations_at_once_leave_the_warning_filters_and_the_collector_as_they_were():
    source, filters = source_from_text(PROGRAM, "python"), list(warnings.filters)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            artifacts = list(pool.map(compile_source, [source] * 60))
    finally:
        sys.setswitchinterval(interval)
    assert not any(artifact.diagnostics for artifact in artifacts)
    assert warnings.filters == filters
    assert gc.isenabled()
