"""Refund each order that came back, and tell its customer."""


def run(ctx):
    refunded, cents = [], 0
    for order_id in ctx.params["orders"]:
        order = ctx.call("orders.get", {"order_id": order_id})
        if not order["returned"]:
            ctx.log(f"{order_id} has not come back; no refund")
            continue
        receipt = ctx.call("bank.refund", {"order_id": order_id, "cents": order["cents"]})
        text = f"Your refund is on its way ({receipt})."
        ctx.call("mail.send", {"order_id": order_id, "to": order["customer"], "text": text})
        refunded.append(order_id)
        cents += order["cents"]
    return {"refunded": refunded, "cents": cents}
