"""One call under two versions of a signature: it runs, it waits, or it is the program's mistake."""

import json
import os
import subprocess
import sys
from types import ModuleType

import msgspec
import pytest

from ripresa.agents.mcp_tools import ToolSignature
from ripresa.protocol.interfaces import Offer
from ripresa.worker.deploys import comparison
from ripresa.worker.deploys.comparison import Comparison
from ripresa.worker.deploys.offers import Offers

NAME = "capabilities/f"
HEADER = """\
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import *
from pydantic import *
from pydantic.alias_generators import to_camel
from ripresa import App
app = App()
"""


def f(parameters, types=""):
    return f"{types}\n@app.capability\ndef f({parameters}): pass\n"


def model(*lines, config="", top="", more=""):
    body = "".join(f"    {each}\n" for each in lines)
    return f(f"x: M{more}", f"{top}\nclass M(BaseModel, {config}):\n{body}")


def checked(condition, top="", name="c", more=""):
    check = f"def check(cls, c): assert {condition}; return c"
    return model(f"{name}: str", f"@field_validator({name!r})", check, top=top, more=more)


def members(*names):
    return "class E(Enum): " + "; ".join(f"{each} = {each!r}" for each in names)


def tagged(count, listed=None, more="", leaf="int"):
    """A recursive union, as the nodes of a syntax tree are."""
    classes = "".join(
        f"class N{i}(BaseModel):\n op: Literal[{i}]\n n: {leaf}\n of: list['X'] = []\n"
        for i in range(count)
    )
    union = " | ".join(f"N{i}" for i in range(listed or count))
    return f(f"x: X{more}", f"{classes}X = Annotated[{union}, Field(discriminator='op')]")


def tree(depth, n=1):
    return {"op": 0, "n": 1, "of": [tree(depth - 1, n)]} if depth else {"op": 1, "n": n}


def record(**properties):
    return {"type": "object", "properties": properties}


INT, TEXT = {"type": "integer"}, {"type": "string"}
EITHER = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
BY_INDEX = {"type": "object", "anyOf": [record(a=INT), record(b={"$ref": "#/anyOf/0"})]}
CAMEL, MORE = "alias_generator=to_camel", ", y: int = 0"
CLOSURE = "def within(most):\n def check(n):\n  assert n <= most\n  return n\n return check"
BEFORE = "@model_validator(mode='before')", "def old(cls, d): return {'b': d.get('a', 0), **d}"
SIBLING = "@field_validator('b')", "def check(cls, b, info): assert b < info.data['a']; return b"
WHOLE = "@model_validator(mode='after')", "def check(self): assert self.b < self.a; return self"


def changed(make, before, after, args):
    return make(before), make(after), args


