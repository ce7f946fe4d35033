"""Code that cannot run is no reason to refuse a program, and code that can is still checked."""

from textwrap import dedent

import pytest
from support.python_guest import Run

from ripresa import App, Runtime
from ripresa.compiler import compile_source
from ripresa.guests.python.engine import Engine
from ripresa.protocol.artifact import Source
from ripresa.protocol.limits import Limits


def source(top, result="1", **siblings):
    files = {f"{name.replace('_', '/', 1)}.py": dedent(text) for name, text in siblings.items()}
    main = f"{dedent(top)}\ndef run(ctx):\n    return {result}\n"
    return Source("python", "main.py", {"main.py": main, **files})


def started(artifact):
    return Run(Engine(artifact.code, Limits()))


TABLE = """
    import argparse, pytest
    from pathlib import Path, PurePath
    __all__ = ["width", "main"]
    def width():
        "Unlike main, this only computes."
        return len(PurePath("a").name)
    def main():
        from . import absent
        return open(Path(argparse.ArgumentParser().parse_args().file)), main()
    def test_width():
        pytest.skip()
"""

RUNS = {
    "a main guard": source("if __name__ == '__main__':\n    import doctest, absent\n    input()"),
    "the other side of one": source("if '__main__' != __name__: pass\nelse: input()"),
    "a file for the main guard": source(
        "if __name__ == '__main__':\n    from . import cli, absent", cli="import socket"
    ),
    "type checkers": source(
        "import typing\nif not typing.TYPE_CHECKING: pass\nelse:\n    from .absent import T"
    ),
    "versions": source("""
        import sys
        PY2 = sys.version_info[0] == 2
        if PY2: import urllib2
        if sys.version_info < (3, 11): import tomli
        elif sys.version_info[:2] >= (3, 8) and sys.version_info.major == 3: import tomllib
        else: import toml
        ask = input if sys.version_info >= (4,) else None
    """),
    "systems": source("""
        import os, sys
        if sys.platform.startswith("win") or os.name == "nt": import msvcrt
        if hasattr(sys, "_getframe"): sys._getframe()
        on_android = hasattr(sys, "getandroidapilevel") and sys.getandroidapilevel() > 20
    """),
    "a fallback for a package": source(
        "try:\n    import ujson as json\n    import socket\nexcept ImportError:\n    import json",
        "json.loads('1')",
    ),
    "a fallback that is not needed": source(
        "try:\n    from functools import cache\nexcept ImportError:\n    import backports"
    ),
    "fallbacks for a module, a name and a file": source(
        """
        import contextlib, sys
        try: import fcntl
        except Exception: fcntl = None
        else: import socket
        try: from itertools import newer
        except (ImportError, OSError): newer = None
        try: from .version import number
        except ImportError: number = 1
        try: frame = sys._getframe
        except AttributeError: frame = None
        with contextlib.suppress(ModuleNotFoundError): import readline
        """,
        "fcntl or newer or frame or number",
    ),
    "functions and their imports": source("from . import table", "table.width()", table=TABLE),
    "what a package passes on": source(
        "from .lib import width",
        "width()",
        lib___init__="from .table import main, width",
        lib_table=TABLE,
    ),
    "a star": source("from .table import *", "width()", table=TABLE),
    "methods and classes": source(
        """
        from __future__ import annotations
        import time
        from pathlib import Path
        class Graph:
            def size(self): return 1
            def save(self, path: Path): open(path)
        class Timer:
            def __init__(self): self.start = time.time()
            def __del__(self): pass
        """,
        "Graph().size()",
    ),
    "a version of its own": source(
        """
        from importlib.metadata import PackageNotFoundError, version
        try: number = version("pytest")
        except PackageNotFoundError: number = 1
        """,
        "number",
    ),
}


@pytest.mark.parametrize("program", RUNS.values(), ids=RUNS)
def test_dead_code_is_left_alone(program):
    artifact = compile_source(program)
    assert (artifact.diagnostics, artifact.imports) == ((), ())
    assert started(artifact).result == 1


