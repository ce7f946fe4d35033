"""The pydantic models that every system passes between three steps, and what those steps do."""

from datetime import UTC, datetime

from pydantic import BaseModel


class Item(BaseModel):
    sku: str
    cents: int


class Order(BaseModel):
    id: str
    items: list[Item]
    is_reserved: bool = False


class Payment(BaseModel):
    cents: int
    at: datetime


class Receipt(BaseModel):
    order_id: str
    payment: Payment


def order_of(items: int) -> Order:
    return Order(id="o-7", items=[Item(sku=f"sku-{i}", cents=i) for i in range(items)])


def reserved(order: Order) -> Order:
    return order.model_copy(update={"is_reserved": True})


def payment_for(order: Order) -> Payment:
    cents = sum(item.cents for item in order.items if order.is_reserved)
    return Payment(cents=cents, at=datetime.now(UTC))
