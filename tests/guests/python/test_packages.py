"""Packages in real guests: what loads, what runs can see of each other, and what replays."""

from textwrap import dedent

import pytest
from support.python_guest import Run, guests

STATEFUL = {
    "__init__.py": """
        import collections, functools, itertools, random, time, uuid
        from pathlib import Path

        OPTION = "default"
        calls = 0
        seen = []
        recent = collections.deque(maxlen=4)
        numbers = itertools.count(1)
        own_generator = random.Random()

        class Plugin:
            made = 0
            registry = {}

            def __init_subclass__(cls):
                super().__init_subclass__()
                Plugin.registry[cls.__name__] = cls

        class Box:
            pass

        class Slotted:
            __slots__ = ("value",)

        box, slotted = Box(), Slotted()

        def _counter():
            total = 0
            def add():
                nonlocal total
                total += 1
                return total
            return add

        add = _counter()

        @functools.cache
        def cached():
            return []

        def touch(memo=[]):
            global calls
            calls += 1
            Plugin.made += 1
            box.value = getattr(box, "value", 0) + 1
            slotted.value = getattr(slotted, "value", 0) + 1
            for each in (seen, recent, memo):
                each.append(1)
            sizes = len(seen), len(recent), len(memo)
            return [calls, Plugin.made, box.value, slotted.value, add(), next(numbers), *sizes]

        def tally():
            tally.count = getattr(tally, "count", 0) + 1
            return tally.count

        def forget():
            del tally.count

        def rename():
            tally.__name__ = "other"

        def ambient():
            drawn = random.random(), own_generator.random(), random.Random().random()
            return [time.time(), str(uuid.uuid4()), *drawn]

        def late():
            import colorsys
            from .parts import deep
            return [colorsys.ONE_THIRD > 0, deep.NAME, read(Path(__file__).parent / "a.txt")]

        def read(path):
            return Path(path).read_text()
    """,
    "__main__.py": "raise SystemExit(1)",
    "windows.py": "import winreg",
    "parts/__init__.py": "",
    "parts/deep.py": "NAME = 'deep'",
    "a.txt": "café",
}


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, text in STATEFUL.items():
        path = folder / "stateful" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(dedent(text), "utf-8")
    with pytest.MonkeyPatch.context() as patch, guests(["dateutil", "stateful"]) as guest:
        patch.syspath_prepend(folder)
        yield guest


def test_each_run_has_its_own_view_of_a_packages_state(guest):
    program = guest("""
        import stateful

        def run(ctx):
            before = [stateful.OPTION, list(stateful.Plugin.registry), list(stateful.cached())]
            stateful.OPTION = ctx.params
            stateful.cached().append(1)
            type(ctx.params, (stateful.Plugin,), {})
            first = stateful.touch()
            ctx.call("wait")
            names = [each.__name__ for each in stateful.Plugin.__subclasses__()]
            return [before, first, stateful.touch(), stateful.OPTION, names]
    """)
    for name, run in [(name, Run(program, name)) for name in "ABC"]:
        assert run.finish().result == [["default", [], []], [1] * 9, [2] * 9, name, [name]]


def test_each_run_has_its_own_attributes_on_a_packages_function(guest):
    program = guest("""
        import stateful

        def run(ctx):
            if ctx.params:
                stateful.rename()
            counts = [stateful.tally()]
            ctx.call("wait")
            counts.append(stateful.tally())
            stateful.forget()
            return [*counts, stateful.tally()]
    """)
    for run in [Run(program) for _ in range(3)]:
        assert run.finish().result == [1, 2, 1]
    assert "belongs to the library" in Run(program, True).error.message


def test_a_package_has_its_late_imports_and_data_but_no_other_file(guest):
    program = guest("""
        import stateful

        def run(ctx):
            return stateful.read(ctx.params) if ctx.params else stateful.late()
    """)
    assert Run(program).result == [True, "deep", "café"]
    assert "only its packages' data files" in Run(program, __file__).error.message


