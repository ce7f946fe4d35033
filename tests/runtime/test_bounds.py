"""What a program may use and touch: limits, the manifest, profiles and the sandbox."""

import socket
import threading
import time

import pytest
from msgspec.structs import replace
from support.runs import failure, until

from ripresa import InvalidProgram, Limits, Refused, StepContext

FOREVER = (
    'while True: ctx.call("work", {"name": "a", "value": ctx.params})',
    'for (;;) ctx.call("work", { name: "a", value: ctx.params })',
)


def test_size_limits_are_named_and_checked_before_the_effect(world, language):
    limits = Limits(source_bytes=500, value_bytes=1000, value_depth=4, steps=3, log_bytes=100)
    call = 'ctx.call("work", {"name": "a", "value": %s})'
    world.app.capability("large")(lambda: "x" * 1000)
    with world.open(limits=limits) as rt:
        with pytest.raises(Refused, match="source_bytes"):
            rt.run(world.program(language, f'return "{"x" * 500}"'))
        echo = world.program(language, call % "[ctx.params, ctx.params]")
        for params, limit in [("x" * 1000, "value_bytes"), ([[[[[]]]]], "value_depth")]:
            with pytest.raises(Refused, match=limit):
                rt.run(echo, params)
        assert "value_bytes" in failure(rt, echo, "x" * 600).message
        assert "value_depth" in failure(rt, echo, [[[]]]).message
        assert "value_bytes" in failure(rt, world.program(language, 'ctx.call("large")')).message
        assert world.names() == []

        assert "the limit steps is 3" in failure(rt, world.program(language, *FOREVER)).message
        assert world.names() == ["a"] * 3

        run = rt.start(world.program(language, "ctx.log(ctx.params)\n" * 3), "x" * 80)
        run.result()
        assert "log_bytes" in run.report().history.logs[-1].text


@pytest.mark.parametrize("fails", [False, True])
def test_the_journal_is_bounded(world, fails):
    @world.app.capability
    def bulky(step: StepContext):
        world.record("bulky", step)
        if fails:
            raise ValueError("x" * 4000)
        return "x" * 4000

    body = 'while True: ctx.parallel([lambda: ctx.call("bulky")], settle=True)'
    with world.open(limits=Limits(journal_bytes=10_000)) as rt:
        assert "journal_bytes" in failure(rt, world.program("python", body)).message
    assert len(world.names()) == 3


@pytest.mark.parametrize(
    ("limit", "bound", "cleanup"),
    [("cleanup_steps", 2, FOREVER), ("cleanup_seconds", 0.05, ['ctx.sleep("1h")'] * 2)],
)
def test_clean_up_is_bounded(world, language, limit, bound, cleanup):
    program = world.program(
        language,
        f'try:\n    ctx.sleep("1h")\nfinally:\n    {cleanup[0]}',
        f'try {{ ctx.sleep("1h") }} finally {{ {cleanup[1]} }}',
    )
    with world.open(limits=Limits(**{limit: bound})) as rt:
        run = rt.start(program)
        until(lambda: run.info().status == "waiting")
        run.cancel()
        info = run.wait()
    assert info.status == "cancelled" and limit in info.error.message
    assert len(world.names()) <= 2


@pytest.mark.parametrize(
    ("python", "javascript", "limits", "told"),
    [
        ("while True: pass", "for (;;);", {"guest_cpu_seconds": 0.3}, "guest_cpu_seconds"),
        (
            '[b"x" * 2**20 + bytes(n) for n in range(9999)]',
            "const all = []; for (;;) all.push(new Uint8Array(2 ** 20));",
            {"guest_memory_bytes": 96 << 20},
            "guest_memory_bytes",
        ),
        ("(f := lambda: f())()", "const f = () => f() + 1; f();", {}, "recursion|stack"),
    ],
    ids=["endless loop", "memory bomb", "deep recursion"],
)
def test_a_greedy_run_fails_alone(world, language, python, javascript, limits, told):
    calm = 'return ctx.call("work", {"name": "calm", "value": 1, "gate": "g"})'
    program = world.program(
        language,
        f"if ctx.params:\n    {python}\n{calm}",
        f"if (ctx.params) {{ {javascript} }}\n{calm}",
    )
    with world.open(limits=Limits(**limits)) as rt:
        neighbour = rt.start(program, False)
        world.wait_for("calm")
        message = failure(rt, program, True).message
        assert any(word in message for word in told.split("|")), message
        world.release("g")
        assert neighbour.result() == 1
    assert world.names() == ["calm"]


