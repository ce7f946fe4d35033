"""A run goes on though `check` has since learned to refuse its program."""

from unittest.mock import patch

import pytest
from msgspec.structs import replace

from ripresa import InvalidProgram, Runtime
from ripresa.compiler import compile_source, source_from_text

# Release 0.1.0 accepted each of these.
PROGRAMS = [
    ("python", "import math\ndef run(ctx):\n    return ctx.wait_signal('go') or math.nothing"),
    (
        "python",
        "CAPABILITIES = ['orders.*']\n"
        "def run(ctx):\n    return ctx.wait_signal('go') or ctx.call(f'mail.{ctx.params}')",
    ),
    ("javascript", "function run(ctx) { return ctx.wait_signal('go') || ctx.call<Object>('a') }"),
]


@pytest.mark.parametrize(("language", "text"), PROGRAMS)
def test_only_new_runs_are_refused(tmp_path, language, text):
    source = source_from_text(text, language)
    accepted = replace(compile_source(source, is_stored=True), diagnostics=())
    with (
        patch("ripresa.runtime.programs.compile_source", return_value=accepted),
        Runtime(store=tmp_path / "db", serve=False) as rt,
    ):
        rt.start(source, id="old")
    with Runtime(store=tmp_path / "db") as rt:
        rt.get("old").signal("go", 1)
        assert rt.get("old").result() == 1
        with pytest.raises(InvalidProgram):
            rt.start(source)
