"""The analysis follows declarations and signal classes as it does names."""

from textwrap import dedent, indent

import pytest
from support.compiling import shape

from ripresa.compiler import compile_source, views_of
from ripresa.protocol.artifact import Source

DECLARATIONS = """
from pydantic import BaseModel

class Payment(BaseModel):
    cents: int

@__declared__("capability", "pay.charge")
def charge(cents: int, note: str = ..., *, timeout: str = ...) -> Payment: ...

@__declared__("capability", "pay.refund")
async def refund(amounts: dict[int, int], **more): ...

@__declared__("machine", "ingest")
class Ingest:
    url: str
    pages: int = ...

@__declared__("entity", "Accounts")
class Account:
    def add(self, cents: int) -> int: ...

@__declared__("workflow", "shipping")
def ship(payment: Payment) -> str: ...
"""


def source(body):
    entry = "import shop\nfrom shop import *\n@__declared__('workflow', 'main')\ndef main(ctx):\n"
    files = {"main.py": entry + indent(dedent(body), "    "), "shop.py": DECLARATIONS}
    return Source("python", "main.py", files, function="main")


def test_a_typed_program_has_the_manifest_and_views_of_its_string_form():
    typed = source("""
        ctx.map([1], lambda cents: ctx.call(charge, cents, retry={"attempts": 2}))
        with ctx.lock([(Account, "a")]):
            ctx.call_entity(shop.Account.add, "a", 5)
        ctx.signal_entity(Account.add, "a", cents=5)
        ctx.signal(ctx.spawn(ship, ctx.wait_signal(Payment), detach=True), Payment(cents=1))
        ctx.call(Ingest, ctx.wait_signal("url", str, timeout=5))
        ctx.spawn(main)
    """)
    strings = source("""
        ctx.map([1], lambda cents: ctx.call("pay.charge", {"cents": cents}))
        with ctx.lock([("Accounts", "a")]):
            ctx.call_entity("Accounts", "a", "add", {"cents": 5})
        ctx.signal_entity("Accounts", "a", "add", {"cents": 5})
        ctx.signal(ctx.spawn("shipping", ctx.wait_signal("Payment"), detach=True), "Payment", {})
        ctx.call("ingest", {"url": ctx.wait_signal("url", timeout=5)})
        ctx.spawn("main")
    """)
    one, other = compile_source(typed), compile_source(strings)
    assert one.errors("durable") == other.errors("durable") and not one.errors("durable")
    assert one.manifest == other.manifest
    assert [site.id for site in one.sites] == [site.id for site in other.sites]
    assert shape(views_of(typed).topology) == shape(views_of(strings).topology)
    assert views_of(typed).coverage.caveats == ()


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("step = shop.charge\nctx.call(step, 1)", ["pay.charge"]),
        ("def go(fn, *args): ctx.call(fn, *args)\ngo(charge, 1)", ["pay.charge"]),
        ("key = 'b'\nctx.call({'a': charge, 'b': refund}[key], {})", ["pay.refund"]),
        ("ctx.call({'a': charge, 'b': Ingest}[ctx.params], 1)", ["ingest", "pay.charge"]),
        ("ctx.call({charge: refund}[charge], {})", ["pay.refund"]),
        ("ctx.call(charge if ctx.params else 'other', {})", ["other", "pay.charge"]),
        ("undo = []\nundo.append((refund, {}))\nfor f, x in undo: ctx.call(f, x)", ["pay.refund"]),
        ("f = charge\nif ctx.params: f = refund\nctx.call(f, 1)", ["pay.charge", "pay.refund"]),
        ("ctx.call(refund, {1: 2}, anything=3, timeout=5)", ["pay.refund"]),
        ("ctx.call(charge, timeout='its own', **ctx.params)", ["pay.charge"]),
    ],
)
def test_a_declaration_is_followed(body, names):
    artifact = compile_source(source(body))
    assert not artifact.errors("durable")
    assert list(artifact.manifest.capabilities) == names


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ctx.call(charge)", "pay.charge needs `cents`"),
        ("ctx.call(charge, 1, 'a', 'b')", "pay.charge takes 2 by position, but is given 3"),
        ("ctx.call(charge, 1, cents=2)", "pay.charge is given `cents` twice"),
        ("ctx.call(charge, 1, nite='a')", "pay.charge has no parameter 'nite'"),
        ("ctx.call(charge if ctx.params else refund)", "pay.charge needs `cents`"),
        ("ctx.call(charge, 1, retry={'tries': 2})", "`retry` has no option 'tries'"),
        ("ctx.call(Ingest, pages=1)", "ingest needs `url`"),
        ("ctx.call(ship, 1)", "ctx.call cannot take the workflow shipping"),
        ("ctx.spawn(charge, 1)", "ctx.spawn cannot take the capability pay.charge"),
        ("ctx.spawn(ship, 1, detached=True)", "ctx.spawn has no option 'detached'"),
        ("ctx.call_entity(Account.add, 500)", "Accounts.add needs `cents`"),
        ("ctx.call_entity(Account.add)", "ctx.call_entity needs the entity's key"),
        ("ctx.lock([(charge, 1)], lambda: 1)", "ctx.lock cannot take the capability pay.charge"),
        ("ctx.call(f'{charge}', {})", "this capability's name is computed, so the manifest cannot"),
        ("ctx.call(lambda: 1)", "this capability's name is computed, so the manifest cannot"),
    ],
)
def test_a_call_that_cannot_fit_is_reported(body, message):
    (error,) = compile_source(source(body)).errors("durable")
    assert error.message.startswith(message)
    assert (error.file, error.line) == ("main.py", 5)


@pytest.mark.parametrize(
    ("text", "packages"),
    [
        ("def main(ctx: Context) -> dict[str, int | None]: ctx.wait_signal('a', {})", ()),
        ("def main(ctx) -> Line: ...", ("pydantic",)),
        ("def main(ctx): ctx.wait_signal(Line)", ("pydantic",)),
        ("def main(ctx): ctx.wait_signal('a', list[Line])", ("pydantic",)),
    ],
)
def test_only_a_type_beyond_those_of_json_needs_pydantic(text, packages):
    text = f"class Line: ...\n@__declared__('workflow', 'main')\n{text}\n"
    program = Source("python", "main.py", {"main.py": text}, function="main")
    assert compile_source(program).packages == packages