# Each case is the first signature, the second, and the arguments.
WAITS = {
    "time zone": (f("x: datetime"), f("x: AwareDatetime"), {"x": "2027-01-01T00:00:00"}),
    "future": (f("x: date"), f("x: FutureDate"), {"x": "2001-01-01"}),
    "scheme": (f("x: AnyUrl"), f("x: HttpUrl"), {"x": "ftp://a/b"}),
    "places": (f("x: Decimal"), f("x: condecimal(decimal_places=2)"), {"x": "1.234"}),
    "keys": (f("x: dict[str, int]"), f("x: dict[int, int]"), {"x": {"a": 1}}),
    "enum keys": changed(lambda e: f("x: dict[E, int]", members(*e)), "ab", "a", {"x": {"b": 1}}),
    "converter": (f("x: Annotated[int, BeforeValidator(int)]"), f("x: int"), {"x": "1"}),
    "callable": changed(lambda t: f(f"x: {t}, y: Callable = len"), "int", "str", {"x": 1}),
    "huge bound": (f("x: conint(le=10**30)"), f("x: conint(le=10**20)"), {"x": 10**25}),
    "keywords": (f("**more"), f("b: str = '', **more"), {"b": 2}),
    "forbid": (model("a: int"), model("a: int", config="extra='forbid'"), {"x": {"a": 1, "b": 2}}),
    "config": (model("a: str"), model("a: str", config="str_max_length=1"), {"x": {"a": "ab"}}),
    "alias choices": (
        model("a: int = Field(validation_alias=AliasChoices('a', 'b'))"),
        model("a: int"),
        {"x": {"b": 5}},
    ),
    "name behind an alias": changed(
        lambda name: model(f"{name}: int = Field(0, alias='A')"), "a", "b", {"x": {"a": 5}}
    ),
    "key that a validator read": (
        model("b: int = 0", *BEFORE),
        model("b: int = 0"),
        {"x": {"a": 1}},
    ),
    "field in a named tuple": changed(
        lambda b: f("x: T", f"class M(BaseModel): a: int = 0{b}\nclass T(NamedTuple): m: M"),
        *("; b: int = 0", "", {"x": [{"b": 1}]}),
    ),
    "closure": changed(
        lambda most: f(f"x: Annotated[int, AfterValidator(within({most}))]", CLOSURE),
        *(9, 3, {"x": 5}),
    ),
    "hook": changed(
        lambda n: f(
            "x: D", f"@dataclass\nclass D:\n a: int\n def __post_init__(s): assert s.a<{n}"
        ),
        *(9, 3, {"x": {"a": 5}}),
    ),
    "deep in a tree": (tagged(8, leaf="float"), tagged(8), {"x": tree(25, 1.5)}),
    "tool: list of types": changed(
        lambda b: record(a=record(b=b) | {"type": ["object", "null"]}), INT, TEXT, {"a": {"b": 1}}
    ),
    "tool: allOf": changed(
        lambda e: record(a={"allOf": [{"$ref": "#/$defs/E"}]}) | {"$defs": {"E": {"enum": e}}},
        *([1, 2], [1], {"a": 2}),
    ),
    "tool: beside anyOf": changed(lambda a: record(a=a, b=INT) | EITHER, INT, TEXT, {"a": 1}),
    "tool: reference into a list": (BY_INDEX, BY_INDEX | {"minProperties": 2}, {"a": 1}),
    "tool: ignored": (record(a=record(b=INT, c=INT)), record(a=record(b=INT)), {"a": {"c": 1}}),
}
for name in ("metadata", "default", "type"):
    WAITS[f"field named {name}"] = (
        checked("c", name=name),
        checked("not c", name=name),
        {"x": {name: "a"}},
    )
for name, condition, top in [
    ("global", "c in OK", "OK = set({!r})"),
    ("helper", "is_ok(c)", "def is_ok(c): return c in {!r}"),
    ("setting", "c in settings.ok", "settings = SimpleNamespace(ok={!r})"),
]:
    WAITS[name] = (*(checked(condition, top.format(ok)) for ok in ("ab", "a")), {"x": {"c": "b"}})

# Preflight lists none of these, since it would then list every new optional field or default.
WAITS_UNLISTED = {
    "once ignored": (model("a: int"), model("a: int", "b: str = ''"), {"x": {"a": 1, "b": 2}}),
    "sibling": changed(lambda a: model(f"a: int = {a}", "b: int", *SIBLING), 9, 3, {"x": {"b": 5}}),
    "default": changed(lambda a: model(f"a: int = {a}", "b: int", *WHOLE), 9, 3, {"x": {"b": 5}}),
}

WIDENED = {
    "tree": (tagged(8), tagged(8, more=MORE), {"x": tree(25)}),
    "bound": (f("x: conint(le=10)"), f("x: conint(lt=100)"), {"x": 1}),
    "tuple": (f("x: tuple[int, int]"), f("x: list[float]"), {"x": [1, 2]}),
    "keys": (f("x: dict[int, int]"), f("x: dict[str, int]"), {"x": {"1": 1}}),
    "enum": (f("x: E", members("a")), f("x: str | None"), {"x": "a"}),
    "aliases": (model("a_b: int"), model("a_b: int", config=CAMEL), {"x": {"a_b": 1}}),
    "bound behind an alias": changed(
        lambda n: model(f"a_b: int = Field(le={n})", config=CAMEL), 100, 150, {"x": {"a_b": 1}}
    ),
    "beside a validator": changed(
        lambda c: model("a: int", "b: int", c, *WHOLE), "", "c: int = 0", {"x": {"a": 2, "b": 1}}
    ),
    "tool": (record(a=INT), record(a={"type": ["number", "null"]}, b=INT), {"a": 1}),
}
FITS = {
    "other member": (tagged(3), tagged(3, 2), {"x": tree(2)}),
    "renamed by a validator": (model("a: int"), model("b: int", *BEFORE), {"x": {"a": 1}}),
    "tool": (BY_INDEX, BY_INDEX | {"minProperties": 1}, {"a": 1}),
}

