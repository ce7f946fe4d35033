"""The outline, the coverage report, the places of nodes, and the pins."""

import ast

import msgspec
import pytest
from msgspec.structs import astuple, replace
from support.compiling import views_in

from ripresa.compiler import compile_source, examine, source_from_text, verify_view, views_of
from ripresa.compiler.views import summaries
from ripresa.protocol.views import StepNode, UntrustedView, Views, check_pin, nodes_of, pinned

PROGRAM = """\
def pay(ctx):
    ctx.call("pay")
def run(ctx):
    ctx.call("get")
    ctx.phase("settle")
    pay(ctx); pay(ctx)
    ctx.phase(ctx.run_id)
    ctx.spawn(ctx.run_id)
    ctx.params.later(lambda: ctx.sleep(1))
"""
SOURCE = source_from_text(PROGRAM, "python")


def test_the_outline_lists_each_site_under_its_phase():
    phases = views_of(SOURCE).outline.phases
    assert [(each.name, each.line, [site.id for site in each.sites]) for each in phases] == [
        (None, 3, ["run/call:get"]),
        ("settle", 5, ["pay/call:pay"]),
        ("*", 7, ["run/spawn", "run/sleep"]),
    ]


def test_the_coverage_report_has_each_caveat_with_its_line():
    caveats = views_in(
        "javascript",
        """
        async function run(ctx) {
          ctx.call("a");
          await ctx.spawn(ctx.run_id);
          await (ctx.params ? ctx.now : ctx.uuid)();
          ctx.params.later(() => ctx.log("x"));
          ctx.params.keep(ctx);
          const awaited = ctx.call("b");
          await awaited;
        }
        """,
    ).coverage.caveats
    assert [(each.line, each.code) for each in caveats] == [
        (2, "unjoined"),
        (3, "computed-target"),
        (4, "computed-callee"),
        (5, "callback"),
        (6, "context-escapes"),
    ]


def test_nodes_of_an_imported_file_name_it(tmp_path):
    (tmp_path / "main.py").write_text("from .lib import pay\ndef run(ctx): pay(ctx)")
    (tmp_path / "lib.py").write_text('\ndef pay(ctx): ctx.call("pay")')
    helper, step = nodes_of(views_of(tmp_path / "main.py").topology)
    assert (helper.file, helper.function) == ("main.py", "lib.pay")
    assert step == StepNode("lib.py", 2, 15, "call", "lib.pay/call:pay", ("pay",))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.py", 'def run(ctx):\n\tif ctx.params == "é😀日": ctx.call("ü")\n'),
        ("p.js", 'function run(ctx) {\n\tif (ctx.params == "é😀日") ctx.call("ü")\n}\n'),
    ],
)
def test_crlf_a_bom_and_accents(tmp_path, name, text):
    path = tmp_path / name
    path.write_bytes(text.encode())
    plain = views_of(path)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert views_of(path) == plain
    decision, step = nodes_of(plain.topology)
    assert decision.arms[0].condition == 'ctx.params == "é😀日"'
    assert (step.line, step.column) == (2, text.split("\n")[1].index("ctx.call") + 1)


def test_views_survive_json_and_verify():
    for view in astuple(msgspec.json.decode(msgspec.json.encode(views_of(SOURCE)), type=Views)):
        verify_view(view, SOURCE)


@pytest.mark.parametrize("name", Views.__struct_fields__)
def test_a_stale_or_altered_view_is_detected(name):
    view = getattr(views_of(SOURCE), name)
    altered = replace(view, **{view.__struct_fields__[0]: ()})
    old_format = replace(view, pin=replace(view.pin, format=0))
    for suspect, source, fault in [
        (view, source_from_text(PROGRAM + "# edited", "python"), "stale"),
        (old_format, SOURCE, "stale"),
        (altered, SOURCE, "altered"),
        (pinned(altered, SOURCE.digest()), SOURCE, "altered"),
    ]:
        with pytest.raises(UntrustedView, match=fault):
            verify_view(suspect, source)
    with pytest.raises(UntrustedView, match="altered"):
        check_pin(altered, SOURCE.digest())


@pytest.mark.parametrize(("text", "line"), [("\ndef run(ctx:", 2), ("x = 1", 1)])
def test_without_a_program_the_coverage_report_says_why(text, line):
    views = views_of(source_from_text(text, "python"))
    assert views.topology is views.outline is None
    assert [(each.code, each.line) for each in views.coverage.caveats] == [("unavailable", line)]


def test_a_failure_to_derive_views_leaves_the_artifact_whole(monkeypatch):
    def overflow(*_):
        raise RecursionError

    monkeypatch.setattr(summaries, "_computed_targets", overflow)
    artifact, views = examine(SOURCE)
    assert views.topology is None
    assert artifact.code
    assert artifact.diagnostics == compile_source(SOURCE).diagnostics


def test_one_parse_gives_the_artifact_and_the_views(monkeypatch):
    texts, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, *rest: texts.append(text) or parse(text, *rest))
    examine(SOURCE)
    assert texts == [PROGRAM]
