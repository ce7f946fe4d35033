"""An app for the type checkers. They must report each line that is marked wrong, and no other."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from pydantic import BaseModel
from sqlalchemy import Connection, create_engine

from ripresa import App, BlockingClient, BlockingRun, Client, Done, EntityContext, Run, StepContext
from ripresa.program import AsyncContext, Child, Context
from ripresa.testing import Kit

app = App()


class Order(BaseModel):
    id: str
    cents: int
    tags: list[str] = []


class Receipt(BaseModel):
    number: str
    order: Order | None = None


class Payment(BaseModel):
    cents: int


class Tree(BaseModel):
    """It holds \"\"\"quotes\"\"\", a \\ and itself."""

    children: list["Tree"]
    kind: Literal["it's", 'a "b"\n', 1] = 1


@app.capability(retry={"attempts": 2})
def charge(order: Order, note: str = "") -> Receipt:
    return Receipt(number=order.id + note)


@app.capability
async def quote(cents: int) -> float:
    return cents / 100


@app.capability("payments.refund")
def refund(receipt: Receipt, step: StepContext) -> bool:
    return bool(receipt.number and step.idempotency_key)


@app.capability
async def notify(step: StepContext, text: str) -> int:
    return len(text)


@app.capability
def export(pages: int = 1, *, step: StepContext) -> str:
    return str(pages)


@app.capability
def poll(timeout: list[int]) -> int:
    return len(timeout)


@app.transaction(create_engine("sqlite://"))
def debit(db: Connection, cents: int) -> int:
    return cents


@app.capability("1/odd-name:é")
def prune(tree: Tree) -> Tree:
    '''Text with """, a \\N, and

    import os  # type: ignore
    '''
    return tree


@app.entity
class Account:
    cents: int = 0

    def add(self, cents: int) -> int:
        self.cents += cents
        return self.cents

    async def pay(self, payment: Payment, entity: EntityContext) -> Receipt:
        return Receipt(number=entity.key)


@app.entity("stock")
class Stock:
    def take(self, entity: EntityContext, count: int) -> bool:
        return count > 0


@app.machine("ingest", phases=["fetch"])
@dataclass
class Ingest:
    url: str

    def fetch(self) -> Done:
        return Done(self.url)


@app.machine("sweep", phases=["go"])
class Sweep:
    days: int

    def go(self) -> Done:
        return Done(self.days)


@app.workflow
def checkout(ctx: Context, order: Order) -> Receipt:
    return ctx.call(charge, order)


@app.workflow
async def ship(ctx: AsyncContext, order: Order) -> str:
    return (await ctx.call(charge, order)).number


@app.workflow
def nightly(ctx: Context) -> int:
    return ctx.call(notify, "done")


def blocking(ctx: Context, order: Order, receipt: Receipt) -> Order:
    assert_type(ctx.call(charge, order=order, note="gift"), Receipt)
    assert_type(ctx.call(charge, order, timeout=30, retry={"attempts": 3}), Receipt)
    assert_type(ctx.call(charge, order, "gift", key="k"), Receipt)
    assert_type(ctx.call(debit, 5), int)
    assert_type(ctx.call(quote, 5), float)
    assert_type(ctx.call(quote, 5, timeout="1m"), float)
    assert_type(ctx.call(refund, receipt), bool)
    assert_type(ctx.call(refund, receipt, timeout=3), bool)
    assert_type(ctx.call(notify, text="hello"), int)
    assert_type(ctx.call(notify, "hello", timeout=3), int)
    ctx.call(export, 2, timeout=3).upper()
    assert_type(ctx.call(poll, timeout=[1]), int)
    assert_type(ctx.call("charge", {"order": order}, timeout=3), Any)
    assert_type(ctx.call(Ingest, url="a"), Any)
    assert_type(ctx.call(Ingest, "a", timeout=3), Any)
    assert_type(ctx.call(Sweep, days=1, timeout=3), Any)
    assert_type(ctx.call_entity(Account.add, "alice", 500), int)
    assert_type(ctx.call_entity(Account.pay, 7, Payment(cents=1)), Receipt)
    assert_type(ctx.call_entity(Stock.take, "pens", count=1), bool)
    with ctx.lock([(Account, "alice"), ("stock", 1)]):
        ctx.signal_entity(Account.add, "alice", cents=500)
    assert_type(ctx.spawn(checkout, order), Receipt)
    assert_type(ctx.spawn(nightly, id="n"), int)
    child = ctx.spawn(ship, order, detach=True)
    assert_type(child, Child[str])
    assert_type(ctx.join(child, timeout=5), str)
    ctx.signal(child, Payment(cents=1))
    ctx.wait_signal("either", Payment | Order)
    assert_type(ctx.wait_signal(Payment, timeout="1d"), Payment)
    assert_type(ctx.wait_signal("paid", Payment), Payment)

    ctx.call(order, 5)  # wrong capability
    ctx.call(quote, order)  # wrong argument
    ctx.call(charge)  # wrong argument
    ctx.call(charge, receipt, timeout=30)  # wrong argument
    ctx.call(charge, order, timout=30)  # wrong option
    ctx.call(refund, order)  # wrong argument
    ctx.call(notify, txt="hello")  # wrong argument
    ctx.call(export, "2")  # wrong argument
    ctx.call(Ingest, url=1)  # wrong argument, which only mypy sees
    ctx.call_entity(Account.add, "alice", "500")  # wrong argument
    ctx.signal_entity(Account.pay, "alice", 500)  # wrong argument
    ctx.spawn(checkout, receipt)  # wrong argument
    ctx.log(ctx.call(charge, order).numbr)  # wrong field
    ctx.log(ctx.wait_signal(Payment).cent)  # wrong field
    return ctx.call(charge, order)  # wrong result


