"""The shop's HTTP API. Its process also drives the runs."""

from contextlib import asynccontextmanager

from app import Order, Payment, Status, checkout
from fastapi import FastAPI, HTTPException

from ripresa import AlreadyFinished, open_project

rt = open_project()


@asynccontextmanager
async def lifespan(api: FastAPI):
    async with rt:
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/orders/{id}")
async def buy(id: str) -> str:
    """Gives the payment id. A second click on "buy" gets the same one, and reserves nothing."""
    run = await rt.start(checkout, id=id)
    try:
        return await run.ask("payment_id", id="buy")
    except AlreadyFinished:
        raise HTTPException(409, "sold out") from None


@api.post("/payments/{payment_id}")
async def settle(payment_id: str, payment: Payment) -> Status:
    """The payment provider calls this, perhaps more than once."""
    run = await rt.get(payment_id, checkout)
    await run.signal(payment, id="webhook")
    return await run.result()


@api.get("/orders/{id}")
async def track(id: str):
    return await rt.entity(Order, id).state()
