import asyncio


async def run(ctx):
    steps = [ctx.call("step", {"i": i}) for i in range(ctx.params["n"])]
    return sum(result["i"] for result in await asyncio.gather(*steps))
