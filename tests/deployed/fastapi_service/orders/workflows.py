import logging

from ripresa.program import AsyncContext

from . import steps
from .durable import app
from .schemas import Card, Order, Receipt, Status
from .settings import PAYMENT_WINDOW

logger = logging.getLogger(__name__)


@app.workflow
async def checkout(ctx: AsyncContext, order: Order) -> Receipt:
    await ctx.call(steps.save, order, Status.PLACED)
    card = await ctx.wait_signal(Card, timeout=PAYMENT_WINDOW)
    try:
        charge = await ctx.call(steps.charge, card, order.total)
    except steps.CardDeclined:
        logger.warning("the card for %s was declined", order.id)
        await ctx.call(steps.save, order, Status.DECLINED)
        return Receipt(order_id=order.id, status=Status.DECLINED)
    state = await ctx.call(steps.save, order, Status.PAID)
    return Receipt(order_id=order.id, status=state.status, charge=charge)
