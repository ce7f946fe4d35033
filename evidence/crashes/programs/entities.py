def run(ctx):
    payer, payee, cents = ctx.params
    with ctx.lock([["Account", payer], ["Account", payee]]):
        # Read, then write: without the lock, one of two transfers would be lost.
        for key, change in [(payer, -cents), (payee, cents)]:
            balance = ctx.call_entity("Account", key, "read", {})
            name = f"{ctx.run_id} {key}"
            ctx.call_entity("Account", key, "write", {"name": name, "balance": balance + change})
    ctx.signal_entity("Account", "fees", "charge", {"name": f"{ctx.run_id} fee"})
    return cents
