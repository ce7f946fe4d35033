"""State, results and arguments come back as they were, or the write is refused with its path."""

import dataclasses
import enum
import json
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from ripresa.protocol import values
from ripresa.protocol.errors import BadValue, Refused
from ripresa.protocol.limits import Limits
from ripresa.worker.handlers.shapes import InvalidArguments, Signature, StateShape

ROME = ZoneInfo("Europe/Rome")
NINE = datetime(2027, 3, 27, 9, tzinfo=ROME)
TWICE = datetime(2027, 10, 31, 2, 30, tzinfo=ROME, fold=1)


def shape_of(hint, **default):
    return StateShape("Box", type("Box", (), {"__annotations__": {"it": hint}, **default}))


def stored(shape, value):
    box = object.__new__(shape._kind)
    box.it = value
    return shape.dump(box, ["it"], Limits())


def through_state(hint, value):
    shape = shape_of(hint)
    return shape.load(stored(shape, value)).it


def signature_of(hint):
    def step(it): ...

    step.__annotations__ = {"it": hint, "return": hint}
    return Signature("step", step)


def through_steps(hint, value):
    signature = signature_of(hint)
    return signature.parse(f'{{"it":{signature.encode_result(value, Limits())}}}')["it"]


def portrait(value, zones=True):
    """All that code could see of a value. It shares nothing with the product's comparison."""
    if isinstance(value, BaseModel):
        inside = portrait(dict(value), zones)
    elif dataclasses.is_dataclass(value):
        inside = [portrait(getattr(value, f.name), zones) for f in dataclasses.fields(value)]
    elif isinstance(value, dict):
        inside = [(portrait(key, zones), portrait(item, zones)) for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        inside = sorted(repr(portrait(item, zones)) for item in value)
    elif isinstance(value, list | tuple | deque):
        inside = [portrait(item, zones) for item in value]
    elif isinstance(value, datetime | time):
        inside = value.isoformat(), zones and (value.fold, getattr(value.tzinfo, "key", None))
    else:
        inside = repr(value)
    return type(value), inside


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Rank(enum.Enum):
    LOW = 1
    HIGH = 2


moments = st.datetimes(
    datetime(1980, 1, 1),
    datetime(2100, 1, 1),
    timezones=st.sampled_from([None, UTC, ROME, ZoneInfo("Asia/Kolkata")]),
)
texts = st.text(max_size=4) | st.sampled_from(["$ripresa:1", "$ripresa.tuple", "a]", "$migrates"])
KEYS = {
    int: st.integers(),
    str: texts,
    bool: st.booleans(),
    UUID: st.uuids(),
    date: st.dates(),
    Colour: st.sampled_from(Colour),
    Decimal: st.decimals(-99, 99, places=2),
}
LEAVES = KEYS | {
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: st.binary(max_size=4),
    timedelta: st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    datetime: moments,
    time: st.times(),
    Rank: st.sampled_from(Rank),
}
hashables = st.one_of(*[each for kind, each in LEAVES.items() if kind not in (Colour, Rank)])
undeclared = st.recursive(
    st.none() | hashables | st.sets(hashables, max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner, inner)
        | st.dictionaries(hashables | st.tuples(hashables), inner, max_size=2)
    ),
    max_leaves=5,
)
ALIASES = [
    lambda name: {},
    lambda name: {"alias": name.upper()},
    lambda name: {"validation_alias": f"in_{name}"},
    lambda name: {"serialization_alias": f"out_{name}"},
    lambda name: {"validation_alias": AliasChoices(f"x{name}", AliasPath("deep", name))},
    lambda name: {
        "validation_alias": AliasPath(f"list_{name}", 0),
        "serialization_alias": name * 2,
    },
]
configs = st.fixed_dictionaries(
    {},
    optional={
        "alias_generator": st.just(to_camel),
        "serialize_by_alias": st.booleans(),
        "validate_by_name": st.just(True),
        "extra": st.sampled_from(["allow", "forbid", "ignore"]),
        "frozen": st.booleans(),
    },
)


