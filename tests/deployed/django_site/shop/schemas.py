from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from .models import Refund


class RefundForm(BaseModel):
    token: str
    price: Decimal = Field(gt=0)

    def save(self) -> Refund:
        return Refund.objects.create(token=self.token, price=self.price)


class Claim(BaseModel):
    model_config = ConfigDict(from_attributes=True, frozen=True)

    id: int
    token: str
    price: Decimal
    status: str
    paid: Decimal | None
    created: datetime

    @classmethod
    def of(cls, refund: Refund) -> Self:
        return cls.model_validate(refund)

    @classmethod
    def load(cls, id: int) -> Self:
        return cls.of(Refund.objects.get(id=id))


class Parcel(BaseModel):
    condition: Literal["new", "used"]

    @property
    def share(self) -> Decimal:
        return Decimal("1" if self.condition == "new" else "0.8")


class Payout(BaseModel):
    claim: Claim
    amount: Decimal
