"""Move money between two accounts, while nothing else can touch either."""

from ripresa.program import Context


def run(ctx: Context):
    payer, payee, cents = ctx.params["from"], ctx.params["to"], ctx.params["cents"]
    with ctx.lock([("Account", payer), ("Account", payee)]):
        # Under the lock, this stays true until the money has arrived.
        for key in (payer, payee):
            if ctx.call_entity("Account", key, "is_frozen"):
                raise ValueError(f"the account {key} is frozen")
        return {
            payer: ctx.call_entity("Account", payer, "withdraw", {"cents": cents}),
            payee: ctx.call_entity("Account", payee, "deposit", {"cents": cents}),
        }
