import os
import pty
import signal
from contextlib import suppress

import pytest
from support.command_line import Outcome, eventually

APP = ("--app", "app.py")


def test_the_result_alone_goes_to_stdout(ripresa):
    flow = ripresa.program("ctx.log('hello')", "return ctx.call('double', ctx.params)")
    done = ripresa("run", flow, "--params", '{"n": 21}', *APP)
    assert (done.code, done.out) == (0, "42\n")
    assert all(text in done.err for text in ("hello", "noise from print", "noise from a child"))


def test_json_is_one_object_even_when_a_capability_prints(ripresa):
    flow = ripresa.program("return ctx.call('double', {'n': 2**70})")
    expected = {"id": "r", "status": "completed", "result": 2**71, "error": None, "waiting_for": []}
    for command in (["run", flow, "--id", "r"], ["resume", "r"], ["show", "r"]):
        assert ripresa("--json", *command, *APP).json.items() >= expected.items()


def test_params_come_from_a_file_or_stdin(ripresa):
    flow = ripresa.program("return ctx.params")
    ripresa.write("p.json", '\ufeff{\r\n\t"città": 1\r\n}\r\n'.encode())
    assert ripresa("run", flow, "--params", "@p.json").json == {"città": 1}
    assert ripresa("run", flow, "--params", "@-", "--transient", input="[1]").json == [1]


def test_the_same_id_attaches_and_other_input_is_refused(ripresa):
    flow = ripresa.program("return ctx.uuid()")
    assert ripresa("run", flow, "--id", "r").json == ripresa("run", flow, "--id", "r").json
    other = ripresa("run", flow, "--id", "r", "--params", "1")
    assert other.code == 2 and "other params" in other.err


def test_an_edited_file_attaches_and_says_that_the_run_is_on_the_earlier_source(ripresa):
    flow = ripresa.write("edited.py", "def run(ctx):\n    return 1\n")
    assert "stays on the source" not in ripresa("run", flow, "--id", "r").err
    ripresa.write("edited.py", "def run(ctx):\n    return 2\n")
    again = ripresa("run", flow, "--id", "r")
    assert again.json == 1 and "stays on the source" in again.err


def test_it_stays_through_timers_and_back_off(ripresa):
    flow = ripresa.program("ctx.sleep(0.2)", "return ctx.call('flaky', retry={'backoff': 1.5})")
    done = ripresa("run", flow, *APP)
    assert done.json == "at last"
    assert "a retry of flaky" in done.err and "OSError: not yet" in done.err


def test_a_failure_shows_the_authors_line_and_with_v_the_hosts_traceback(ripresa):
    flow = ripresa.program("ctx.call('explode')")
    failed = ripresa("run", flow, *APP)
    assert (failed.code, failed.out) == (1, "")
    assert "flow.py:2: ValueError: boom" in failed.err and "Traceback" not in failed.err
    assert "2 │ ctx.call('explode')" in failed.err
    assert "in explode" in ripresa("run", flow, "-v", *APP).err


def test_a_killed_run_waits_for_its_app_and_no_other_run_is_driven(ripresa):
    process = ripresa.spawn("run", ripresa.program("ctx.call('hold')"), "--id", "r", *APP)
    ripresa.wait_for("entered")
    process.kill()
    process.wait()
    assert ripresa("run", ripresa.program("ctx.sleep(0.3)"), *APP).code == 0
    assert (ripresa.folder / "entered").read_text() == "x"

    waiting = ripresa("resume", "r", "--json")
    assert waiting.code == 3
    assert [(w["kind"], w["name"]) for w in waiting.json["waiting_for"]] == [("worker", "hold")]
    shown = ripresa("show", "r").out
    assert "a worker that offers hold" in shown
    assert "ripresa worker --app APP" in shown and "ripresa resume r --app APP" in shown
    ripresa.write("released", "")
    assert ripresa("resume", "r", *APP).code == 0


def test_show_names_the_entity_that_no_worker_offers(ripresa):
    flow = ripresa.program("ctx.call_entity('Counter', 'a/b', 'add', {'n': 1})")
    assert ripresa("start", flow, "--id", "r", *APP).code == 0
    ripresa.worker("--only", "double", *APP)
    eventually(lambda: "a worker that offers Counter" in ripresa("show", "r").out)
    assert "ripresa worker --app APP" in ripresa("show", "r").out


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_running_step_finish(ripresa, stop):
    flow = ripresa.program("return [ctx.call('hold'), ctx.call('double', {'n': 1})]")
    process = ripresa.spawn("run", flow, "--id", "r", *APP)
    ripresa.wait_for("entered")
    process.send_signal(stop)
    assert any("stopping" in line for line in process.stderr)
    ripresa.write("released", "")
    assert "ripresa resume r --app app.py" in process.stderr.read()
    assert process.wait() == 128 + stop
    assert ripresa("resume", "r", *APP).json == ["held", 2]
    assert (ripresa.folder / "entered").read_text() == "x"


def test_a_second_signal_stops_at_once(ripresa):
    process = ripresa.spawn("run", ripresa.program("ctx.call('hold')"), "--json", *APP)
    ripresa.wait_for("entered")
    process.send_signal(signal.SIGINT)
    assert any("stopping" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    stopped = Outcome(process)
    assert (stopped.code, stopped.json["error"]["type"]) == (130, "Interrupted")
    assert "cut off" in stopped.json["error"]["message"]


def test_a_second_signal_cuts_nothing_off_in_an_idle_worker(ripresa):
    process = ripresa.spawn("worker", *APP)
    assert process.stdout.readline()
    # Both signals arrive while it is paused, so the second comes before it has finished stopping.
    for each in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
        process.send_signal(each)
    said = Outcome(process).err
    assert "stopped" in said and "cut off" not in said


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_cancel_reaches_a_run_in_another_process(ripresa, force):
    process = ripresa.spawn("run", ripresa.program("ctx.call('hold')"), "--id=r", "--json", *APP)
    ripresa.wait_for("entered")
    assert ripresa("cancel", "r", *force).code == 0
    ended = Outcome(process)
    assert (ended.code, ended.json["status"]) == (1, "cancelled")


def test_a_closed_pipe_is_quiet_and_does_not_stop_the_run(ripresa):
    reader, writer = os.pipe()
    os.close(reader)
    flow = ripresa.program("ctx.log('a')", "ctx.sleep(0.2)", "return 1")
    assert Outcome(ripresa.spawn("run", flow, stdout=writer, stderr=writer)).code == 0
    listed = Outcome(ripresa.spawn("list", stdout=writer))
    os.close(writer)
    assert (listed.code, listed.err) == (0, "")


def test_a_terminal_gets_live_steps_and_none_of_the_programs_escapes(ripresa):
    flow = ripresa.program(
        r"text = '[red]x[/oops] \x1b]0;title\x07 \x9b2J'",
        "ctx.log(text)",
        "ctx.phase(text)",
        "ctx.sleep(0.5)",
        "ctx.call('explode', {'text': text})",
    )
    ours, theirs = pty.openpty()
    ripresa.spawn("run", flow, "-v", *APP, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    data = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            data += chunk
    live = data.decode()
    assert "0 of 1 step done" in live and "✗ explode" in live

    [run] = ripresa("list", "--json").json
    for shown in (live, ripresa("show", run["id"]).out, ripresa("list").out):
        assert r"[red]x[/oops] \x1b]0;" in shown
        assert not any(raw in shown for raw in ("\x1b]", "\x07", "\x9b"))
    assert "\x9b" not in ripresa("show", run["id"], "--json").out
