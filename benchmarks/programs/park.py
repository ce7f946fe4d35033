def run(ctx):
    total = sum(ctx.call("step", {"i": i})["i"] for i in range(ctx.params["n"]))
    return total + ctx.wait_signal("go")
