import logging
from datetime import timedelta
from decimal import Decimal

from ripresa.program import Context

from .durable import app
from .schemas import Claim, Parcel, Payout
from .steps import settle, transfer

logger = logging.getLogger(__name__)

RETURN_WINDOW = timedelta(days=30)
CENT = Decimal("0.01")


@app.workflow
def refund(ctx: Context, claim: Claim) -> Claim:
    parcel = ctx.wait_signal(Parcel, timeout=RETURN_WINDOW)
    logger.info("the parcel for refund %s is %s", claim.id, parcel.condition)
    amount = claim.price * parcel.share
    return ctx.spawn(pay_out, Payout(claim=claim, amount=amount.quantize(CENT)))


@app.workflow
def pay_out(ctx: Context, payout: Payout) -> Claim:
    ctx.call(transfer, payout)
    return ctx.call(settle, payout)