def test_a_package_reads_the_runs_clock_and_seed(guest):
    text = "import stateful\ndef run(ctx): return stateful.ambient()"
    program = guest(text)
    other, first = Run(program, seed="other").result, Run(program).result
    assert first == Run(guest(text)).result
    assert first[0] == 100.0
    assert not set(first[1:]) & set(other[1:])


def test_dateutil_parses_against_the_runs_date_and_knows_zones(guest):
    program = guest("""
        from dateutil import parser, rrule, tz
        from dateutil.relativedelta import relativedelta

        def run(ctx):
            rome = parser.parse("2024-07-31 12:00").replace(tzinfo=tz.gettz("Europe/Rome"))
            days = rrule.rrulestr("FREQ=DAILY;UNTIL=19700102T120000")
            found = [parser.parse("10:30"), rome + relativedelta(months=4), *days]
            return [each.isoformat() for each in found]
    """)
    assert Run(program).result == [
        *("1970-01-01T10:30:00", "2024-11-30T12:00:00+01:00"),
        *("1970-01-01T00:01:40", "1970-01-02T00:01:40"),
    ]


def test_a_program_that_imports_no_package_has_none_loaded(guest):
    program = guest("""
        import typing

        def run(ctx):
            return sorted({"pydantic", "pydantic_core", "dateutil"} & typing.sys.modules.keys())
    """)
    assert Run(program).result == []


def test_defaults_and_checks_of_dates_follow_the_run(guest):
    text = """
        from datetime import UTC, date, datetime
        from uuid import UUID, uuid4
        from pydantic import BaseModel, Field, FutureDatetime, PastDate, ValidationError

        class Event(BaseModel):
            id: UUID = Field(default_factory=uuid4)
            at: datetime = Field(default_factory=lambda: datetime.now(UTC))
            day: date = Field(default_factory=date.today)
            due: FutureDatetime = None
            born: PastDate = None

        def run(ctx):
            try:
                Event(due="1971-01-01T00:00:00Z", born="1971-01-01")
            except ValidationError as error:
                problems = [each["type"] for each in error.errors()]
            return [problems, Event().model_dump(mode="json", exclude_none=True), str(Event().id)]
    """
    program = guest(text)
    other, (problems, event, second_id) = Run(program, seed="other").result, Run(program).result
    assert [problems, event, second_id] == Run(guest(text)).result
    assert problems == ["date_past"]
    assert (event["at"], event["day"]) == ("1970-01-01T00:01:40Z", "1970-01-01")
    assert len({event["id"], second_id, other[1]["id"]}) == 3


def test_the_late_parts_of_pydantic_work(guest):
    program = guest("""
        from decimal import Decimal
        from typing import Annotated
        from annotated_types import Gt
        from pydantic import BaseModel, HttpUrl, IPvAnyAddress, TypeAdapter, validate_call
        from pydantic.alias_generators import to_camel
        from pydantic.dataclasses import dataclass

        @dataclass
        class Price:
            amount: Annotated[Decimal, Gt(0)]

        class Shop(BaseModel, alias_generator=to_camel):
            home_page: HttpUrl
            address: IPvAnyAddress
            price: Price

        def run(ctx):
            shop = Shop(homePage="https://example.com", address="::1", price={"amount": "1.50"})
            return [shop.model_dump(mode="json"), Shop.model_json_schema()["required"]]
    """)
    assert Run(program).result == [
        {"home_page": "https://example.com/", "address": "::1", "price": {"amount": "1.50"}},
        ["homePage", "address", "price"],
    ]


MODELS = """
    import enum
    from typing import Annotated, ClassVar, Generic, Literal, Optional, TypeVar
    import pydantic
    from pydantic import BaseModel, ConfigDict, Field, RootModel, field_validator

    MOST, seen, T = 9, [], TypeVar("T")
    Count = Annotated[int, Field(le=MOST)]

    class Size(enum.Enum):
        SMALL = "s"

    class Line(pydantic.BaseModel):
        model_config = ConfigDict(extra="forbid")
        count: Count = 1
        size: Size = Size.SMALL
        kind: Literal["line"] = "line"
        tags: list[str] = []

        @field_validator("count")
        @classmethod
        def note(cls, count: int) -> int:
            import math
            seen.append(math.floor(count))
            return count

    class Counted(BaseModel):
        made: ClassVar[list] = []

    class Order(BaseModel):
        lines: list["Line"] = Field(default_factory=lambda: [Line(count=len(seen))])
        parent: Optional["Order"] = None

    class Basket(Order):
        first: Order
        last: Order | None = None

    class Page(BaseModel, Generic[T]):
        items: list[T]

    class Patched(BaseModel):
        pass

    Patched.label = "mine"
"""


