"""The second parameter: what it receives, and what is refused before a run is stored."""

import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest
from support import typed_params
from support.runs import failure
from support.waiting import parked

from ripresa import InvalidProgram, Limits, Refused, Runtime
from ripresa.compiler import compile_file, verify_view
from ripresa.runtime.params import Params
from ripresa.testing import Kit

ORDER = Path(typed_params.__file__)
GIVEN = {"Cents": 1, "note": "a", "token": "hush", "lines": [{"item": "pen"}, {"item": "ink"}]}

APP = """
from typing import Annotated
from pydantic import Field
from ripresa import App

app = App()
checkout = app.workflow(run)

class Cat(BaseModel):
    name: str

class Dog(BaseModel):
    name: str

@app.workflow
def pet(ctx, pet: Cat | Dog):
    return type(pet).__name__

@app.workflow
def count(ctx, n: "Annotated[int, Field(gt=0)]" = 7):
    return [n, ctx.params]
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The module of an app whose workflow `run` has the code of `ORDER`."""
    folder = tmp_path_factory.mktemp("shop")
    top, _, function = ORDER.read_text().partition("def run(")
    head, _, rest = APP.partition("checkout = app.workflow(run)")
    (folder / "params_shop.py").write_text(f"{top}{head}@app.workflow\ndef run({function}{rest}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield import_module("params_shop")
    del sys.modules["params_shop"]


@pytest.fixture(params=["file", "workflow"])
def order(request, shop):
    return ORDER if request.param == "file" else shop.run


@pytest.fixture
def opened(shop, tmp_path):
    return lambda: Runtime(shop.app, tmp_path / "state.db", grace=0)


@pytest.fixture
def write(tmp_path):
    def write(text, name="job.py"):
        (tmp_path / name).write_text(dedent(text))
        return tmp_path / name

    return write


def test_a_replay_and_a_repeat_see_the_params_that_the_run_began_with(opened, order):
    with opened() as rt:
        parked(rt.start(order, GIVEN, id="o"), "signal")
        seen = rt.get("o").info().custom_status
    assert (seen["cents"], seen["note"], seen["token"]) == (1, "<a>", "hush")
    assert len(set(seen["made"])) == 4
    with opened() as rt:
        run = rt.start(order, dict(reversed(GIVEN.items())), id="o")
        with pytest.raises(Refused, match="other params"):
            rt.start(order, GIVEN | {"note": "b"}, id="o")
        run.signal("go")
        assert run.result() == seen
        assert run.report().history.params == GIVEN
        assert rt.run(order, GIVEN | {"Cents": 2})["made"][0] != seen["made"][0]


def test_params_that_do_not_fit_are_refused_by_field(opened, order):
    cases = [
        ({}, r"params\.Cents is missing"),
        ({"Cents": "5"}, r"params\.Cents should be a valid integer"),
        ({"cents": 0}, r"params\.cents should be greater than 0"),
        ({"Cents": 2, "lines": [{"item": 1}]}, r"params\.lines\[0\]\.item should be"),
        ({"Cents": 2, "note": "broken"}, "could not be checked: .*KeyError"),
        ([], "params should be an object"),
    ]
    with opened() as rt:
        for params, message in cases:
            with pytest.raises(Refused, match=message):
                rt.start(order, params, id="o")
        assert rt.list() == []
        assert rt.run(order, {"cents": 2}, id="o")["cents"] == 2


def test_an_instance_arrives_equal_or_is_refused(opened, shop):
    with opened() as rt:
        order = shop.Order(Cents=2)
        assert rt.run(shop.run, order)["made"] == [order.code, order.placed.isoformat()]
        for field in ("note", "token"):
            with pytest.raises(Refused, match=rf"params\.{field} cannot be carried"):
                rt.run(shop.run, shop.Order(Cents=2, **{field: "a"}))
        assert rt.run(shop.pet, shop.Cat(name="a")) == "Cat"
        with pytest.raises(Refused, match="Dog would come back as Cat"):
            rt.run(shop.pet, shop.Dog(name="a"))


def test_the_apps_own_workflow_is_checked_without_a_guest(opened, shop, monkeypatch):
    monkeypatch.delattr(Params, "_inquire")
    with opened() as rt:
        assert rt.run("count") == [7, {}]
        assert rt.run("count", 3) == [3, 3]
        with pytest.raises(Refused, match="count: params should be greater than 0"):
            rt.run("count", 0)


def test_a_files_validator_runs_only_in_a_guest_and_under_limits(world, write):
    program = write("""
        from typing import Annotated
        from pydantic import AfterValidator

        def spin(n):
            while n:
                pass
            return n

        def run(ctx, n: Annotated[int, AfterValidator(spin)]):
            return n
    """)
    with world.open(limits=Limits(guest_cpu_seconds=0.5)) as rt:
        with pytest.raises(Refused, match=r"could not be checked: .*cpu_seconds"):
            rt.run(program, 1)
        assert rt.run(program, 0) == 0


def test_each_kind_of_annotation(rt, write):
    top = """
        from __future__ import annotations
        from dataclasses import dataclass
        from datetime import date
        from typing import TYPE_CHECKING, TypedDict
        if TYPE_CHECKING:
            from ripresa.program import Context

        @dataclass
        class Point:
            x: int

        class Day(TypedDict, total=False):
            on: date
            then: list[Day]
    """
    cases = [
        (": list[Point]", [{"x": 1}], "[Point(x=1)]", [{}]),
        (": Day", {"on": "2030-01-02"}, "{'on': datetime.date(2030, 1, 2)}", {"on": "soon"}),
        (": list[Day]", [{"then": [{}]}], "[{'then': [{}]}]", [{"then": [1]}]),
        (": Point | None = None", {"x": 1}, "Point(x=1)", {"y": 1}),
        (": float", 1, "1.0", True),
    ]
    for annotation, params, seen, bad in cases:
        entry = f"async def run(ctx: Context, given{annotation}):\n    return repr(given)\n"
        program = write(dedent(top) + entry)
        for profile in ("durable", "transient"):
            assert rt.run(program, params, profile=profile) == seen
            with pytest.raises(Refused, match="job: params"):
                rt.run(program, bad, profile=profile)


def test_an_untyped_parameter_gets_its_own_copy_of_the_json(rt, write):
    python = write("def run(ctx, p):\n    p['n'] += 1\n    return [p, ctx.params]")
    javascript = write("function run(ctx, p) { p.n += 1; return [p, ctx.params]; }", "job.js")
    for program in (python, javascript):
        assert rt.run(program, {"n": 1}) == [{"n": 2}, {"n": 1}]
        assert compile_file(program).packages == ()
    optional = write("const run = async (ctx, { n } = { n: 5 }) => n;", "optional.js")
    assert (rt.run(optional), rt.run(optional, {"n": 1})) == (5, 1)


def test_the_compiler_takes_the_params_for_unknown(rt, write):
    with pytest.raises(InvalidProgram, match="name is computed"):
        rt.run(write("def run(ctx, p):\n    ctx.call(p['name'])"), {"name": "work"})
    program = write("def run(ctx, p=None):\n    return ctx.call('work', p)")
    assert rt.run(program, {"name": "a", "value": 3}) == 3


def test_a_decorator_that_forwards_passes_them_on(rt, write):
    program = write("""
        import functools

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args)
            return wrapper

        @logged
        def run(ctx, numbers: tuple[int, ...]):
            return repr(numbers)
    """)
    assert rt.run(program, [1]) == "(1,)"
    with pytest.raises(Refused, match=r"params\[0\]"):
        rt.run(program, ["1"])


def test_a_child_and_a_schedule_are_checked(rt, world):
    rt.publish(ORDER, "order")
    parent = world.program("javascript", 'return ctx.spawn("order", ctx.params)')
    assert rt.run(parent, {"Cents": 2, "note": "a"})["note"] == "<a>"
    before = len(rt.list(workflow="order"))
    assert "params.Cents is missing" in failure(rt, parent, {}).message
    assert len(rt.list(workflow="order")) == before
    with pytest.raises(Refused, match=r"params\.Cents is missing"):
        rt.schedule("nightly", "order", "0 3 * * *")
    assert rt.schedules() == []
    assert rt.schedule("nightly", "order", "0 3 * * *", params={"Cents": 2}).params == {"Cents": 2}


def test_the_next_generation_is_checked_and_gets_its_own_defaults(rt, write):
    program = write("""
        from dataclasses import dataclass, field
        from uuid import UUID, uuid4
        from ripresa.program import StepError

        @dataclass
        class Round:
            before: list[UUID]
            id: UUID = field(default_factory=uuid4)

        def run(ctx, round: Round):
            seen = [*round.before, round.id]
            try:
                ctx.continue_as_new({"before": seen if len(seen) < 3 else 0})
            except StepError as error:
                return [len(set(seen)), error.message]
    """)
    result = rt.run(program, {"before": []}, id="rounds")
    assert result == [3, "job: params.before should be a valid array"]
    assert rt.run(program, {"before": []}, id="rounds") == result


def test_a_repeat_attaches_although_the_latest_version_would_refuse_it(rt, write):
    rt.publish(write("def run(ctx, n: int): return n"), "strict")
    assert rt.run("strict", 1, id="strict") == 1
    rt.publish(write("def run(ctx, n: str): return n"), "strict")
    assert rt.run("strict", 1, id="strict") == rt.run("strict@1", 1) == 1
    with pytest.raises(Refused, match="params should be a valid string"):
        rt.run("strict", 1, id="stricter")


def test_the_kit_checks_them_and_keeps_the_defaults_across_crashes(shop, order):
    with Kit(shop.app) as kit:
        with pytest.raises(Refused, match=r"params\.Cents is missing"):
            kit.run(order, {})
        kit.crash_test(order, {"Cents": 2})


def test_the_manifests_view_has_the_schema(opened, order, write):
    with opened() as rt:
        checked = rt.examine(order)
        assert rt.examine(write("def run(ctx, p): ...")).params is None
    schema = checked.views.manifest.params
    assert schema == checked.params
    assert (schema["required"], schema["properties"]["Cents"]["type"]) == (["Cents"], "integer")
    verify_view(checked.views.manifest, checked.source)


def test_a_type_that_cannot_come_from_json_is_reported(rt, write):
    program = write("class Socket: ...\ndef run(ctx, socket: Socket): ...")
    assert [each.code for each in rt.check(program)] == ["bad-params"]
    with pytest.raises(Refused, match="cannot come from JSON"):
        rt.run(program)


INJECTED = """
def inject(function):
    return lambda *args: function(*args, 3)

@inject
def run(ctx, retries: int):
    return [retries, ctx.params]
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.py", "def run(ctx, retries: int = 3): return [retries, ctx.params]"),
        ("job.py", "def run(ctx, *, retries=3): return [retries, ctx.params]"),
        ("job.py", "def get(c): return c.params\ndef run(ctx, n=3): return [n, get(ctx)]"),
        ("job.py", "def run(ctx, n=3): return [n, getattr(ctx, 'params')]"),
        ("job.py", INJECTED),
        ("job.js", "function run({ params }, retries = 3) { return [retries, params]; }"),
    ],
)
def test_a_program_for_the_first_release_keeps_its_own_second_parameter(rt, write, name, text):
    assert rt.run(write(text, name), {"id": 1}) == [3, {"id": 1}]


def test_its_default_may_still_name_a_capability(rt, write):
    program = write("def run(ctx, name='work'): return ctx.call(name, ctx.params)")
    assert [each.code for each in rt.check(program)] == ["keeps-default"]
    assert rt.run(program, {"name": "a", "value": 3}) == 3