def test_the_manifest_bounds_a_computed_name(rt, world, language):
    top = 'CAPABILITIES = ["work.*"]' if language == "python" else 'const CAPABILITIES = ["work.*"]'
    program = world.program(language, 'ctx.call(ctx.params, {"name": ctx.params})', top=top)
    rt.run(program, "work.async")
    assert failure(rt, program, "work.absent").type == "UnknownCapability"
    error = failure(rt, program, "work")
    assert error.type == "Denied" and "manifest" in error.message

    artifact = rt.compile(program)
    widened = replace(artifact, manifest=replace(artifact.manifest, capabilities=("work",)))
    assert failure(rt, widened, "work").type == "Denied"
    assert world.names() == ["work.async"]


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_no_program_reaches_a_file_the_environment_or_a_socket(
    world, language, profile, monkeypatch
):
    monkeypatch.setenv("TEST_PRIVATE", "private")
    file = world.folder / "private.txt"
    file.write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as listener, world.open() as rt:
        port = listener.getsockname()[1]
        attempts = {
            "python": [
                f"return open({str(file)!r}).read()",
                f"import io\nreturn io.FileIO({str(file)!r}).read().decode()",
                f"import pathlib\nreturn pathlib.Path({str(file)!r}).read_text()",
                'import os\nreturn os.environ["TEST_PRIVATE"]',
                f'import socket\nsocket.create_connection(("127.0.0.1", {port}))',
                f'import asyncio\nawait asyncio.open_connection("127.0.0.1", {port})',
            ],
            "javascript": [
                f'return require("fs").readFileSync({str(file)!r}, "utf8")',
                f'return (await import("qjs:std")).loadFile({str(file)!r})',
                "return process.env.TEST_PRIVATE",
                'return std.getenv("TEST_PRIVATE")',
                f'await fetch("http://127.0.0.1:{port}/")',
            ],
        }
        for body in attempts[language]:
            program = world.program(language, body, body, style="async")
            if not [
                found for found in rt.check(program, profile=profile) if found.severity == "error"
            ]:
                assert failure(rt, program, profile=profile), body
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_only_a_transient_run_has_the_true_clock(rt, world, language):
    program = world.program(language, "import time\nreturn time.time()", "return Date.now() / 1000")
    if language == "python":  # In a durable run, JavaScript's `Date` reads the run's own clock.
        with pytest.raises(InvalidProgram, match=r"ctx\.now"):
            rt.run(program)
    before = time.time()
    assert before - 0.002 <= rt.run(program, profile="transient") <= time.time()


def test_a_transient_run_leaves_an_audit_trail(rt, world, language):
    body = 'ctx.sleep(0.001)\nreturn ctx.call("work", {"name": "a", "value": 1})'
    run = rt.start(world.program(language, body), profile="transient")
    assert (run.result(), run.info().tier) == (1, "none")
    assert [step.op for step in run.report().history.steps] == ["sleep", "call"]


def test_a_transient_run_keeps_to_its_deadline(world, language):
    with world.open(limits=Limits(transient_seconds=0.3)) as rt:
        for body in ['ctx.sleep("1h")', 'ctx.call("work", {"name": "a", "gate": "never"})']:
            error = failure(rt, world.program(language, body), profile="transient")
            assert "transient_seconds" in error.message


def test_a_transient_run_that_is_stopped_keeps_its_last_result(world):
    started = threading.Event()

    @world.app.capability
    def last():
        started.set()
        return until(lambda: worker.stopping)

    program = world.program("python", 'ctx.call("last")\nctx.call("work", {"name": "late"})')
    runtime = world.open(grace=20)
    with runtime as rt:
        worker = runtime.worker
        rt.start(program, id="r", profile="transient")
        started.wait(20)
    assert world.sql("SELECT status FROM instances WHERE key = 'run/r'") == [("failed",)]
    with world.client() as rt:
        report = rt.get("r").report()
    assert report.info.error.type == "Interrupted"
    assert [step.status for step in report.history.steps] == ["completed", "abandoned"]
