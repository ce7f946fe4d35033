def run(ctx):
    seen = ctx.params
    if len(seen) == 3:
        return [seen, ctx.wait_approval(reason="all three are in")["by"]]
    item = ctx.wait_signal("item")
    ctx.call("work", {"name": f"got {item}", "generation": len(seen)})
    return ctx.continue_as_new([*seen, item])
