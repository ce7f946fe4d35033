"""A shop's capabilities. Its bank and its mail server are files in the folder `world`."""

import json
import time
from contextlib import suppress
from pathlib import Path

from ripresa import App, CapabilityError, StepContext

app = App()

WORLD = Path(__file__).parent / "world"
ORDERS = {
    "A-101": {"customer": "ada@example.com", "cents": 4200, "returned": True},
    "A-102": {"customer": "bo@example.com", "cents": 1850, "returned": False},
    "A-103": {"customer": "cy@example.com", "cents": 9900, "returned": True},
    "A-104": {"customer": "di@example.com", "cents": 725, "returned": True},
}


@app.capability("orders.get")
def get_order(order_id: str, step: StepContext) -> dict:
    note_call("orders.get", order_id, step)
    if order_id not in ORDERS:
        raise CapabilityError(f"there is no order {order_id}", type="UnknownOrder")
    return ORDERS[order_id]


@app.capability("bank.refund", retry={"attempts": 3, "backoff": "1s"})
def refund(order_id: str, cents: int, step: StepContext) -> str:
    """Like a real payment service, the bank pays once for each idempotency key."""
    note_call("bank.refund", order_id, step)
    with suppress(FileExistsError), open(place("payouts", step.idempotency_key), "x") as payout:
        json.dump({"order_id": order_id, "cents": cents}, payout)
    # The worst moment for a crash: the money has left, and the bank has yet to say so.
    while (WORLD / f"hold-{order_id}").exists() and not step.cancelled:
        (WORLD / "holding").touch()
        time.sleep(0.02)
    return f"receipt-{order_id}"


@app.capability("mail.send")
def send_mail(order_id: str, to: str, text: str, step: StepContext) -> None:
    note_call("mail.send", order_id, step)
    with open(place("mail", to), "a") as mailbox:
        print(text, file=mailbox)


def note_call(capability: str, order_id: str, step: StepContext) -> None:
    """Every execution leaves a line, so that repeats can be counted without asking Ripresa."""
    with open(place("calls.jsonl"), "a") as calls:
        print(json.dumps([capability, order_id, step.idempotency_key]), file=calls)
    time.sleep(0.12)  # the network


def place(*parts: str) -> Path:
    path = WORLD.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
