from pathlib import Path

import pytest

from ripresa import Diagnostic, Runtime, source_from_text
from ripresa.cli.terminal import text_of
from ripresa.cli.views.programs import diagnostics
from ripresa.util.escaping import visible


def test_reading_creates_no_store_and_loads_no_app(ripresa):
    ripresa.write("ripresa.toml", 'app = "missing.py"')
    assert ripresa("list", "--json").json == []
    for command in ("show", "cancel", "resume"):
        assert "there is no run r" in ripresa(command, "r").err
    assert ripresa("check", ripresa.program("pass"), "--app", "app.py").code == 0
    assert not (ripresa.folder / ".ripresa").exists()


def test_list_filters_and_pages(ripresa):
    flow = ripresa.program("return 1 / ctx.params")
    for id, divisor in (("a", "1"), ("b", "0"), ("c", "1")):
        ripresa("run", flow, "--id", id, "--params", divisor)

    def ids(*options):
        return [run["id"] for run in ripresa("list", "--json", *options).json]

    assert ids("--status", "failed") == ["b"]
    assert ids("--since", "1h", "--workflow", "flow") == ["c", "b", "a"]
    assert ids("--since", "2999-01-01") == ids("--until", "1h") == []
    assert ids("--waiting-for", "signal") == []
    assert ids("--after", "c") == ["b", "a"]
    assert "--after b" in ripresa("list", "--limit", "2").err


def test_show_gives_the_latest_steps_unless_asked_for_all(ripresa):
    ripresa("run", ripresa.program("for _ in range(45): ctx.sleep(0)"), "--id", "r")
    latest = ripresa("show", "r").out
    assert latest.count("✓ sleep") == 40 and "5 earlier" in latest
    assert ripresa("show", "r", "--all").out.count("✓ sleep") == 45


def test_show_names_an_owner_other_than_the_operator(ripresa):
    flow = ripresa.program("pass")
    with Runtime(store=ripresa.folder / ".ripresa/ripresa.db") as rt:
        rt.start(ripresa.folder / flow, id="theirs", owner="token:shop")
        rt.start(ripresa.folder / flow, id="ours")
    assert "owner    token:shop" in ripresa("show", "theirs").out
    assert ripresa("show", "theirs", "--json").json["owner"] == "token:shop"
    assert "owner" not in ripresa("show", "ours").out


def test_check_needs_no_app_but_uses_one(ripresa):
    flow = ripresa.program("ctx.call('duble')", "ctx.call('explode')")
    alone = ripresa("check", flow, "--json")
    assert alone.code == 0 and alone.json["manifest"]["capabilities"] == ["duble", "explode"]
    assert [each["severity"] for each in alone.json["diagnostics"]] == ["warning"]
    with_app = ripresa("check", flow, "--app", "app.py")
    assert with_app.code == 2 and "did you mean 'double'?" in with_app.err


@pytest.mark.parametrize(
    ("before", "columns"),
    [("x = ", 4), ("\tx = ", 8), ("'日本' + ", 9), ("'e\u0301\x1b' ", 8), ("x" * 5000, 51)],
    ids=["plain", "tab", "wide", "combining and control", "long"],
)
def test_the_caret_is_under_the_culprit(before, columns):
    source = source_from_text(f"{before}bad()\n", "python")
    found = Diagnostic("code", "message", source.entry, 1, len(before) + 1, 3)
    lines = [visible("".join(map(text_of, line))) for line in diagnostics([found], source, Path())]
    assert lines[2].endswith("bad()")
    assert lines[3] == "  │ " + " " * columns + "^^^"


def test_show_gives_the_place_in_the_capability_that_failed(ripresa, with_app):
    ripresa("run", ripresa.program('ctx.call("explode")'), "--id", "r")
    section = ripresa("show", "r").out.partition("Tracebacks")[2]
    assert "explode #1" in section and "in explode" in section
    assert section.count("ValueError: boom") == 1
