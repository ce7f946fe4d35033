"""Workflows that name the app's functions and classes, and pass its models."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, TypedDict
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, model_validator

from ripresa import App, BadValue, Done, RunFailed, Runtime
from ripresa.program import AsyncContext, Context

app = App()


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Line:
    size: Size
    price: Decimal


class Card(BaseModel):
    kind: Literal["card"] = "card"


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"


class Order(BaseModel, extra="forbid"):
    id: UUID = Field(alias="orderId")
    at: datetime
    lines: list[Line]
    by: Card | Cash
    scan: bytes
    within: timedelta
    stock: dict[int, tuple[str, int]]

    @computed_field
    def count(self) -> int:
        return len(self.lines)


class Payment(BaseModel):
    cents: int


class Login(BaseModel):
    password: SecretStr


class Stamp(BaseModel):
    at: datetime
    lines: dict[int, tuple[Line, Size]] = {}
    count: int = 0

    @model_validator(mode="before")
    @classmethod
    def look(cls, given):
        return given


@dataclass
class Parcel:
    grams: int


@dataclass
class Insured(Parcel):
    worth: int


def an_order():
    return Order(
        orderId=UUID(int=7),
        at=datetime(2027, 1, 2, tzinfo=UTC),
        lines=[Line(Size.LARGE, Decimal("1.10"))],
        by=Cash(),
        scan=b"\xff\x00",
        within=timedelta(days=3),
        stock={4: ("a", 1)},
    )


@app.capability
def echo(order: Order) -> Order:
    return order


@app.capability("pay.charge")
def charge(cents: int, fee: int = 1, *, timeout: str = "none") -> Payment:
    return Payment(cents=cents + fee + len(timeout))


@app.capability
def by_number(lines: dict[int, Line]) -> dict[int, Line | None]:
    return {**lines, 0: None}


@app.capability
def tag(tags: set[str]) -> set[str]:
    return tags | {"new"}


@app.capability
def log_in(login: Login) -> None:
    raise AssertionError("it must not be called")


@app.capability
def restamp(stamp: Annotated[Stamp, []]) -> Stamp:
    return stamp


@app.capability
def pack() -> Parcel:
    return Insured(5, 900)


@app.capability
def weigh(parcel: Parcel) -> int:
    return parcel.grams


@app.entity
class Account:
    balance: int = 0

    def add(self, payment: Payment, key: str = "") -> Payment:
        self.balance += payment.cents + len(key)
        return Payment(cents=self.balance)


@app.machine("double", phases=["work"])
class Double:
    cents: int
    times: int = 2

    def work(self):
        return Done(self.cents * self.times)


@pytest.fixture(scope="module")
def rt(tmp_path_factory):
    with Runtime(app, str(tmp_path_factory.mktemp("typed") / "s.db")) as runtime:
        yield runtime


@app.workflow
def round_trips(ctx: Context) -> list[bool]:
    order = an_order()
    lines = {3: order.lines[0]}
    return [
        ctx.call(echo, order) == order,
        ctx.call(by_number, lines) == {**lines, 0: None},
        ctx.call(by_number, lines={}) == {0: None},
        ctx.call(tag, {"old"}) == {"old", "new"},
        ctx.call(weigh, ctx.call(pack)) == 5,
    ]


def test_values_come_back_as_their_declared_types(rt):
    assert rt.run(round_trips) == [True] * 5


@app.workflow
def with_a_validator(ctx: Context) -> None:
    stamp = Stamp(at=datetime(2027, 1, 2), lines={1: (an_order().lines[0], Size.SMALL)})
    assert ctx.call(restamp, stamp) == stamp
    ctx.call(restamp, {"at": stamp.at, "count": "5"})


def test_a_model_with_a_validator_that_comes_first_is_read_and_still_strict(rt):
    with pytest.raises(RunFailed, match=r"args\.stamp\.count should be a valid integer"):
        rt.run(with_a_validator)


@app.workflow
def both_forms(ctx: Context):
    if ctx.params["typed"]:
        ctx.call(charge, 5, fee=2, timeout="own", retry={"attempts": 2})
        ctx.call_entity(Account.add, "forms", Payment(cents=1), key="k")
        ctx.call(Double, 4, key="mine")
    else:
        ctx.call("pay.charge", {"cents": 5, "fee": 2, "timeout": "own"}, retry={"attempts": 2})
        ctx.call_entity("Account", "forms", "add", {"payment": {"cents": 1}, "key": "k"})
        ctx.call("double", {"cents": 4}, key="mine")


def test_a_typed_call_is_the_same_step_as_its_string_form(rt):
    def steps(typed):
        run = rt.start(both_forms, {"typed": typed})
        run.result()
        return [(step.key, step.input) for step in run.report().history.steps]

    assert steps(True) == steps(False)
    assert len(steps(True)) == 3


@app.workflow
def ship(ctx: Context, payment: Payment) -> Payment:
    return Payment(cents=payment.cents + ctx.wait_signal(Payment).cents)


@app.workflow
def triple(ctx: Context, payment: Payment) -> dict[int, Payment]:
    return {3: Payment(cents=3 * payment.cents)}


@app.workflow
def blocking(ctx: Context) -> list[int]:
    ctx.signal_entity(Account.add, "b", Payment(cents=1))
    with ctx.lock([(Account, "b")]):
        balance = ctx.call_entity(Account.add, "b", payment=Payment(cents=2))
    child = ctx.spawn(ship, balance, detach=True)
    ctx.signal(child, Payment(cents=10))
    paid = ctx.map([1, 2], lambda cents: ctx.call(charge, cents, timeout=""))
    first = ctx.race([lambda: ctx.wait_signal("no", int), lambda: ctx.spawn(triple, balance)])
    return [each.cents for each in (balance, ctx.join(child), *paid, first[3])]


@app.workflow
async def awaiting(ctx: AsyncContext) -> list[int]:
    await ctx.signal_entity(Account.add, "a", Payment(cents=1))
    async with ctx.lock([(Account, "a")]):
        balance = await ctx.call_entity(Account.add, "a", payment=Payment(cents=2))
    child = await ctx.spawn(ship, balance, detach=True)
    await ctx.signal(child, Payment(cents=10))
    paid = await asyncio.gather(*[ctx.call(charge, cents, timeout="") for cents in (1, 2)])
    first = await ctx.race([lambda: ctx.wait_signal("no", int), lambda: ctx.spawn(triple, balance)])
    return [each.cents for each in (balance, await ctx.join(child), *paid, first[3])]


@pytest.mark.parametrize("workflow", [blocking, awaiting])
def test_entities_children_signals_and_branches_are_typed(rt, workflow):
    assert rt.run(workflow) == [3, 13, 2, 3, 9]


@app.workflow
def count_down(ctx: Context, left: dict[int, Payment]) -> Payment:
    ctx.set_status(left[1])
    if left[1].cents:
        ctx.continue_as_new({1: Payment(cents=left[1].cents - 1)})
    return left[1]


def test_a_model_goes_on_to_the_next_generation(rt):
    assert rt.run(count_down, {"1": {"cents": 2}}) == Payment(cents=0)


@app.workflow
def misuses(ctx: Context) -> list[str]:
    errors = []
    for arguments in ([], [1, 2, 3]):
        try:
            ctx.call(charge, *arguments)
        except TypeError as error:
            errors.append(str(error))
    return errors


def test_arguments_that_do_not_bind_raise_before_any_step(rt):
    assert rt.run(misuses) == [
        "pay.charge needs `cents`; it takes: cents, fee, timeout",
        "pay.charge takes 2 by position, but is given 3; it takes: cents, fee, timeout",
    ]


@app.workflow
def leaks(ctx: Context) -> None:
    ctx.call(log_in, Login(password=SecretStr("hunter2")))


def test_an_argument_that_would_arrive_changed_is_refused_by_field(rt):
    with pytest.raises(RunFailed, match=r"args\.login\.password cannot be carried: a secret"):
        rt.run(leaks)


@app.workflow
def waits(ctx: Context) -> Payment:
    return ctx.wait_signal("paid", Payment, timeout="1h")


@app.workflow
async def awaits(ctx: AsyncContext) -> Payment:
    return await asyncio.create_task(ctx.wait_signal("paid", Payment, timeout="1h"))


@pytest.mark.parametrize("workflow", [waits, awaits])
def test_a_signal_that_does_not_fit_is_logged_and_the_wait_goes_on(rt, workflow):
    run = rt.start(workflow)
    for payload in ({"cents": "5"}, None, {"cents": 7, "note": "thanks"}):
        run.signal("paid", payload)
    assert run.result() == Payment(cents=7)
    assert "'paid' was ignored: payload.cents should be a valid integer" in str(
        run.report().history
    )


@app.workflow
def waits_briefly(ctx: Context) -> float:
    ctx.signal(ctx.run_id, "Payment", "rubbish")
    since = ctx.now()
    try:
        ctx.wait_signal(Payment, timeout=0.05)
    except TimeoutError as error:
        assert error.type == "SignalMisfit"
        assert str(error).endswith("having ignored 1 signal: payload should be an object")
        return ctx.now() - since
    return -1


def test_a_wait_that_has_dropped_a_signal_still_times_out(rt):
    assert rt.run(waits_briefly) >= 0.04


@app.capability
def lengths(words: list[str]) -> dict[int, str]:
    return {len(word): word for word in words}


@app.workflow
def without_pydantic(ctx: Context) -> dict[int, str]:
    return {length + 1: word for length, word in ctx.call(lengths, ["ab"]).items()}


def test_the_types_of_json_are_converted_without_pydantic(rt):
    assert rt.compile(without_pydantic).packages == ()
    assert rt.run(without_pydantic) == {3: "ab"}


class Change(BaseModel):
    name: str | None = None
    age: int | None = Field(None, alias="years")
    inner: list["Change"] | None = None


@app.capability
def apply(change: Change) -> dict:
    return change.model_dump(exclude_unset=True)


@app.capability
def keys_of(change: dict) -> list[str]:
    return list(change)


@app.entity
class Profile:
    def apply(self, change: Change) -> dict:
        return change.model_dump(exclude_unset=True)


@app.workflow
def applies(ctx: Context, change: Change) -> dict:
    return ctx.call(apply, change)


@app.workflow
def patches(ctx: Context, change: Change) -> list[dict]:
    assert ctx.call(keys_of, change) == ["name", "age", "inner"]
    return [ctx.spawn(applies, change), ctx.call_entity(Profile.apply, "p", change)]


def test_an_optional_field_that_was_never_set_arrives_unset(rt):
    change = Change(name=None, inner=[Change(years=3)])
    given = {"name": None, "inner": [{"age": 3}]}
    assert rt.run(patches, change) == [given, given]
    assert rt.entity(Profile, "p").call(Profile.apply, change) == given


@app.workflow
def takes_a_secret(ctx: Context, secret: SecretStr) -> None:
    ctx.call(unlock, secret)


@app.capability
def unlock(secret: SecretStr) -> None:
    raise AssertionError("it must not be called")


def test_a_bare_secret_is_refused(rt):
    with pytest.raises(BadValue, match="params cannot be carried"):
        rt.run(takes_a_secret, SecretStr("hunter2"))
    with pytest.raises(RunFailed, match=r"args\.secret cannot be carried"):
        rt.run(takes_a_secret, "hunter2")


class Total(TypedDict):
    amount: Decimal


@app.capability
def doubled(total: Total) -> Total:
    return {"amount": 2 * total["amount"]}


@app.workflow
def totals(ctx: Context, amounts: frozenset[Decimal]) -> Total:
    return ctx.call(doubled, {"amount": sum(amounts)})


def test_a_set_as_params_and_a_typed_dict_of_the_standard_library(rt):
    assert rt.run(totals, frozenset([Decimal("1.10")])) == {"amount": Decimal("2.20")}
