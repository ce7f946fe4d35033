from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request

from ripresa import Runtime

from .db import OrderRow, Session
from .schemas import Card, Order, OrderState, Receipt
from .workflows import checkout

router = APIRouter(prefix="/orders")


def runtime(request: Request) -> Runtime:
    return request.state.rt


Durable = Annotated[Runtime, Depends(runtime)]


@router.post("", status_code=202)
async def place(order: Order, rt: Durable) -> str:
    run = await rt.start(checkout, order, id=order.id)
    return run.id


@router.get("/{id}", response_model=OrderState)
def state(id: str):
    with Session() as session:
        if row := session.get(OrderRow, id):
            return row
    raise HTTPException(404)


@router.post("/{id}/card", status_code=204)
async def pay(id: str, card: Card, rt: Durable) -> None:
    run = await rt.get(id)
    await run.signal(card, id=card.event_id)


@router.get("/{id}/receipt")
async def receipt(id: str, rt: Durable) -> Receipt:
    run = await rt.get(id, checkout)
    return await run.result()
