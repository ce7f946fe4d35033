def run(ctx):
    if ctx.params["apart"]:
        return [[ctx.call("pid.left"), ctx.call("pid.right")] for _ in range(ctx.params["n"])]
    return [[ctx.call("pid.any"), ctx.call("pid.any")] for _ in range(ctx.params["n"])]
