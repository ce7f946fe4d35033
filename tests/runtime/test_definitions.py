"""Capabilities, entities and machines as ordinary code writes them, and those that are refused."""

from __future__ import annotations

import functools
import sys
import typing
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, ClassVar, Optional

import pytest
from pydantic import BaseModel
from support.runs import failure

from ripresa import App, Done, EntityContext, Refused, Runtime, StepContext
from ripresa.app.loading import load_app

if TYPE_CHECKING:
    import decimal
    from collections.abc import Sequence
    from datetime import date as Day

    from _typeshed import StrPath

if typing.TYPE_CHECKING:
    from fractions import Missing
    from uuid import UUID

CALL = 'return ctx.call("it", ctx.params)'


class Mailer:
    def send(self, day: Day) -> Sequence[str]:
        return [day.year]

    async def __call__(self, day: Day):
        return self.send(day)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


def with_mailer(function):
    @functools.wraps(function)
    def wrapper(day):
        return function(Mailer(), day)

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **keywords):
        return self.__wrapped__(*args, **keywords)


def first(mailer: Mailer, day: Day) -> StrPath:
    return mailer.send(day)


def last(day: Day, mailer: Missing, **more):
    return mailer.send(day)


def by_default(day: Day, mailer: Mailer = Mailer()):  # noqa: B008
    return mailer.send(day)


def optional(day: Day, step: StepContext | None = None):
    return [day.year * step.attempt]


def annotated(day: Day, step: Annotated[Optional["StepContext"], "note"]):  # noqa: UP037, UP045
    return [day.year * step.attempt]


FORMS = {
    "bound method": Mailer().send,
    "callable object": Mailer(),
    "partial of an object": partial(Mailer()),
    "partial by position": partial(first, Mailer()),
    "partial by keyword": partial(last, mailer=Mailer()),
    "partial of a decorated function": partial(logged(last), mailer=Mailer()),
    "decorated partial": logged(partial(first, Mailer())),
    "decorator that supplies an argument": with_mailer(first),
    "decorator that is a class": Counted(Mailer().send),
    "cached": functools.cache(Mailer().send),
    "default that is no JSON": by_default,
    "optional context": optional,
    "annotated context": annotated,
}


def test_every_kind_of_callable_gets_typed_arguments(world, language):
    for number, function in enumerate(FORMS.values()):
        world.app.capability(f"it.n{number}")(function)
    with world.open() as rt:
        for number, form in enumerate(FORMS):
            program = world.program(language, f'return ctx.call("it.n{number}", ctx.params)')
            assert rt.run(program, {"day": "2030-01-31"}) == [2030], form


def test_a_program_cannot_replace_what_a_partial_has_bound(world):
    world.app.capability("it")(partial(last, mailer=Mailer()))
    with world.open() as rt:
        error = failure(rt, world.program("python", CALL), {"day": "2030-01-31", "mailer": 1})
    assert error.message == "it: args.mailer is not expected"


def test_an_app_factory_may_keep_its_models_local(world):
    def fill(app):
        class Line(BaseModel):
            cents: int

        @app.capability("it")
        def total(lines: list[Line], rate: decimal.Decimal):
            return sum(line.cents for line in lines) * rate

        @app.entity
        class Cart:
            @dataclass
            class Note:
                text: str

            most: ClassVar[int] = 3
            lines: list[Line] = []  # noqa: RUF012
            owner: UUID | None = None

            @logged
            async def add(self, line: Line, note: Note, at: EntityContext | None = None) -> Day:
                self.lines.append(line)
                return [at.key, note.text, sum(each.cents for each in self.lines)]

        @app.machine("ship", phases=["pack"])
        class Ship:
            line: Line
            day: Day

            @logged
            def pack(self, step: StepContext | None = None) -> Missing:
                return Done([self.line.cents, self.day.year, step.attempt])

    fill(world.app)
    line = {"cents": 5}
    with world.open() as rt:
        assert rt.run(world.program("python", CALL), {"lines": [line], "rate": "1.5"}) == "7.5"
        for total in (5, 10):
            added = rt.entity("Cart", "a").call("add", {"line": line, "note": {"text": "x"}})
            assert added == ["a", "x", total]
        assert rt.run("ship", {"line": line, "day": "2030-01-31"}) == [5, 2030, 1]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("@app.capability\ndef f(a: 'Nowhere'): ...", r"f\(a\): cannot read .* 'Nowhere'"),
        ("@app.capability\ndef f(a: App): ...", r"f\(a\): its types cannot come from JSON"),
        ("@app.capability\ndef f(): yield", "f is a generator"),
        ("app.capability(partial(round, ndigits=2))", "a partial has no name"),
        ("app.capability('f')(lambda *args: 1)", "needs functools.wraps"),
        ("@app.entity\nclass E:\n def f(self, a: StepContext): ...", r"E.f\(a\): its types"),
        ("@app.entity\nclass E:\n a: App = None\n def f(self): ...", "E: its types"),
        ("@app.machine('m', phases=['f'])\nclass M:\n def f(self, a): ...", "a phase gets no"),
    ],
)
def test_what_could_never_be_called_is_refused_as_the_app_loads(
    tmp_path, monkeypatch, code, problem
):
    monkeypatch.setattr("sys.path", sys.path.copy())
    name = f"{tmp_path.name}.py"
    head = "from functools import partial\nfrom ripresa import App, StepContext\napp = App()\n"
    (tmp_path / name).write_text(head + code)
    with pytest.raises(Refused, match=f"cannot load the app .*{problem}"):
        load_app(name, tmp_path)


def test_an_app_that_is_given_as_an_object_is_refused_as_its_runtime_opens(tmp_path):
    app = App()
    app.capability(last)
    with (
        pytest.raises(Refused, match=r"last\(mailer\).*cannot import name 'Missing'"),
        Runtime(app, tmp_path / "s.db"),
    ):
        pass


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (set[str], {"a", "b"}),
        (dict[int, frozenset[int]], {1: frozenset([2])}),
        (list[PurePosixPath], [PurePosixPath("a/b")]),
        (IPv4Address, IPv4Address("127.0.0.1")),
    ],
)
def test_a_result_that_only_its_annotation_can_read_reaches_the_next_step(world, hint, value):
    def give():
        return value

    def is_same(given):
        return given == value and type(given) is type(value)

    give.__annotations__, is_same.__annotations__ = {"return": hint}, {"given": hint}
    world.app.capability(give)
    world.app.capability(is_same)
    body = 'return ctx.call("is_same", {"given": ctx.call("give")})'
    with world.open() as rt:
        assert rt.run(world.program("python", body)) is True
