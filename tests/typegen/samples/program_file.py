"""A program that is checked against the stub of `shop.py`."""

from typing import TYPE_CHECKING, assert_type

from ripresa import program

if TYPE_CHECKING:
    from app_types import AsyncContext, Context


def helper(ctx: program.Context) -> None:
    ctx.sleep(1)


def run(ctx: "Context") -> int:
    helper(ctx)
    receipt = ctx.call("charge", {"order": {"id": "o-7", "cents": 5}}, timeout=30)
    assert_type(receipt["number"], str)
    if order := receipt["order"]:
        assert_type(order["tags"], list[str])
    assert_type(ctx.call("payments.refund", {"receipt": receipt}, {"timeout": 3}), bool)
    assert_type(ctx.call("export"), str)
    ctx.call("ingest", {"url": ctx.params["url"]})
    tree = ctx.call("1/odd-name:é", {"tree": {"children": [{"children": [], "kind": "it's"}]}})
    ctx.call("1/odd-name:é", {"tree": tree["children"][0]})
    assert_type(ctx.call_entity("Account", "alice", "add", {"cents": 5}), int)
    ctx.signal_entity("stock", 1, "take", {"count": 1})

    ctx.call("chrage", {"order": {"id": "o-7", "cents": 5}})  # wrong capability
    ctx.call("charge", {"order": {"id": "o-7", "cents": "5"}})  # wrong argument
    ctx.call("charge", {"order": {"id": "o-7", "cents": 5, "tags": "new"}})  # wrong argument
    ctx.call("quote", {"cents": 5, "cent": 5})  # wrong argument
    ctx.call("quote")  # wrong argument
    ctx.call("ingest", {"url": 1})  # wrong argument
    ctx.call_entity("Account", "alice", "take", {"count": 1})  # wrong operation
    ctx.signal_entity("Account", "alice", "add", {"cents": None})  # wrong argument
    ctx.log(receipt["numbr"])  # wrong field
    return receipt["number"]  # wrong result


async def run_async(ctx: "AsyncContext") -> str:
    await ctx.call("notify", {"text": 1})  # wrong argument
    return await ctx.call("quote", {"cents": 5})  # wrong result