@st.composite
def typed(draw, leaves, depth=3):
    """A type, and a strategy for its values."""
    forms = ["model", "dataclass", "list", "dict", "tuple", "optional", "leaf"]
    form = draw(st.sampled_from(forms)) if depth else "leaf"
    if form == "leaf":
        return draw(st.sampled_from(list(leaves.items())))
    hint, items = draw(typed(leaves, depth - 1))
    if form == "list":
        return list[hint], st.lists(items, max_size=2)
    if form == "optional":
        return hint | None, items | st.none()
    if form == "dict":
        key, keys = draw(st.sampled_from(list(KEYS.items())))
        return dict[key, hint], st.dictionaries(keys, items, max_size=2)
    other, others = draw(typed(leaves, depth - 1))
    if form == "tuple":
        return tuple[hint, other], st.tuples(items, others)
    if form == "dataclass":
        fields = [("first_one", hint), ("second", other)]
        kind = dataclasses.make_dataclass("Data", fields, slots=draw(st.booleans()))
        return kind, st.builds(kind, items, others)
    kind = create_model(
        "Model",
        __config__=draw(configs),
        first_one=(hint, Field(**draw(st.sampled_from(ALIASES))("first_one"))),
        second=(other, Field(None, **draw(st.sampled_from(ALIASES))("second"))),
    )
    return kind, st.builds(lambda a, b: kind.model_construct(first_one=a, second=b), items, others)


seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)


@seeded
@given(st.data())
def test_any_state_of_ordinary_types_comes_back(data):
    hint, strategy = data.draw(typed(LEAVES | {Any: undeclared}))
    value, shape = data.draw(strategy), shape_of(hint)
    text = stored(shape, value)
    assert portrait(shape.load(text).it) == portrait(value)
    assert json.loads(json.dumps(shape.show(text))).keys() == {"it"}


@seeded
@given(st.data())
def test_any_result_of_ordinary_types_reaches_the_next_step(data):
    hint, strategy = data.draw(typed(LEAVES))
    value = data.draw(strategy)
    assert portrait(through_steps(hint, value), zones=False) == portrait(value, zones=False)


@seeded
@given(st.data())
def test_a_state_in_any_union_comes_back_or_is_refused(data):
    one, ones = data.draw(typed(LEAVES, depth=1))
    other, others = data.draw(typed(LEAVES, depth=1))
    value = data.draw(ones | others)
    try:
        back = through_state(one | other, value)
    except Refused as error:
        assert "state.it" in str(error)
    else:
        assert portrait(back) == portrait(value)


def holding(form, hint, value):
    """A type with `hint` somewhere in it, and a value of that type with `value` there."""
    if form == "model":
        kind = create_model("Model", held=(hint, ...))
        return kind, kind.model_construct(held=value)
    if form == "dataclass":
        kind = dataclasses.make_dataclass("Data", [("held", hint)])
        return kind, kind(value)
    if form == "list":
        return list[hint], [value]
    return (dict[str, hint], {"held": value}) if form == "dict" else (hint, value)


holders = st.lists(st.sampled_from(["model", "dataclass", "list", "dict"]), max_size=2)


@st.composite
def look_alikes(draw):
    """A union of two types that can have the same JSON, and a value of one of them."""
    hint, items = draw(st.sampled_from(list(LEAVES.items())))
    if hint not in (Colour, str) and draw(st.booleans()):
        as_text = items.map(lambda item: json.loads(values.encode(item))).map(str)
        return draw(st.sampled_from([hint | str, str | hint])), draw(items | as_text)
    form = draw(st.sampled_from(["model", "dataclass"]))
    (one, first), (other, second) = (holding(form, hint, draw(items)) for _ in range(2))
    return one | other, draw(st.sampled_from([first, second]))


