"""What a failed attempt keeps of its exception, who sees that, and what retry rules match."""

import json
import logging

import pytest
from support.runs import failure, until
from support.serving import ok, program, serving

from ripresa import App, CapabilityError, OperationFailed, RetryAfter
from ripresa.protocol.tracebacks import TRACEBACK_CHARS


def chained():
    try:
        try:
            return {}["shelf 41"]
        except KeyError:
            raise OSError("disk is gone")  # noqa: B904 (the context is the point)
    except OSError as error:
        raise ExceptionGroup("both", [ValueError("first"), TypeError("second")]) from error


def has_whole_chain(text):
    parts = ['return {}["shelf 41"]', "OSError: disk is gone", "ValueError: first", "second"]
    return all(part in text for part in parts) and "test_tracebacks.py" in text


def test_the_run_its_attempts_and_the_log_have_the_whole_chain(world, language, caplog):
    world.app.capability("sync", retry={"attempts": 2, "backoff": 0})(chained)
    with world.open() as rt:
        error = failure(rt, world.program(language, 'ctx.call("sync")'), id="r")
        (step,) = rt.get("r").report().history.steps
        assert rt.get("r").info().error == error
        assert rt.list()[0].error.traceback == ""
    errors = [error, step.error, *(attempt.error for attempt in step.attempts)]
    assert [has_whole_chain(each.traceback) for each in errors] == [True] * 4
    assert "ripresa/worker" not in error.traceback
    warnings = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert sum(map(has_whole_chain, warnings)) == 2


def test_entities_machines_and_children_keep_theirs(world):
    @world.app.entity
    class Shelf:
        def take(self):
            chained()

    @world.app.machine("stock", phases=["count"])
    class Stock:
        def count(self):
            chained()

    with world.open() as rt:
        rt.publish(world.program("python", 'ctx.call("stock")'), "child")
        for body in ('ctx.call_entity("Shelf", "a", "take")', 'ctx.join(ctx.spawn("child"))'):
            assert has_whole_chain(failure(rt, world.program("python", body)).traceback)
        with pytest.raises(OperationFailed) as raised:
            rt.entity("Shelf", "a").call("take")
        assert has_whole_chain(raised.value.error.traceback)
        rt.entity("Shelf", "b").signal("take")
        until(lambda: (info := rt.entity("Shelf", "b").info()) and info.error)
        assert "shelf 41" in rt.entity("Shelf", "b").info().error.traceback


def test_a_program_sees_no_part_of_it(world):
    class Declined(Exception):
        pass

    @world.app.capability
    def pay():
        error = Declined("no")
        error.account = "shelf 40"
        raise error from KeyError("shelf 41")

    body = 'try:\n    ctx.call("pay")\nexcept Exception as e:\n    return repr(vars(e))'
    with world.open() as rt:
        seen = rt.run(world.program("python", body))
    assert "Declined" in seen and "shelf" not in seen


def test_a_programs_own_chain_is_kept(rt, world, language):
    python = 'raise ValueError("outer") from ExceptionGroup("all", [OSError("in" + "ner")])'
    javascript = (
        'throw new Error("outer", {cause: new AggregateError([new Error("in" + "ner")], "all")});'
    )
    error = failure(rt, world.program(language, python, javascript))
    assert error.message == "outer" and "Error: inner" in error.traceback


def test_it_is_bounded_and_redacted_and_keeps_both_ends(world):
    secret = world.app.secret("line one\nline two")

    @world.app.capability
    def deep():
        error = root = ExceptionGroup("root cause", [ValueError(f"key {secret}")])
        for _ in range(300):
            error, cause = ValueError(secret * 1000), error
            error.__cause__ = cause
        root.__cause__ = error  # A circle must not hang it.
        raise KeyError("the last") from error

    with world.open() as rt:
        text = failure(rt, world.program("python", 'ctx.call("deep")')).traceback
    assert len(text) <= TRACEBACK_CHARS and "line one" not in text and "line two" not in text
    assert "root cause" in text and "key [secret]" in text and text.endswith("'the last'")


def caused(error, cause):
    error.__cause__ = cause
    return error


def during(error, context):
    error.__context__ = context
    return error


@pytest.mark.parametrize(
    ("error", "rule", "attempts"),
    [
        (caused(RuntimeError(), ConnectionResetError()), {"on": ["ConnectionError"]}, 2),
        (caused(RuntimeError(), CapabilityError("", type="Gone")), {"never": ["Gone"]}, 1),
        (during(RuntimeError(), KeyError()), {"never": ["KeyError"]}, 2),
        (ExceptionGroup("", [ExceptionGroup("", [OSError()])]), {"on": ["OSError"]}, 2),
        (ExceptionGroup("", [OSError(), KeyError()]), {"never": ["LookupError"]}, 1),
        (ExceptionGroup("", [RetryAfter(0)]), {"on": ["OSError"]}, 2),
    ],
)
def test_retry_rules_see_causes_and_members(world, error, rule, attempts):
    made = []

    @world.app.capability(retry={"attempts": 2, "backoff": 0, **rule})
    def flaky():
        made.append(1)
        raise error

    with world.open() as rt:
        failure(rt, world.program("python", 'ctx.call("flaky")'))
    assert len(made) == attempts


def test_over_http_only_an_operator_sees_it(tmp_path):
    app = App()
    app.capability("sync")(chained)

    @app.entity
    class Shelf:
        def take(self):
            chained()

    with serving(tmp_path, app, expose={"capabilities": ["sync"], "entities": ["Shelf"]}) as served:
        submitter = served.client(served.mint("run", "read"))
        start = {"program": program('ctx.call("sync")'), "id": "r", "wait": 20}
        started = ok(submitter.post("/v1/runs", json=start))
        assert started["status"] == "failed" and "shelf 41" not in json.dumps(started)
        refused = submitter.post("/v1/entities/Shelf/a", json={"op": "take"})
        assert "ExceptionGroup" in refused.text and "shelf 41" not in refused.text
        for operator in (served.client(), served.client(served.mint("read"))):
            for part in ("", "/summary", "/steps", "/journal", "/events"):
                hidden = submitter.get(f"/v1/runs/r{part}").text
                assert "ExceptionGroup" in hidden and "shelf 41" not in hidden
                assert "shelf 41" in operator.get(f"/v1/runs/r{part}").text