async def awaiting(ctx: AsyncContext, order: Order, receipt: Receipt) -> int:
    assert_type(await ctx.call(quote, 5, timeout=3), float)
    assert_type(await ctx.call(refund, receipt), bool)
    assert_type(await ctx.call_entity(Account.add, "alice", 500), int)
    assert_type(await ctx.wait_signal(Payment), Payment)
    await ctx.call(charge, receipt)  # wrong argument
    return await ctx.join(await ctx.spawn(ship, order, detach=True))  # wrong result


async def host(rt: Client, order: Order, payment: Payment) -> Order:
    assert_type(charge(order), Receipt)
    assert_type(Account().add(1), int)
    assert_type(Ingest("a").url, str)
    assert_type(await rt.run(checkout, order, id="o-7"), Receipt)
    assert_type(await rt.run(ship, order), str)
    assert_type(await rt.run(nightly), int)
    assert_type(await rt.run("checkout", {"id": "o-7"}), Any)
    assert_type(await rt.run(Sweep, {"days": 1}), Any)
    assert_type(await rt.get("o-7", ship), Run[str])
    untyped: Run = await rt.get("o-7")
    assert_type(await untyped.result(), Any)
    run = await rt.start(checkout, order, eager=True)
    await run.signal(payment)
    await run.signal("paid", payment, id="once")
    alice = rt.entity(Account, "alice")
    assert_type(await alice.call(Account.add, cents=500), int)
    assert_type(await alice.call(Account.pay, payment, id="once"), Receipt)
    assert_type(await rt.entity("Account", 1).call("add", {"cents": 5}, id="once"), Any)
    await alice.signal(Account.add, 500, id="once")
    await rt.schedule("daily", checkout, "@daily", params=order, timezone="UTC")
    await rt.schedule("daily", nightly, "@daily")

    await rt.run(checkout, payment)  # wrong argument
    await rt.start(checkout)  # wrong argument
    await rt.schedule("daily", checkout, "@daily", params=payment)  # wrong argument
    await run.signal(5)  # wrong argument
    await alice.call(Account.add, "500")  # wrong argument
    await alice.signal(Stock.take, 1)  # wrong operation
    return await run.result()  # wrong result


def blocking_host(rt: BlockingClient, kit: Kit, order: Order) -> None:
    assert_type(rt.run(ship, order), str)
    assert_type(rt.start(checkout, order), BlockingRun[Receipt])
    assert_type(rt.get("o-7", checkout).result(), Receipt)
    assert_type(rt.get("o-7").result(), Any)
    assert_type(rt.entity(Account, "alice").call(Account.add, 500), int)
    assert_type(kit.run(checkout, order).result, Receipt)
    assert_type(kit.crash_test(ship, order).outcome.result, str)
    assert_type(kit.entity(Stock, "pens").call(Stock.take, 1), bool)

    rt.run(checkout, 5)  # wrong argument
    rt.entity(Account, "alice").signal(Account.add)  # wrong argument
    kit.run(checkout, 5)  # wrong argument
    print(rt.run(checkout, order).numbr)  # wrong field
