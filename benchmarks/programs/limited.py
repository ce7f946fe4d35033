def run(ctx):
    free, n = ctx.params["free"], ctx.params["n"]
    total = sum(ctx.call("step", {"i": i})["i"] for i in range(free))
    ctx.call("arrive")
    return total + sum(ctx.call("limited", {"i": i})["i"] for i in range(free, n))
