def run(ctx):
    return sum(ctx.call("step", {"i": i})["i"] for i in range(ctx.params["n"]))
