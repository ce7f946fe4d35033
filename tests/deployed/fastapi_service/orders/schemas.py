from __future__ import annotations

from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator
from pydantic.alias_generators import to_camel

Money = Annotated[Decimal, Field(ge=0, decimal_places=2)]


class Schema(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, from_attributes=True, extra="forbid"
    )


class Status(StrEnum):
    PLACED = "placed"
    PAID = "paid"
    DECLINED = "declined"


class Line(Schema):
    sku: str
    unit_price: Money
    quantity: int = Field(default=1, gt=0)

    @field_validator("sku")
    @classmethod
    def in_capitals(cls, sku: str) -> str:
        return sku.upper()


class Order(Schema):
    id: str
    lines: list[Line] = Field(min_length=1)
    reference: UUID = Field(default_factory=uuid4)
    placed_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @computed_field
    @property
    def total(self) -> Money:
        return sum((line.unit_price * line.quantity for line in self.lines), Decimal(0))


class OrderState(Schema):
    id: str
    status: Status


class Card(Schema):
    event_id: str
    token: str


class Charge(Schema):
    charge_id: str
    amount: Money


class Receipt(Schema):
    order_id: str
    status: Status
    charge: Charge | None = None
