import json
import uuid

import pytest
from support.python_guest import Run, engine

from ripresa.protocol.hostapi import Completion, Note, Unexpected
from ripresa.protocol.operations import OPERATIONS, Operation


def test_keys_count_occurrences_and_places_name_the_line():
    run = Run("""
        def run(ctx):
            for n in range(2):
                ctx.call("a", {"n": n})
            (ctx
                .call("b", key="mine"))
            alias = ctx.call
            return alias("c", {"n": 7})
    """).finish()
    assert [(request.key, request.place) for request in run.requests] == [
        ("run/call:a#0", "main.py:3"),
        ("run/call:a#1", "main.py:3"),
        ("@mine", "main.py:5"),
        ("run/call:c#0", "main.py:7"),
    ]
    assert run.result == {"n": 7}


@pytest.mark.parametrize(
    ("call", "fields"),
    [
        ("call('a', {'x': 1}, timeout=3)", {"name": "a", "args": {"x": 1}, "timeout": 3}),
        ("call('a', {}, {'timeout': 3})", {"name": "a", "args": {}, "timeout": 3}),
        ("call('a', {'timeout': 3})", {"name": "a", "args": {"timeout": 3}}),
        ("sleep({'until': 5})", {"until": 5}),
        ("sleep('3d')", {"duration": "3d"}),
    ],
)
def test_arguments_bind_to_fields(call, fields):
    (request,) = Run(f"def run(ctx): ctx.{call}").requests
    assert json.loads(request.input) == fields


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("call('a', {'items': [1, 2, {3}]})", "args.items[2] cannot be carried: JSON has no set"),
        ("call('a', {}, 3)", "ctx.call takes (name, args) by position"),
        ("call('a', name='b')", "ctx.call was given 'name' twice"),
        ("map([1], str, limit=0)", "ctx.map: Expected `int` >= 1"),
        ("parallel([1])", "a branch of ctx.parallel must be a function"),
        ("race([])", "ctx.race needs at least one branch"),
        ("call('a', key='k'); ctx.call('b', key='k')", "another step of this run has the key"),
    ],
)
def test_misuse_raises_at_the_authors_line(call, message):
    error = Run(f"def run(ctx):\n    ctx.{call}").finish().error
    assert error.message.startswith(message)
    assert error.place == "main.py:2"


def test_a_new_row_of_the_table_is_an_operation(monkeypatch):
    class Ping(Operation, frozen=True):
        positional = 1
        host: str
        count: int = 1

    Ping.op = "ping"
    monkeypatch.setitem(OPERATIONS, "ping", Ping)
    (request,) = Run("def run(ctx): ctx.ping('h', count=2)").requests
    assert (request.op, json.loads(request.input)) == ("ping", {"host": "h", "count": 2})


@pytest.mark.parametrize(
    "kind", ["StepError", "TimeoutError", "Rejected", "OutcomeUnknown", "Cancelled"]
)
def test_a_failure_raises_its_class(kind):
    run = Run(f"""
        from ripresa.program import {kind}
        def run(ctx):
            try:
                ctx.call("pay")
            except {kind} as error:
                return [type(error).__name__, error.type, error.message, error.data, str(error)]
    """).fail("pay", kind)
    assert run.result == [kind, "Declined", "no funds", {"code": 51}, "no funds"]


def test_an_uncaught_step_error_keeps_its_origin():
    run = Run("""
        def pay(ctx):
            ctx.call("pay")
        def run(ctx):
            ctx.parallel([lambda: pay(ctx)])
    """).fail("pay")
    error = run.error
    assert (error.kind, error.type, error.data) == ("StepError", "Declined", '{"code":51}')
    assert (error.step, error.place) == (run.requests[0].key, "main.py:2")
    assert error.trace == ("main.py:4 in run", "main.py:4 in <lambda>", "main.py:2 in pay")


@pytest.mark.parametrize(
    ("text", "type", "place"),
    [
        ("import json\njson.loads('{')\ndef run(ctx): pass", "JSONDecodeError", "main.py:2"),
        ("\n\nx = 1\ndef run(ctx): return {1}", "TypeError", "main.py:2"),
        ("def f():\n    f()\ndef run(ctx): f()", "RecursionError", "main.py:2"),
        ("def run(ctx):\n    ctx.parallel([lambda: run(ctx)])", "RecursionError", "main.py:2"),
        ("def run(ctx):\n    raise SystemExit(1)", "SystemExit", "main.py:2"),
    ],
)
def test_the_programs_own_errors(text, type, place):
    error = Run(text).error
    assert (error.kind, error.type, error.place, error.step) == ("Error", type, place, "")
    assert all(frame.startswith("main.py:") for frame in error.trace)


def test_an_unknown_completion_changes_nothing():
    run = Run("def run(ctx): ctx.call('a'); return ctx.now()")
    assert run.feed(Completion("other", 900.0)) == [Unexpected("other")]
    assert run.complete("a", at=150.0).result == 150.0


def test_time_never_goes_back():
    run = Run("def run(ctx): ctx.call('a'); return ctx.now()")
    assert run.complete("a", at=50.0).result == 100.0


def test_draws_depend_on_seed_and_scope_but_not_on_order():
    program = engine("""
        def run(ctx):
            return ctx.map("ab", lambda name: [ctx.call(name), ctx.uuid(), ctx.random()])
    """)
    one = Run(program).complete("a").complete("b").result
    assert one == Run(program).complete("b").complete("a").result
    assert one != Run(program, seed="other").finish().result
    assert one[0] != one[1]
    assert uuid.UUID(one[0][1]).version == 4
    assert 0 <= one[0][2] < 1


def test_notes():
    run = Run("""
        import logging
        def run(ctx):
            print("a", 1, "\\ud800")
            ctx.log("x" * 100_000)
            logging.getLogger("shop").info("hidden")
            logging.basicConfig(level=logging.INFO)
            logging.getLogger("shop").info("%d sold", 3)
            ctx.call("a")
            ctx.set_status({"done": 1})
            ctx.phase("pack")
    """)
    first, long, logged = run.logs
    assert (first, logged) == ("a 1 \\ud800", "INFO: 3 sold")
    assert len(long) < 17_000
    assert run.feed(Completion(run.requests[0].key, 0.0))[:2] == [
        Note("set_status", '{"done":1}'),
        Note("phase", "pack"),
    ]


def test_siblings_are_fresh_for_each_run():
    program = engine(
        """
        from . import counter
        from .lib.steps import bump
        def run(ctx):
            return [bump(ctx), counter.seen]
        """,
        {
            "counter.py": "seen = []",
            "lib/steps.py": "from ..counter import seen\ndef bump(ctx): seen.append(ctx.call('a'))",
        },
    )
    first, second = Run(program), Run(program)
    assert first.requests[0].place == "lib/steps.py:2"
    assert first.complete("a", 1).result == [None, [1]]
    assert second.complete("a", 2).result == [None, [2]]
