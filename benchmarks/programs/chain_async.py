async def run(ctx):
    return sum([(await ctx.call("step", {"i": i}))["i"] for i in range(ctx.params["n"])])