def with_models(guest, body):
    return guest(dedent(MODELS) + dedent(body))


def test_constant_models_are_built_once_and_refuse_changes(guest):
    program = with_models(
        guest,
        """
        def is_shared(cls):
            try:
                cls.mark = 1
            except TypeError:
                return True
            return False

        def run(ctx):
            classes = Size, Line, Order, Basket, Counted, Page, Patched
            return [each.__name__ for each in classes if is_shared(each)]
        """,
    )
    assert [Run(program).result for _ in range(2)] == [["Size", "Line", "Order", "Basket"]] * 2


def test_runs_see_nothing_of_each_other_through_models(guest):
    program = with_models(
        guest,
        """
        def look():
            subclasses = [each for each in BaseModel.__subclasses__() if "__" in each.__module__]
            return [
                [each.__name__ for each in subclasses],
                [list(seen), list(Counted.made), Line().tags, Order().lines[0].count],
                [getattr(each, "mark", None) for each in (RootModel[int], Page[int])],
                [BaseModel.model_config.get("title"), Line.model_config.get("title")],
            ]

        def mark(name, *classes):
            for each in classes:
                each.mark = name

        def run(ctx):
            before, name = look(), ctx.params
            own = pydantic.create_model(name, __module__=__name__)
            kept = RootModel[int], Page[int], own
            mark(name, *kept)
            Counted.made.append(name)
            for each in (BaseModel, Line):
                each.model_config["title"] = name
            for field in Line.model_fields.values():
                if field.default == []:
                    field.default.append(name)
            ctx.call("wait")
            return [before, look()]
        """,
    )
    defined = ["Line", "Counted", "Order", "Page", "Patched"]
    for name, run in [(name, Run(program, name)) for name in "ABC"]:
        assert run.finish().result == [
            [defined, [[], [], [], 0], [None, None], [None, None]],
            [[*defined, name], [[0], [name], [name], 1], [name, name], [name, name]],
        ]


def test_a_model_follows_a_change_that_its_run_made_earlier(guest):
    program = guest("""
        from pydantic import BaseModel

        BaseModel.model_config["str_to_upper"] = True

        class Name(BaseModel):
            text: str

        def run(ctx):
            return Name(text="ada").text
    """)
    assert [Run(program).result for _ in range(2)] == ["ADA", "ADA"]


def test_a_hook_sees_the_subclasses_of_every_run(guest):
    program = guest("""
        from pydantic import BaseModel

        names = []

        class Base(BaseModel):
            def __init_subclass__(cls):
                names.append(cls.__name__)

        class Child(Base):
            pass

        def run(ctx):
            return names
    """)
    assert [Run(program).result for _ in range(2)] == [["Child"], ["Child"]]


def test_an_error_in_a_model_has_the_authors_line(guest):
    program = guest("""
        from pydantic import BaseModel

        class Broken(BaseModel):
            untyped = 1

        def run(ctx): ...
    """)
    for error in (Run(program).error, Run(program).error):
        assert (error.type, error.place) == ("PydanticUserError", "program.py:3")


def test_the_classes_of_ended_runs_are_freed(guest):
    program = with_models(
        guest,
        """
        import typing

        def run(ctx):
            Page[Line](items=[{}])
            collector = typing.sys.modules["gc"]
            if ctx.params:
                collector.collect()
                return len(collector.get_objects())
        """,
    )
    counts = []
    for batch in range(3):
        for number in range(30):
            assert Run(program, seed=f"{batch} {number}").result is None
        counts.append(Run(program, True).result)
    assert counts[2] - counts[1] < 30
