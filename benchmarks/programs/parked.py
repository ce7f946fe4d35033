def run(ctx):
    return ctx.wait_signal("go", timeout="365d")