MISTAKES = {
    "other member": (tagged(3), tagged(3, 2), {"x": {"op": 0}}),
    "deep in a tree": (tagged(8), tagged(8, 7), {"x": tree(25, "one")}),
    "format": (f("x: date"), f("x: date | None" + MORE), {"x": "soon"}),
    "format in a model": (model("a: UUID4"), model("a: UUID4", "b: int = 0"), {"x": {"a": "1"}}),
    "key": (f("x: dict[int, int]"), f("x: dict[int, int]" + MORE), {"x": {"a": 1}}),
    "both bounds": (f("x: conint(le=10)"), f("x: conint(le=100)"), {"x": 101}),
    "beside a changed validator": (checked("c"), checked("not c"), {"x": {"c": 1}}),
    "same global": changed(
        lambda more: checked("c in OK", "OK = {'a', 'b'}", more=more), "", MORE, {"x": {"c": "z"}}
    ),
    "tool: type": (record(a=INT, b=INT), record(a=INT), {"a": "one"}),
    "tool: key": (record(a=INT), record(a=INT, b=INT), {"c": 1}),
}


@pytest.fixture
def compare(monkeypatch):
    def offers_of(version):
        module = ModuleType("shop")
        monkeypatch.setitem(sys.modules, "shop", module)
        exec(HEADER + (f("") if isinstance(version, dict) else version), vars(module))
        if isinstance(version, dict):
            module.app.handlers["f"].signature = ToolSignature("f", version)
        offers = Offers(module.app.handlers)
        offers.find(NAME)  # while its names can be looked up in the module
        return offers

    def compare(before, after, args):
        old, new, text = offers_of(before), offers_of(after), json.dumps(args)
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(old.find(NAME)), type=Offer)
        assert stored == old.find(NAME) == offers_of(before).find(NAME)
        both = Comparison(new, [{NAME: stored}], str)
        verdict = "mistake" if both.mistake(NAME, text) else "runs"
        verdict = "waits" if both.misfit(NAME, text) else verdict
        return old.refusal(NAME, text) is None, verdict, list(both.risks())

    return compare


@pytest.mark.parametrize("name", WAITS | WAITS_UNLISTED)
def test_what_fitted_waits(compare, caplog, name):
    fitted, verdict, risks = compare(*(WAITS | WAITS_UNLISTED)[name])
    assert (fitted, verdict, bool(risks), caplog.text) == (True, "waits", name in WAITS, "")


@pytest.mark.parametrize("name", WIDENED)
def test_a_signature_that_takes_more_is_no_risk(compare, caplog, name):
    assert (*compare(*WIDENED[name]), caplog.text) == (True, "runs", [], "")


@pytest.mark.parametrize("name", FITS)
def test_what_fits_runs_though_other_arguments_might_not(compare, caplog, name):
    fitted, verdict, risks = compare(*FITS[name])
    assert (fitted, verdict, len(risks), caplog.text) == (True, "runs", 1, "")


@pytest.mark.parametrize("name", MISTAKES)
def test_what_never_fitted_is_a_mistake(compare, name):
    assert compare(*MISTAKES[name])[:2] == (False, "mistake")


@pytest.mark.parametrize(("x", "verdict"), [(1, "runs"), (1.5, "waits")])
def test_a_comparison_that_fails_raises_nothing(compare, monkeypatch, x, verdict):
    monkeypatch.setattr(comparison, "Arguments", None)
    monkeypatch.setattr(comparison, "risk", None)
    _, found, (risk,) = compare(f("x: float"), f("x: int"), {"x": x})
    assert found == verdict and "cannot be compared" in risk


def printed(app, expression, seed):
    script = f"""{app}
import sys
from ripresa.worker.deploys.offers import Offers
offer = Offers(app.handlers).find({NAME!r})
print({expression})"""
    environment = os.environ | {"PYTHONHASHSEED": str(seed)}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_an_offer_is_the_same_in_every_process():
    top = f"OK = set('abcdef'); lock = object()\n{members('a', 'b')}\nclass T(NamedTuple): e: E"
    more = ", u: HttpUrl, b: bytes, t: T, j: Json[list[T]], s: SecretStr, q: Sequence[E]"
    app = HEADER + checked("lock and E and c in OK and c in {'x', 'y', 'z'}", top, more=more)
    assert printed(app, "offer", 1) == printed("\n\n" + app, "offer", 2)


def test_a_plain_signature_needs_no_large_import():
    app = "from ripresa import App\napp = App()" + f("x: list[int], y: dict[str, str] | None")
    loaded = "len(offer.nodes) > 1, sys.modules.keys() & {'pydantic', 'jsonschema'}"
    assert printed(app, loaded, 1) == "True set()\n"
