import logging

import httpx
from django.conf import settings

from ripresa import StepContext

from .durable import app
from .models import Refund
from .schemas import Claim, Payout

logger = logging.getLogger(__name__)
gateway = httpx.Client(base_url=settings.GATEWAY_URL, timeout=120)


@app.capability(retry={"attempts": 5, "backoff": "100ms"})
def transfer(payout: Payout, step: StepContext) -> None:
    logger.info("paying refund %s", payout.claim.id)
    gateway.post(
        "/transfers",
        json={"token": payout.claim.token, "amount": str(payout.amount)},
        headers={"Idempotency-Key": step.idempotency_key},
    ).raise_for_status()


@app.transaction("default")
def settle(payout: Payout) -> Claim:
    refund = Refund.objects.select_for_update().get(id=payout.claim.id)
    refund.status, refund.paid = Refund.Status.PAID, payout.amount
    refund.save()
    return Claim.of(refund)
