"""Neither addresses nor the garbage collector show in what a program does."""

import asyncio

import pytest
from support.guest_pool import on_loop
from support.python_guest import Run

from ripresa.compiler import compile_source, source_from_text
from ripresa.guests import draws
from ripresa.guests.pool import GuestPool
from ripresa.protocol.hostapi import Begin, Feed, Return
from ripresa.protocol.limits import Limits
from ripresa.protocol.values import decode


async def results(text, *params):
    """Of one run for each of `params`, in a guest of a new fork server."""
    artifact = compile_source(source_from_text(text, "python"))
    assert not artifact.errors("durable")
    pool = GuestPool(Limits(guest_cpu_seconds=60), sandbox=True)
    try:
        found = []
        for each in params:
            reaction = await pool.open(artifact).send(Feed([Begin("r", each, "seed", 0.0, False)]))
            assert isinstance(reaction.commands[-1], Return), reaction.commands[-1]
            found.append(decode(reaction.commands[-1].value))
        return found
    finally:
        await pool.close()


ADDRESSES = """
import asyncio, collections, contextvars, decimal, functools, hashlib, io, json, operator, re

class Shop:
    def notify(self): pass

def numbers():
    yield 1

async def nothing(): pass

def idle():
    coroutine = nothing()
    coroutine.close()
    return coroutine

MAKERS = [
    object, Shop, ValueError, numbers, idle, asyncio.Queue, asyncio.Lock, io.StringIO,
    lambda: lambda: 1, lambda: Shop().notify, lambda: [].append, lambda: iter([]),
    lambda: map(abs, []), lambda: functools.partial(numbers), lambda: (KeyError(), 1),
]
NAMED = [
    int, str, dict, KeyError, OSError, Shop, collections.Counter, collections.namedtuple("P", "x"),
    len, max, sorted, json.loads, json.dumps, re.sub, str.lower, str.upper, operator.add, None, ...,
]

def order(things):
    place = {id(thing): n for n, thing in enumerate(things)}
    assert all(thing in set(things) for thing in things)
    return [place[id(thing)] for thing in set(things)]

async def run(ctx):
    assert len({decimal.Decimal("NaN"), float("nan")}) == 2
    shown = [make() for make in MAKERS], NAMED, hashlib.sha256(), contextvars.ContextVar("v")
    return {
        "orders": [order([make() for _ in range(20)]) for make in MAKERS] + [order(NAMED)],
        "literal": [kind.__name__ for kind in {KeyError, OSError, Shop, int}],
        "none": [hash(None), str({(n, None) for n in range(20)})],
        "text": str(shown),
    }
"""


@on_loop
async def test_orders_and_texts_are_the_same_in_any_process_and_after_any_run():
    (first, later), (restarted,) = await asyncio.gather(
        results(ADDRESSES, "0", "0"), results(ADDRESSES, "0")
    )
    assert first == later == restarted
    assert "<generator object numbers>" in first["text"]
    assert "0x" not in first["text"]


CYCLES = """
import asyncio
seen = []

class Noting:
    def __enter__(self): pass
    def __exit__(self, *error): seen.append("exit")

def numbers():
    try:
        with Noting():
            yield 1
    finally:
        seen.append("finally")

async def ticks():
    try:
        yield 1
    finally:
        seen.append("at the end")

def tangle(generator):
    cycle = [generator]
    cycle.append(cycle)
    return generator

async def run(ctx):
    next(numbers())
    assert seen == ["exit", "finally"]
    next(tangle(numbers()))
    await anext(tangle(ticks()))
    litter = [[] for _ in range(ctx.params)]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert len(seen) == 2
    return seen
"""


@pytest.mark.parametrize("litter", ["0", "300000"])
@on_loop
async def test_a_collection_runs_no_clean_up(litter):
    assert await results(CYCLES, litter) == [["exit", "finally", "at the end"]]


def test_draws_stay_as_stored_runs_had_them():
    assert draws.uuid("seed", "", 1) == "277b1bd7-bc00-4000-ab40-2991df48605e"
    assert draws.random("seed", "", 2) == 0.5649153125137064


NUMBERED = """
import abc, dataclasses, enum, typing

class Plain:
    def method(self): pass
class Child(Plain):
    def __hash__(self): return super().__hash__() + 100
class Alone:
    def __hash__(self): return super().__hash__()
    def __repr__(self): return super().__repr__()
class Equal:
    def __eq__(self, other): return self is other
    __hash__ = object.__hash__
class Problem(Exception): pass
class Meta(type): pass
class Made(metaclass=Meta): pass
class Shape(typing.Protocol): pass
class Square(Shape): pass
class Abstract(abc.ABC): pass
@dataclasses.dataclass(eq=False, slots=True)
class Slotted: pass
class Late: pass
dataclasses.dataclass(eq=False)(Late)

def run(ctx):
    alias = object
    own = [Plain(), Child(), Equal(), Problem(), Made, Square(), Abstract(), Slotted(), Late()]
    own += [object(), type("Derived", (Plain,), {})()]
    others = [Alone(), alias(), type("Dynamic", (), {})(), Plain().method]
    serial = [hash(thing) for thing in others] == [
        hash(("Alone", 1)), hash(("object", 1)), hash(("Dynamic", 1)),
        hash((hash(("Plain", 1)), Plain.method)),
    ]
    return [[hash(thing) for thing in own], id(own), serial, [repr(x) for x in own + others]]
"""


def test_numbers_stay_as_stored_runs_had_them(guest):
    hashes, number, serial, texts = Run(guest(NUMBERED)).result
    assert (hashes, number, serial) == ([1, 102, 3, 4, 5, 6, 7, 8, 9, 10, 11], 12, True)
    assert texts == [
        "<Plain object 1>",
        "<Child object 2>",
        "<Equal object 3>",
        "Problem()",
        "<class '__program__.program.Made'>",
        "<Square object 6>",
        "<Abstract object 7>",
        "Slotted()",
        "Late()",
        "<object object 10>",
        "<Derived object 11>",
        "<__program__.program.Alone object>",
        "<object object>",
        "<__program__.program.Dynamic object>",
        "<bound method Plain.method of <Plain object 13>>",
    ]


def test_hashing_an_object_does_not_keep_it(guest):
    program = guest("""
        class Page:
            def __init__(self): self.text = bytes(1 << 20)
        def run(ctx):
            return max(hash(Page()) for _ in range(5000))
    """)
    assert Run(program).result == 5000
