import logging

import httpx

from ripresa import StepContext

from .db import OrderRow, Session
from .durable import app
from .schemas import Card, Charge, Money, Order, OrderState, Status
from .settings import settings

logger = logging.getLogger(__name__)
gateway = httpx.AsyncClient(
    base_url=settings.gateway_url,
    headers={"Authorization": f"Bearer {settings.gateway_key.get_secret_value()}"},
    timeout=120,
)


class CardDeclined(Exception):
    pass


@app.capability(retry={"attempts": 3})
def save(order: Order, status: Status) -> OrderState:
    with Session.begin() as session:
        return OrderState.model_validate(session.merge(OrderRow(id=order.id, status=status)))


@app.capability(retry={"attempts": 5, "backoff": "100ms", "never": ["CardDeclined"]})
async def charge(card: Card, amount: Money, step: StepContext) -> Charge:
    logger.info("charging %s", amount)
    response = await gateway.post(
        "/charges",
        json={"token": card.token, "amount": str(amount)},
        headers={"Idempotency-Key": step.idempotency_key},
    )
    if response.status_code == httpx.codes.PAYMENT_REQUIRED:
        raise CardDeclined(card.token)
    return Charge(charge_id=response.raise_for_status().json()["id"], amount=amount)
