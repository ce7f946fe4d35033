import gc
import sys
import time

import pytest
from support.python_guest import Run, engine


def test_a_dropped_generator_does_not_speak_in_another_run():
    program = engine("""
        def numbers():
            try:
                yield 1
            finally:
                print("finally")
        def run(ctx):
            cycle = [numbers()]
            cycle.append(cycle)
            next(cycle[0])
            ctx.call("a")
    """)
    dropped, other = Run(program), Run(program)
    dropped.execution.close()
    gc.collect()
    assert other.finish().logs == []


def test_classes_behave_as_usual_without_addresses(guest):
    program = guest("""
        from __future__ import annotations
        import enum, typing
        from dataclasses import dataclass
        class Plain: pass
        class Table(Plain, dict): pass
        class Colour(Plain, enum.Enum): RED = 1
        @dataclass(frozen=True)
        class Point(Plain):
            x: int
            unit: typing.ClassVar[Plain] = Plain()
        @typing.runtime_checkable
        class Poppable(typing.Protocol):
            def pop(self): ...
        def run(ctx):
            assert isinstance([], Poppable)
            things = [Plain() for _ in range(20)]
            assert len({Point(1), Point(1)}) == 1 and Table.__hash__ is None
            assert typing.get_type_hints(Point)["x"] is int
            assert repr([Table(a=1), Point(1)]) == "[{'a': 1}, Point(x=1)]"
            assert repr(Colour.RED).startswith("<Colour.RED")
            return [[things.index(thing) for thing in set(things)], repr(things), id(things)]
    """)
    assert Run(program).result == Run(program).result


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("time.time()", "ctx.now()"),
        ("time.strftime('%Y')", "ctx.now()"),
        ("getattr(datetime.datetime, 'now')()", "ctx.now()"),
        ("datetime.date(2030, 1, 1).today()", "ctx.now()"),
        ("random.randint(1, 6)", "ctx.random()"),
        ("random.Random().random()", "ctx.random()"),
        ("statistics.NormalDist().samples(1)", "ctx.uuid()"),
        pytest.param(
            "statistics.kde_random([1], 1)()",
            "ctx.uuid()",
            marks=pytest.mark.skipif(sys.version_info < (3, 13), reason="new in 3.13"),
        ),
        ("uuid.uuid4()", "ctx.uuid()"),
        ("secrets.token_hex()", "ctx.uuid()"),
    ],
)
def test_ambient_values_are_for_transient_runs(expression, fix):
    imports = "import datetime, random, secrets, statistics, time, uuid"
    program = engine(f"{imports}\nrun = lambda _: {expression}")
    assert fix in Run(program).error.message
    assert Run(program, transient=True).result


def test_a_transient_run_reads_the_true_clock():
    before = time.time()
    run = Run("import time\ndef run(ctx): return time.time()", transient=True)
    assert before <= run.result <= time.time()


@pytest.mark.parametrize(
    "line",
    ["import socket", "import os; os.environ", "open('x')", "eval('1')", "import time; time.sleep"],
)
def test_refusals_hold_at_run_time(line):
    assert "is not available to a program; " in Run(f"def run(ctx):\n    {line}").error.message


def test_typing_carries_no_class_between_runs():
    program = engine("""
        import typing
        class Node: pass
        def link(to: typing.Optional["Node"]): pass
        def run(ctx):
            ctx.call("a")
            return typing.get_type_hints(link)["to"].__args__[0] is Node
    """)
    runs = [Run(program), Run(program)]
    assert [run.finish().result for run in runs] == [True, True]