@seeded
@given(look_alikes(), holders)
def test_a_result_in_any_union_comes_back_or_is_refused(union, forms):
    hint, value = union
    for form in forms:
        hint, value = holding(form, hint, value)
    try:
        back = through_steps(hint, value)
    except BadValue as error:
        assert "would come back" in str(error)
    else:
        assert portrait(back, zones=False) == portrait(value, zones=False)


@seeded
@given(st.data())
def test_a_loose_or_wrong_annotation_refuses_no_result(data):
    leaves = {hint: LEAVES[hint] for hint in (int, str, UUID, Decimal, datetime, Colour)}
    hint, value = holding("model", *data.draw(typed(leaves, 2).flatmap(with_value)))
    text = signature_of(hint).encode_result(value, Limits())
    other, _ = data.draw(typed(leaves, 2))
    for loose in (dict, Any, hint | dict, other, other | Point):
        assert signature_of(loose).encode_result(value, Limits()) == text
    assert signature_of(hint | Point).encode_result(json.loads(text), Limits()) == text


def with_value(pair):
    return st.tuples(st.just(pair[0]), pair[1])


Money = Annotated[Decimal, PlainSerializer(float, when_used="json")]
words = st.lists(st.text(max_size=2), max_size=3)
# A type, a value that is not quite of it, and what that value comes back as.
conversions = st.one_of(
    words.map(lambda items: (Sequence[str], tuple(items), items)),
    words.map(lambda items: (tuple[str, ...], items, tuple(items))),
    words.map(lambda items: (dict[str, int], Counter(items), dict(Counter(items)))),
    KEYS[Decimal].map(lambda amount: (Money, amount, amount)),
    st.dates().map(lambda day: (date, day.isoformat(), day)),
    st.just((HttpUrl, "https://a.com/", HttpUrl("https://a.com/"))),
    st.just((set[str], [], set())),
)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@seeded
@given(conversions, holders)
def test_a_value_takes_its_declared_type_at_any_depth(conversion, forms):
    hint, value, expected = conversion
    for form in forms:
        hint, value = holding(form, hint, value)
    for back in (through_state(hint, value), through_steps(hint, value)):
        for form in reversed(forms):
            back = back[0] if form == "list" else back["held"] if form == "dict" else back.held
        assert (type(back), back) == (type(expected), expected)


class Wallet(BaseModel):
    credit_cents: int = Field(0, alias="creditCents")


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


class ByName(BaseModel, validate_by_alias=False, validate_by_name=True, serialize_by_alias=True):
    a: int = Field(0, alias="A")


class OwnInit(Wallet):
    def __init__(self, **fields):
        super().__init__(**fields)


class Square(BaseModel, extra="forbid"):
    side: int

    @computed_field
    def area(self) -> int:
        return self.side**2

    @cached_property
    def half(self):
        return self.side / 2


class Open(BaseModel, extra="allow"):
    a: int = 0


class Tree(BaseModel):
    node_name: str = Field(alias="nodeName")
    children: list["Tree"] = []


class Card(BaseModel):
    pay_by: Literal["card"] = Field("card", alias="payBy")


class Cash(BaseModel):
    pay_by: Literal["cash"] = Field("cash", alias="payBy")


