import os
import subprocess
import sys

import pytest
from support.compiling import codes, project, site_ids

from ripresa.compiler import compile_file, compile_source, read_source, source_from_text
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits

PROGRAM = 'def run(ctx):\n    return ctx.call("café")\n'


def test_a_bom_and_crlf_give_the_same_source(tmp_path):
    messy = "\ufeff" + PROGRAM.replace("\n", "\r\n")
    (tmp_path / "program.py").write_bytes(messy.encode())
    exact = Limits(source_bytes=len(PROGRAM.encode()))
    clean = source_from_text(PROGRAM, "python")
    assert read_source(tmp_path / "program.py", exact) == clean
    assert source_from_text(messy, "python", limits=exact) == clean


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.py", lambda path: None, "does not exist"),
        ("a.py", os.mkdir, "is not a file"),
        ("a.py", os.mkfifo, "is not a file"),
        ("a.tsx", lambda path: path.touch(), "must end in one of .py, .js"),
        ("a.py", lambda path: path.write_bytes(b"\n'caf\xe9'"), "a.py:2: the file is not UTF-8"),
        ("a.py", lambda path: path.touch() or os.truncate(path, 1 << 33), "source_bytes"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(Refused, match=cause):
        read_source(tmp_path / name)


def test_the_limit_covers_all_files_and_all_entrances(tmp_path):
    source = project(tmp_path, {"a.py": f"from . import b\n{PROGRAM}", "b.py": "#" * 60}).source
    limits = Limits(source_bytes=100)
    with pytest.raises(Refused, match="source_bytes"):
        compile_file(tmp_path / "a.py", limits)
    with pytest.raises(Refused, match="source_bytes"):
        source_from_text("é" * 51, "python", limits=limits)
    assert codes(compile_source(source, limits)) == ["too-large"]


PYTHON = {
    "main.py": """
        from . import names
        from .lib import go
        from .lib.more import *
        def run(ctx): go(ctx, names.A); extra(ctx)
    """,
    "names.py": 'A, B = "a", "b"',
    "lib/__init__.py": "from .steps import go",
    "lib/steps.py": "def go(ctx, name): ctx.call(name)",
    "lib/more.py": "from ..names import B\ndef extra(ctx): ctx.call(B)",
    "unused.py": "",
}
JAVASCRIPT = {
    "main.js": """
        import * as names from "./names.js";
        import {go, extra as more} from "./lib/index.js";
        export function run(ctx) { go(ctx, names.A); more(ctx); }
    """,
    "names.js": 'export const A = "a"; const b = "b"; export {b as B};',
    "lib/index.js": 'export {default as go} from "./steps.js"; export * from "./more.js";',
    "lib/steps.js": "export default function go(ctx, name) { ctx.call(name); }",
    "lib/more.js": 'import {B} from "../names.js"; export const extra = (ctx) => ctx.call(B);',
    "unused.js": "",
}


@pytest.mark.parametrize("files", [PYTHON, JAVASCRIPT], ids=["python", "javascript"])
def test_imported_files_are_bundled_and_analysed(tmp_path, files):
    artifact = project(tmp_path, files)
    assert codes(artifact) == []
    assert set(artifact.source.files) == set(list(files)[:-1])
    assert site_ids(artifact) == ["lib.more.extra/call:b", "lib.steps.go/call:a"]
    again = compile_source(read_source(tmp_path / artifact.source.entry))
    assert (again.hash, again.manifest, again.sites) == (
        artifact.hash,
        artifact.manifest,
        artifact.sites,
    )


@pytest.mark.parametrize(
    ("name", "line", "code"),
    [
        ("main.py", "from ..secret import x", "import-outside"),
        ("main.py", "from .link import x", "import-not-found"),
        ("main.py", "from .up.secret import x", "import-not-found"),
        ("main.js", 'import "../secret.js"', "import-outside"),
        ("main.js", 'import "./link.js"', "import-not-found"),
        ("main.js", 'import "./up/secret.js"', "import-not-found"),
    ],
)
def test_nothing_is_read_from_outside_the_folder(tmp_path, name, line, code):
    folder, suffix = tmp_path / "program", name.removeprefix("main")
    folder.mkdir()
    (tmp_path / f"secret{suffix}").write_text("x = 1")
    (folder / f"link{suffix}").symlink_to(tmp_path / f"secret{suffix}")
    (folder / "up").symlink_to(tmp_path)
    artifact = project(folder, {name: line})
    assert list(artifact.source.files) == [name]
    assert code in codes(artifact)


def test_a_syntax_error_names_its_own_file(tmp_path):
    artifact = project(tmp_path, {"a.py": f"from . import b\n{PROGRAM}", "b.py": "\n)"})
    assert [(each.file, each.line) for each in artifact.diagnostics] == [("b.py", 2)]


def test_a_python_program_does_not_load_the_javascript_parser():
    script = (
        "import sys; from ripresa.compiler import *\n"
        f"assert compile_source(source_from_text({PROGRAM!r}, 'python')).code\n"
        "assert 'tree_sitter' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
