async def run(ctx):
    total = sum([(await ctx.call("step", {"i": i}))["i"] for i in range(ctx.params["n"])])
    return total + await ctx.wait_signal("go")