class Base64(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    data: bytes


class Stamped(BaseModel):
    id: UUID = Field(default_factory=uuid4)


class Pair(NamedTuple):
    at: datetime
    n: int


class Entry(TypedDict):
    at: datetime


@pydantic.dataclasses.dataclass
class Checked:
    sender: str = Field("", alias="from")


@dataclass
class Tally:
    n: int
    seen: int = field(default=0, init=False)


@dataclass
class Point:
    x: int


def changed(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


CARRIED = [
    (Wallet, Wallet(creditCents=5)),
    (ByName, ByName(a=5)),
    (OwnInit, OwnInit(creditCents=5)),
    (Square, Square(side=3)),
    (Open, Open(b=[1])),
    (Tree, Tree(nodeName="a", children=[Tree(nodeName="b")])),
    (Annotated[Card | Cash, Field(discriminator="pay_by")], Cash()),
    (Card | Cash, Cash()),
    (Base64, Base64(data=b"\xff")),
    (Stamped, Stamped()),
    (RootModel[list[Wallet]], RootModel[list[Wallet]]([Wallet(creditCents=5)])),
    (Checked, Checked(**{"from": "depot"})),
    (dict[int, dict[Colour, bytes]], {1: {Colour.RED: b"\xff"}}),
]
ONLY_IN_STATE = [
    (Swapped, Swapped(a=1, b=2)),
    (AwareDatetime, TWICE),
    (datetime, TWICE.replace(tzinfo=None)),
    (time, time(9, tzinfo=ROME)),
    (dict[datetime, set[datetime]], {NINE: {TWICE}}),
    (Sequence[datetime], [NINE]),
    (Pair, Pair(NINE, 1)),
    (Entry | int, {"at": NINE}),
    (dict, {7: 1, "7": 2, (1, 2): {3}, "$ripresa.tuple": [1]}),
    (list, [1, 1.0, True, (NINE,), {"$ripresa.tuple": [1]}]),
    (Counter[int], Counter([1, 1])),
    (OrderedDict[str, Any], OrderedDict(b=(1,), a=2)),
    (defaultdict[int, list[datetime]], defaultdict(list, {1: [NINE]})),
    (deque[int], deque([1])),
    (Path, Path("a/b")),
]


@pytest.mark.parametrize(("hint", "value"), CARRIED + ONLY_IN_STATE)
def test_state_comes_back(hint, value):
    assert portrait(through_state(hint, value)) == portrait(value)
    # Beside a zone, it is written and read by the other of the two paths.
    both = (value, NINE)
    assert portrait(through_state(tuple[hint, datetime], both)) == portrait(both)


@pytest.mark.parametrize(("hint", "value"), CARRIED)
def test_a_result_comes_back_as_an_argument(hint, value):
    assert portrait(through_steps(hint, value)) == portrait(value)


def test_a_field_that_init_does_not_take_reaches_the_next_step():
    assert through_steps(Tally, changed(Tally(2), seen=7)).seen == 7


def test_the_name_of_a_fixed_offset_is_kept():
    value = datetime(2027, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET"))
    assert repr(through_state(datetime, value)) == repr(value)


def test_programs_read_names_and_may_give_names_or_aliases():
    signature = signature_of(Wallet)
    assert signature.encode_result(Wallet(creditCents=5), Limits()) == '{"credit_cents":5}'
    for key in ("credit_cents", "creditCents"):
        assert signature.parse(json.dumps({"it": {key: 5}}))["it"].credit_cents == 5
    assert signature_of(Swapped).parse('{"it":{"a":1,"b":2}}')["it"] == Swapped(a=1, b=2)
    with pytest.raises(InvalidArguments, match=r"args\.it should be a valid bytes"):
        signature_of(bytes).parse('{"it":1}')


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    note: str = Field("", exclude=True)


class Private(BaseModel):
    _count: int = PrivateAttr(0)
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Gold(Wallet):
    bonus: int = 1


class Twin(BaseModel):
    credit_cents: int = 0


class Holder(BaseModel):
    wallet: Wallet | Twin = Wallet()
    cents: Annotated[int, AfterValidator(lambda n: n * 100)] = 0
    price: Annotated[float, PlainSerializer(lambda x: round(x, 1))] = 0.0
    loose: Any = None


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=2)

    def dst(self, moment):
        return None


@dataclass
class Charge:
    cents: int


@dataclass
class Refund:
    cents: int


@dataclass
class Payment:
    op: Charge | Refund


@dataclass
class Scaled:
    cents: int

    def __post_init__(self):
        self.cents *= 100


class Named(BaseModel):
    name: UUID | str
    loose: Any = None


Item = TypeVar("Item")


@dataclass
class Parcel(Generic[Item]):
    item: Item


LOSSY = [
    (Payment, Payment(Refund(5)), ".op"),
    (Charge | Refund, Refund(5), ""),
    (Wallet | Twin, Twin(), ""),
    (Parcel[Charge | Refund], Parcel(Refund(5)), ".item"),
    (list[Scaled], [Scaled(2)], "[0].cents"),
    (Named, Named(name="A" * 32), ".name"),
    (Login, Login(password="hunter2"), ".password"),
    (Hidden, Hidden(note="hunter2"), ".note"),
    (Holder, Holder(wallet=Gold()), ".wallet"),
    (Holder, Holder(wallet=Twin()), ".wallet"),
    (Holder, Holder(cents=1), ".cents"),
    (Holder, Holder(price=1.25), ".price"),
    (Holder, Holder(loose={"key": SecretStr("hunter2")}), ".loose.key"),
    (dict[int | str, int], {1: 1, "1": 2}, "[1]"),
]
LOSSY_IN_STATE = [
    (Private, changed(Private(), _count=1), "._count"),
    (Point, changed(Point(1), stray=1), ".stray"),
    (list, [Wallet()], "[0]"),
    (dict[str, Any], {"a": Colour.RED}, ".a"),
    (Any, [object()], "[0]"),
    (list[Wallet], [Gold()], "[0]"),
    (list[float], [True], "[0]"),
    (str | Colour, Colour.RED, ""),
    (tuple[Colour, str | Colour], (Colour.RED, Colour.RED), "[1]"),
    (str, Rank.LOW, ""),
    (str | date, date(2027, 1, 1), ""),
    (set[int], [1], ""),
    (deque[int], deque([1], maxlen=3), ""),
    (dict[str, int], defaultdict(int), ""),
    (datetime, datetime(2027, 1, 1, tzinfo=Summer()), ""),
    (list[int], [object()], ""),
]


@pytest.mark.parametrize(("hint", "value", "path"), LOSSY + LOSSY_IN_STATE)
def test_state_that_would_change_is_refused_with_its_path(hint, value, path):
    with pytest.raises(Refused) as caught:
        stored(shape_of(hint), value)
    assert f"state.it{path} " in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("hint", "value", "path"),
    [
        *LOSSY,
        (Swapped, Swapped(a=1, b=2), ".a"),
        (dict, {7: 1}, "[7]"),
        (dict, {"a": Payment(Refund(5))}, ".a.op"),
        (Holder, Holder(loose=[Scaled(2)]), ".loose[0].cents"),
        (dict[str | int, int], {1: 1}, "[1]"),
        (Holder, Holder(loose={7: 1}), ".loose[7]"),
    ],
)
def test_a_result_that_would_change_is_refused_with_its_path(hint, value, path):
    with pytest.raises(BadValue) as caught:
        signature_of(hint).encode_result(value, Limits())
    assert f"result{path} cannot be carried" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_result_may_lose_what_json_forms_always_lose():
    def form(model):
        return json.loads(signature_of(Any).encode_result(model, Limits()))

    loose = (NINE, Colour.RED, Wallet(creditCents=1))
    expected = ["2027-03-27T09:00:00+01:00", "red", {"credit_cents": 1}]
    assert form(Holder(loose=loose, cents=0))["loose"] == expected
    assert form(changed(Private(), _count=1)) == form(Hidden()) == {}


def test_a_subclass_of_the_declared_result_travels_whole():
    text = signature_of(Wallet | Point).encode_result(Gold(bonus=3), Limits())
    assert signature_of(Gold).parse(f'{{"it":{text}}}')["it"] == Gold(bonus=3)


def test_a_union_in_one_field_does_not_make_another_strict():
    id = uuid4()
    assert through_steps(Named, Named(name="a", loose=id)).loose == str(id)


def test_an_argument_that_would_change_is_refused_with_its_path():
    signature = signature_of(list[Charge | Refund])
    assert signature.encode_arguments({"it": [{"cents": 5}]}, Limits()) == '{"it":[{"cents":5}]}'
    with pytest.raises(BadValue, match=r"args\.it\[1\] cannot be carried: this Refund"):
        signature.encode_arguments({"it": [Charge(5), Refund(5)]}, Limits())


@pytest.mark.parametrize(
    ("hint", "default", "back"),
    [(Sequence[str], (), []), (set[str], ["a"], {"a"}), (Point, {"x": 1}, Point(1))],
)
def test_an_untouched_default_takes_the_declared_type(hint, default, back):
    shape = shape_of(hint, it=default)
    assert shape.load(stored(shape, shape.load("{}").it)).it == back


def test_an_enum_where_no_type_is_declared_is_refused_as_that():
    with pytest.raises(BadValue, match="this Colour is where no type is declared"):
        through_state(dict, {"a": Colour.RED})


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    item: T


class Ranked(BaseModel, use_enum_values=True):
    rank: Rank = Rank.LOW


def test_what_loses_nothing_is_not_refused():
    square = Square(side=2)
    assert square.half == 1
    assert through_state(Square, square).side == 2
    assert through_state(Private, Private())._count == 0
    assert through_state(Hidden, Hidden()) == Hidden()


@pytest.mark.parametrize(
    ("hint", "value", "back"),
    [
        (float, 1, 1.0),
        (Colour, "red", Colour.RED),
        (str, Colour.RED, "red"),
        (Decimal, 0, Decimal(0)),
        (Ranked, Ranked(), Ranked(rank=1)),
        (Page[int], Page(item=1), Page[int](item=1)),
    ],
)
def test_an_equal_value_takes_the_declared_type(hint, value, back):
    assert portrait(through_state(hint, value)) == portrait(back)


@pytest.mark.parametrize(
    ("hint", "default"),
    [
        (deque[int], deque([1], maxlen=2)),
        (dict[str, int], defaultdict(int, a=1)),
        (dict[str, int], Counter(a=1)),
    ],
)
def test_a_container_comes_back_like_the_default_of_its_field(hint, default):
    shape = shape_of(hint, it=default)
    assert repr(shape.load(stored(shape, shape.load("{}").it)).it) == repr(default)


def test_a_made_default_is_stored_by_the_first_write():
    shape = shape_of(UUID, it=field(default_factory=uuid4))
    first = shape.load("{}")
    assert shape.load(shape.dump(first, ["it"], Limits())).it == first.it


def test_a_reader_sees_plain_json():
    shape = shape_of(tuple[datetime, dict, Square])
    text = stored(shape, (NINE, {7: (NINE, {1})}, Square(side=2)))
    at = "2027-03-27T09:00:00+01:00"
    assert shape.show(text) == {"it": [at, {"7": [at, [1]]}, {"side": 2, "area": 4}]}


@pytest.mark.parametrize(
    ("hint", "text", "meant"),
    [
        (Wallet, '{"credit_cents":5}', Wallet(creditCents=5)),
        (ByName, '{"A":5}', ByName(a=5)),
        (Square, '{"side":2,"area":4}', Square(side=2)),
        (datetime, '"2027-03-27T09:00:00+01:00"', datetime.fromisoformat("2027-03-27T09+01:00")),
        (bytes, '"abcd"', b"abcd"),
        (dict, '{"7":[1,2],"$ripresa.date":1}', {"7": [1, 2], "$ripresa.date": 1}),
        (str, '"2027-03-27T09:00:00+01:00[Europe/Rome]"', f"{NINE.isoformat()}[Europe/Rome]"),
    ],
)
def test_state_of_the_first_release_keeps_its_meaning(hint, text, meant):
    assert portrait(shape_of(hint).load(f'{{"it":{text}}}').it) == portrait(meant)
