"""The app's own workflows on the command line."""

import pytest

SHOP = """\
from ripresa import App

app = App()

@app.capability
def double(n: int) -> int:
    return 2 * n

@app.workflow
def checkout(ctx):
    ctx.wait_signal("go")
    return ctx.call("double", {"n": 10 // ctx.params["n"]})
"""
BROKEN = SHOP + "\n@app.workflow\ndef broken(ctx):\n    return open('notes.txt')\n"


@pytest.fixture
def shop(ripresa):
    ripresa.write("shop/app.py", SHOP)
    return lambda *words: ripresa(*words, "--app", "shop/app.py")


def test_it_is_checked_drawn_and_listed_with_no_store(ripresa, shop):
    assert "checkout: no problems" in shop("check").out
    assert list(shop("check", "--json").json) == ["checkout"]
    assert shop("check", "checkout", "--json").json["diagnostics"] == []
    assert "double" in shop("graph", "checkout").out
    assert "checkout" in shop("workflows").err
    assert "it has checkout" in shop("check", "chekout").err
    assert "did you mean 'checkout'" in shop("run", "chekout").err
    assert not (ripresa.folder / ".ripresa").exists()


def test_it_runs_by_name_and_fails_at_the_line_of_its_author(shop):
    shop("start", "checkout", "--id", "r", "--params", '{"n": 0}', "--signal", "go")
    assert shop("resume", "r").code == 1
    assert '12 │ return ctx.call("double"' in shop("show", "r").out
    assert shop("replay", "checkout", "r").code == 0
    assert "checkout@1" in shop("workflows").out


def test_a_broken_workflow_stops_only_the_commands_that_need_it(ripresa, shop):
    ripresa.write("shop/app.py", BROKEN)
    for words in ["check"], ["run", "broken"], ["worker"]:
        refused = shop(*words)
        assert refused.code == 2 and "┌ shop/app.py:16:12" in refused.err
    assert not (ripresa.folder / ".ripresa").exists()
    assert shop("run", "checkout").code == 3