ASK = "def ask(): return input()\n"
ASKER = "class Asker:\n    def {}(self, *_): return input()\n"
REFUSED = {
    "a call": (source(f"{ASK}def outer(): return ask()", "outer()"), "input"),
    "a table": (source(f"{ASK}TABLE = [ask]"), "input"),
    "a decorator": (source(f"def keep(f): return f\n@keep\n{ASK}"), "input"),
    "a default": (source("def unused(answer=input()): pass"), "input"),
    "globals": (source(ASK, "globals()[ctx.params]()"), "input"),
    "another name": (source("from .lib import ask as f", "f()", lib=ASK), "input"),
    "a star": (source("from .lib import *", "ask()", lib=ASK), "input"),
    "a whole module": (source("from . import lib", "getattr(lib, ctx.params)", lib=ASK), "input"),
    "a method": (source(ASKER.format("ask"), "Asker().ask()"), "input"),
    "a computed method": (source(ASKER.format("ask"), "getattr(Asker(), ctx.params)"), "input"),
    "a special method": (source(ASKER.format("__len__"), "len(Asker())"), "input"),
    "a quoted class": (source(ASKER.format("__init__") + "field: 'Asker'"), "input"),
    "a stream": (source(ASKER.format("write"), "print(file=Asker())"), "input"),
    "an override": (
        source("import json\nclass E(json.JSONEncoder):\n    def default(self, o): input()"),
        "input",
    ),
    "a finalizer": (source("class A:\n    def __del__(self): pass", "A()"), "__del__"),
    "this version": (source("import sys\nif sys.version_info >= (3,): import ssl"), "ssl"),
    "the fallback": (source("try: import absent\nexcept ImportError: import ssl"), "ssl"),
    "no fallback": (source("try: import ssl\nexcept ImportError: raise OSError"), "ssl"),
    "any error": (source("try:\n    import ssl\n    ssl.f()\nexcept Exception: pass"), "ssl"),
    "a seed in dead code": (
        source("import random\ndef demo(): random.seed(1)", "random.random()"),
        "random.random",
    ),
    "a seed that is drawn": (source("import random\nrandom.seed(random.random())"), "random"),
    "an import in dead code": (
        source("if __name__ == '__main__':\n    import json", "json.loads('1')"),
        "json is not imported",
    ),
}


@pytest.mark.parametrize(("program", "message"), REFUSED.values(), ids=REFUSED)
def test_code_that_may_run_is_checked(program, message):
    (found,) = compile_source(program).errors("durable")
    assert found.message.startswith(message)
    assert found.fix


@pytest.mark.parametrize(
    ("top", "use", "message"),
    [
        ("from pathlib import Path", "Path('a')", "use PurePosixPath"),
        ("import socket", "socket.socket", "socket is not available"),
        ("import absent.part as part", "part.f()", "absent is not loaded"),
        ("", "input()", "input is not available"),
    ],
)
def test_dead_code_that_runs_after_all_fails_clearly(top, use, message):
    hidden = f"{top}\ndef hidden(): return {use}"
    artifact = compile_source(source(hidden, "run.__globals__['hid' + 'den']()"))
    assert not artifact.diagnostics
    assert message in started(artifact).error.message


def test_an_optional_package_is_absent_whatever_the_app_allows(tmp_path):
    optional = "try: import dateutil\nexcept ImportError: dateutil = None"
    program = source(optional, "dateutil is None")
    with Runtime(App(packages=["dateutil"]), tmp_path / "runs.db") as runtime:
        (found,) = runtime.check(program)
        assert (found.code, found.severity) == ("optional-import", "warning")
        assert runtime.run(program) is True
        required = source("import dateutil\nfrom . import lib", "not lib.dateutil", lib=optional)
        assert runtime.run(required) is False
