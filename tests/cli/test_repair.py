import re
import shutil

import pytest

pytestmark = pytest.mark.usefixtures("with_app")


def test_retry_goes_on_from_the_failed_step(ripresa):
    ripresa.write("released", "")
    failed = ripresa("run", ripresa.program("ctx.call('hold')", "return ctx.call('flaky')"))
    retry = ripresa.suggested(failed.err, "retry")
    assert ripresa(*retry).json == "at last"
    assert (ripresa.folder / "entered").read_text() == "x"
    assert ripresa(*retry).code == 2


def test_fork_takes_the_number_that_show_prints(ripresa):
    steps = "a = ctx.call('double', {'n': 1})", "return ctx.call('double', {'n': a + %d})"
    ripresa("run", ripresa.program(steps[0], steps[1] % 0), "--id", "r")
    assert re.search(r"^ +1 +✓ double +n=2 ", ripresa("show", "r").out, re.MULTILINE)
    mended = ripresa.program(steps[0], steps[1] % 1)
    forked = ripresa("fork", "r", "--from", "1", "--program", mended, "--id", "f")
    assert forked.json == 6 and "run f is a fork of r" in forked.err
    shown = ripresa("show", "f").out
    assert "from step 1 (run/call:double#1) of run r" in shown and shown.count("copied") == 1
    refused = ripresa("fork", "r", "--from", "2")
    assert refused.code == 2 and "has no step 2" in refused.err


def test_a_halted_run_exits_with_4_and_can_be_retried_or_cancelled(ripresa):
    flow = ripresa.program("ctx.call('crash')")
    for _ in range(5):
        assert ripresa("run", flow, "--id", "r").code == 9
    halted = ripresa("resume", "r")
    assert halted.code == 4 and "ripresa upgrade FILE r" in halted.err
    assert "crash #5" in ripresa("show", "r").out
    shutil.copytree(ripresa.folder / ".ripresa", ripresa.folder / "copy")
    assert ripresa("cancel", "r", "--store=copy/ripresa.db", "--json").json["status"] == "cancelled"
    ripresa.write("released", "")
    assert ripresa(*ripresa.suggested(halted.err, "retry")).code == 0


def test_replay_and_upgrade_take_the_unfinished_runs(ripresa):
    flow = ripresa.program("ctx.call('double', {'n': ctx.params})", "ctx.wait_signal('go')")
    for id, n in (("fits", "1"), ("differs", "2")):
        ripresa("run", flow, "--id", id, "--params", n)
    ripresa.program("ctx.call('double', {'n': 1})", "ctx.wait_signal('go')", "return 'new'")

    tried = ripresa("replay", flow, "--json")
    assert tried.code == 1
    assert {each["id"]: each["matches"] for each in tried.json} == {"fits": True, "differs": False}
    assert ripresa("replay", flow, "fits").code == 0
    assert ripresa("upgrade", flow, "fits", "typo").code == 2
    moved = ripresa("upgrade", flow)
    assert moved.code == 1 and "✓ fits is upgraded" in moved.out and "✗ differs" in moved.out
    for id, result in (("fits", "new"), ("differs", None)):
        ripresa("signal", id, "go")
        assert ripresa("resume", id).json == result


def test_prune_deletes_only_what_it_is_asked_to(ripresa):
    flow = ripresa.program("return 1 / ctx.params")
    for divisor in "01":
        ripresa("run", flow, "--id", divisor, "--params", divisor)
    assert "deleted 0" in ripresa("prune", "--older-than", "1h").out
    assert "would delete 2" in ripresa("prune", "--older-than", "0s", "--dry-run").out
    assert "deleted 1" in ripresa("prune", "--older-than", "0s", "--status", "failed").out
    assert [each["id"] for each in ripresa("list", "--json").json] == ["1"]


def test_delete_takes_one_finished_run(ripresa):
    ripresa("run", ripresa.program("return 1"), "--id", "done")
    ripresa("run", ripresa.program('ctx.wait_signal("go")'), "--id", "parked")
    assert "it is waiting; cancel it first" in ripresa("delete", "parked").err
    assert ripresa("delete", "done", "--json").json == {"runs": 1}
    assert "there is no run done" in ripresa("delete", "done").err
    assert [each["id"] for each in ripresa("list", "--json").json] == ["parked"]
