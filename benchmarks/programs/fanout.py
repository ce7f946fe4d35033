def run(ctx):
    return sum(ctx.map(range(ctx.params["n"]), lambda i: ctx.call("step", {"i": i})["i"]))
