def run(ctx):
    return ctx.call("slow", ctx.params)
