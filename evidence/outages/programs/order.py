CAPABILITIES = ["step", "left", "right"]


def run(ctx):
    def step(number):
        name = ["step", "left", "right", "step"][number]
        return ctx.call(name, {"number": number, "seconds": ctx.params["seconds"]})

    attempts = [step(0), step(1)]
    item = ctx.wait_signal("item")
    ctx.call_entity("Ledger", ctx.params["ledger"], "enter", {"name": f"by {ctx.run_id}"})
    ctx.sleep(0.05)
    return {"item": item, "attempts": [*attempts, step(2), step(3)]}
