"""A program that names everything by text, and has no stub of an app."""

import asyncio

from ripresa.program import Approval, AsyncContext, Context, Retry, StepError

RETRY: Retry = {"attempts": 2, "on": ["OSError"]}


def run(ctx: Context) -> str:
    try:
        ctx.call("a", {"id": ctx.params["id"]}, retry=RETRY, timeout="3s")
        ctx.call("a", {}, {"timeout": 3})
    except StepError as error:
        ctx.log(error.type)
    ctx.sleep({"until": ctx.now() + 1})
    named = ctx.parallel({"a": lambda: 1, "b": lambda: "x"}, limit=2)
    ctx.map(["a"], lambda name: name.upper() + named["b"])
    with ctx.lock([["Account", 1]]):
        ctx.reply(ctx.wait_request("q"), 1)
    ctx.log(ctx.call(ctx.params["name"], {}, timeout=1)["id"])
    ctx.log(ctx.join(ctx.spawn("child", {}, detach=True))["id"])
    ctx.log(ctx.wait_signal(ctx.params["name"])["id"])
    approval: Approval = ctx.wait_approval(reason="why")
    return approval["by"]


async def run_async(ctx: AsyncContext) -> bool:
    await asyncio.gather(ctx.sleep(1), asyncio.create_task(ctx.call("a")))
    async with ctx.lock([("Account", ctx.uuid())]):
        return (await ctx.check(repo="shop", branch="b"))["passed"]


async def mistakes(ctx: Context, later: AsyncContext) -> None:
    ctx.call("a", timout=1)  # wrong option
    ctx.call("a", {}, {"timout": 1})  # wrong option
    ctx.call("a", retry={"atempts": 1})  # wrong option
    ctx.slep(1)  # wrong operation
    ctx.log(ctx.wait_approval()["aproved"])  # wrong field
    later.sleep(1)  # wrong style
