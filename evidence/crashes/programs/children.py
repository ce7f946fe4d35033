def run(ctx):
    if "name" in ctx.params:
        if ctx.params["name"] == "detached":
            ctx.wait_signal("go")
        return ctx.call("work", {"name": ctx.params["name"], "value": ctx.params["name"]})
    detached = ctx.spawn("children", {"name": "detached"}, detach=True)
    attached = ctx.spawn("children", {"name": "attached"})
    ctx.signal(detached, "go", None)
    return [attached, ctx.join(detached), ctx.call("count", {"to": 3})]
