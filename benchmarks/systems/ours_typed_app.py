from benchmarks.systems.orders import Order, Payment, Receipt, payment_for, reserved
from ripresa import App
from ripresa.program import Context

app = App()


@app.capability
async def reserve(order: Order) -> Order:
    return reserved(order)


@app.capability
async def charge(order: Order) -> Payment:
    return payment_for(order)


@app.capability
async def confirm(order: Order, payment: Payment) -> Receipt:
    return Receipt(order_id=order.id, payment=payment)


@app.workflow
def checkout(ctx: Context, order: Order) -> Receipt:
    order = ctx.call(reserve, order)
    return ctx.call(confirm, order, ctx.call(charge, order))
