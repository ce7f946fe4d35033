"""An app whose names, keys and descriptions would break declarations that did not quote them."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from ripresa import App

app = App()

Odd = TypedDict("Odd", {"content-type": str, 'a "b"\n': int, "é": bool, "new": int, "1st": int})


class Order(BaseModel):
    """It ends a comment: */ export const broken: = 1; /*\u2028 // @ts-nocheck"""

    id: str = Field(description="*/ broken")
    cents: int
    states: list[Literal["new", "paid"]] = []
    parent: "Order | None" = None


@app.capability("orders.get")
def get(id: str) -> Order:
    """*/ broken
    @ts-expect-error"""
    return Order(id=id, cents=1)


@app.capability("orders.put")
def put(order: Order, note: str = "") -> None: ...


@app.capability("1/odd-name:é")
def odd(value: Odd) -> Odd:
    return value


@app.capability
def anything() -> Any: ...


@app.entity
class Account:
    cents: int = 0

    def add(self, cents: int) -> int:
        return self.cents + cents
