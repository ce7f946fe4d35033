import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator
from support.blame import underlined
from support.compiling import javascript, python

from ripresa.runtime.literal_arguments import misfits
from ripresa.worker.handlers.shapes import InvalidArguments, Signature

ran = []


def spy(value=None):
    ran.append(value)
    return value


class Card(BaseModel):
    type: Literal["card"]
    card: dict[str, int]


class Cash(BaseModel, extra="forbid"):
    type: Literal["cash"]
    cents: int = Field(0, ge=0)


class Color(Enum):
    RED = "red"


class Node(BaseModel):
    n: Annotated[int, AfterValidator(spy)]
    next: "Node | None" = None
    made: object = Field(default_factory=spy)

    @model_validator(mode="after")
    def look(self):
        return spy(self)

    def model_post_init(self, context):
        spy()


@dataclass(slots=True)
class Point:
    x: int

    def __post_init__(self):
        spy()


def refund(order_id: str, cents: int = 0): ...
def pay(how: Annotated[Card | Cash, Field(discriminator="type")]): ...
def either(x: Cash | list[int] | int): ...
def plain(x: tuple[int, str] | None = None, n: date | Color = Color.RED): ...
def own(x: Node, n: Point | None = None, z: Annotated[int, BeforeValidator(spy)] = 0): ...
def anything(**rest): ...


SIGNATURES = {
    f.__name__: Signature(f.__name__, f) for f in (refund, pay, either, plain, own, anything)
}


def judged(call, compile_=python):
    head = "def run(ctx): x = ctx.params; " if compile_ is python else "let x; const run = ctx => "
    artifact = compile_(head + call)
    assert not artifact.errors("durable")
    found = misfits(artifact, lambda name, operation: SIGNATURES.get(operation or name))
    return {underlined(artifact, each): each for each in found}


@pytest.mark.parametrize("compile_", [python, javascript])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('call("refund")', {'ctx.call("refund")': "missing"}),
        ('call("refund", {"cents": x})', {'{"cents": x}': "missing"}),
        ('call("refund", {"order_id": 7, "cent": x})', {"7": "wrong", '"cent"': "unexpected"}),
        ('call("refund", {"order_id": x, "cents": 1.5})', {"1.5": "wrong"}),
        ('call("refund", {"order_id": [x]})', {"[x]": "wrong"}),
        ('call("refund", {"order_id": x, "cents": x})', {}),
        ('call("refund", x)', {}),
        ('call("pay", {"how": {"type": "card", "card": {"a": x, "card": "1"}}})', {'"1"': "wrong"}),
        ('call("pay", {"how": {"type": "card", "card": x}})', {}),
        ('call("pay", {"how": {"type": "cash", "cents": -1}})', {"-1": "wrong"}),
        ('call("pay", {"how": {"type": x, "cents": 1}})', {}),
        ('call("either", {"x": "1"})', {'"1"': "wrong"}),
        ('call("either", {"x": [x]})', {}),
        ('call("plain", {"n": "2030-01-31", "x": [1, x]})', {}),
        ('call("own", {"x": {"n": x, "next": {"n": "1"}}, "z": "2"})', {'"1"': "wrong"}),
        ('call("own", {"x": {"n": 1}, "n": {"x": 1}})', {}),
        ('call("anything", {"a": 1})', {}),
        ('call("unregistered", {"a": 1})', {}),
        ('call_entity("Shop", 1, "refund", {"order_id": 7})', {"7": "wrong"}),
        ('signal_entity("Shop", 1, x, {"order_id": 7})', {}),
    ],
)
def test_only_what_is_known_is_blamed(compile_, call, expected):
    found = judged(f"ctx.{call}", compile_)
    assert {text: each.code.removesuffix("-argument") for text, each in found.items()} == expected
    assert ran == []


def test_a_spread_may_supply_or_replace_anything():
    assert list(judged("ctx.call('refund', {'cents': 'a', 'other': 1, **x})")) == ["'other'"]
    assert judged("ctx.call('refund', {order_id: 'a', other: undefined})", javascript) == {}


def test_a_call_is_blamed_only_if_no_target_fits():
    assert judged("ctx.call('refund' if x else 'anything', {'a': 1})") == {}
    assert judged("ctx.call('refund' if x else 'pay', {'a': 1})")


def test_the_fix_names_the_nearest_parameter():
    [found] = judged("ctx.call('refund', {'order_id': x, 'cent': 1})").values()
    assert (found.message, found.fix) == (
        "refund: args.cent is not expected",
        "did you mean `cents`?",
    )


KEYS = st.sampled_from(["x", "n", "how", "type", "card", "cents", "order_id"])
SCALARS = st.sampled_from([None, True, -1, 2, 2.0, "cash", "card", "red", "2030-01-31"])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v, max_size=2), max_leaves=4
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(["refund:order_id", "pay:how", "either:x", "plain:x", "plain:n"]), VALUES)
def test_the_verdict_is_that_of_the_run_time_check(parameter, value):
    name, key = parameter.split(":")
    call = f"ctx.call({name!r}, { ({key: value})!r})"
    try:
        SIGNATURES[name].parse(json.dumps({key: value}).encode())
    except InvalidArguments:
        assert judged(call)
    else:
        assert not judged(call)
        assert not judged(call.replace("2.0", "x").replace("'cash'", "x").replace("None", "x"))


def test_a_program_with_no_literal_to_check_costs_nothing():
    script = """if True:
        import sys
        from ripresa.compiler import compile_source, source_from_text
        from ripresa.runtime.literal_arguments import misfits
        text = "def run(ctx): ctx.call('a', ctx.params)"
        assert misfits(compile_source(source_from_text(text, "python")), None) == []
        assert "pydantic_core" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
