"""A shop that sells one thing. Its stock and its orders are entities, so it needs no database."""

from typing import Literal

from pydantic import BaseModel

from ripresa import App
from ripresa.program import Context

app = App()

Status = Literal["pending", "paid", "dispatched", "cancelled"]


class Payment(BaseModel):
    accepted: bool


@app.entity
class Stock:
    left: int = 100

    def reserve(self) -> bool:
        if self.left == 0:
            return False
        self.left -= 1
        return True

    def release(self) -> None:
        self.left += 1

    def recount(self, left: int) -> None:
        self.left = left


@app.entity
class Order:
    status: Status = "pending"
    percent: int = 0

    def mark(self, status: Status) -> Status:
        self.status = status
        return status

    def advance(self, percent: int) -> None:
        self.percent = percent
        if percent == 100:
            self.status = "dispatched"


@app.workflow
def checkout(ctx: Context) -> Status:
    if not ctx.call_entity(Stock.reserve, "widget"):
        ctx.log("sold out")
        return ctx.call_entity(Order.mark, ctx.run_id, "cancelled")
    try:
        ctx.reply(ctx.wait_request("payment_id", timeout="5m"), ctx.run_id)
        paid = ctx.wait_signal(Payment, timeout="15m").accepted
    except TimeoutError:
        paid = False
    if not paid:
        ctx.log("not paid, so the widget goes back on the shelf")
        ctx.call_entity(Stock.release, "widget")
        return ctx.call_entity(Order.mark, ctx.run_id, "cancelled")
    ctx.log("paid")
    status = ctx.call_entity(Order.mark, ctx.run_id, "paid")
    ctx.spawn(dispatch, ctx.run_id, id=f"{ctx.run_id}-dispatch", detach=True)
    return status


@app.workflow
def dispatch(ctx: Context, order: str) -> None:
    for percent in range(10, 101, 10):
        ctx.sleep("200ms")
        ctx.call_entity(Order.advance, order, percent)
