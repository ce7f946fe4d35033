import asyncio


async def run(ctx):
    async def branch(n):
        doubled = await ctx.call("work", {"name": f"double {n}", "value": 2 * n})
        return await ctx.call("work.limited", {"name": f"add {n}", "value": doubled + 1})

    mapped = await ctx.map([0, 1, 2], branch, limit=2)
    before = ctx.now()
    _, beside = await asyncio.gather(
        ctx.sleep(0.01), ctx.call("work", {"name": "beside", "value": "b"})
    )
    slept = ctx.now() - before > 0.009
    winner = await ctx.race(
        [lambda: ctx.sleep("1h"), lambda: ctx.call("work", {"name": "quick", "value": "q"})]
    )
    return [mapped, beside, slept, winner]
