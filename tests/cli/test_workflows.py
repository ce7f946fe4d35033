import signal

import pytest
from support.command_line import eventually

pytestmark = pytest.mark.usefixtures("with_app")


def test_versions_show_their_difference_and_run_by_name(ripresa):
    ripresa("publish", ripresa.program("return ctx.call('double', {'n': 1})"))
    flow = ripresa.program("ctx.sleep(0)", "return 'new'")
    second = ripresa("publish", flow).out
    assert "flow@2" in second and "+ operations    sleep" in second
    assert "- capabilities  double" in second
    assert "nothing changed" in ripresa("publish", flow).out
    assert [each["version"] for each in ripresa("workflows", "flow", "--json").json] == [1, 2]
    assert (ripresa("run", "flow").json, ripresa("run", "flow@1").json) == ("new", 2)


def test_a_machine_runs_by_name(ripresa):
    assert ripresa("run", "greeter", "--params", '{"name": "ada"}', "--id=m").json == "hello ada"
    assert "checkpoint" in ripresa("show", "m").out


def test_schedules_are_set_listed_and_removed(ripresa):
    ripresa("publish", ripresa.program("pass"))
    bad = ripresa("schedule", "set", "nightly", "flow", "61 2 * * *")
    assert bad.code == 2 and "not a cron line" in bad.err
    ripresa("schedule", "set", "nightly", "flow", "30 2 * * *", "--timezone", "Europe/Rome")
    assert "30 2 * * * Europe/Rome" in ripresa("schedule", "list").out
    assert ripresa("schedule", "remove", "nightly").code == 0
    assert ripresa("schedule", "--json", "list").json == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_worker_finishes_its_step_and_another_takes_over(ripresa, stop):
    first = ripresa.worker("--grace", "1m")
    assert "double" in first.stdout.readline()
    flow = ripresa.program("return [ctx.call('hold'), ctx.call('double', {'n': 1})]")
    ripresa("start", flow, "--id", "r")
    ripresa.wait_for("entered")
    ripresa.worker()
    first.send_signal(stop)
    assert "stopping" in first.stderr.readline()
    ripresa.write("released", "")
    assert first.wait() == 0
    eventually(lambda: ripresa("show", "r", "--json").json["result"] == ["held", 2])
    assert (ripresa.folder / "entered").read_text() == "x"
