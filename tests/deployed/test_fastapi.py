"""A FastAPI service, whose server is its worker, is killed and comes back as version 2."""

import shutil

from support.command_line import eventually

SERVER = "uvicorn orders.main:api --fd {fd}"

# It charges for shipping, takes a step more before the wait, and puts points on the receipt.
VERSION_2 = [
    ("orders/schemas.py", "self.lines), Decimal(0))", "self.lines), self.shipping)"),
    (
        "orders/schemas.py",
        "    reference: UUID",
        '    shipping: Money = Decimal("4.90")\n    reference: UUID',
    ),
    ("orders/schemas.py", "Charge | None = None\n", "Charge | None = None\n    points: int = 0\n"),
    ("orders/schemas.py", '    PAID = "', '    BILLED = "billed"\n    PAID = "'),
    (
        "orders/workflows.py",
        "    card = await",
        "    await ctx.call(steps.save, order, Status.BILLED)\n    card = await",
    ),
    ("orders/workflows.py", "charge=charge)", "charge=charge, points=int(order.total))"),
]


def test_runs_keep_their_code_and_models_through_a_kill_and_a_deploy(host, gateway, tmp_path):
    host.environment |= {
        "RIPRESA_STORE": str(tmp_path / "ripresa.db"),
        "DATABASE_URL": f"sqlite:///{tmp_path / 'orders.db'}",
        "GATEWAY_URL": gateway.url,
        "GATEWAY_KEY": "sk-only-for-the-host",
    }
    first = host.release("fastapi_service", "1")
    second = host.release("fastapi_service", "2", VERSION_2)

    def place(id, status):
        host.post("/orders", id=id, lines=[{"sku": "mug", "unitPrice": "12.50", "quantity": 2}])
        eventually(lambda: host.client.get(f"/orders/{id}").json().get("status") == status)

    def pay(id):
        host.post(f"/orders/{id}/card", eventId=f"paid-{id}", token=id)

    server = host.start(first, SERVER)
    for id in ("slow", "late", "bad"):
        place(id, "placed")
    pay("slow")
    eventually(gateway.holds.is_set)
    assert not any(host.ripresa(second, "preflight"))

    server.kill()
    assert server.wait() == -9
    shutil.rmtree(first)
    gateway.go_on.set()
    host.start(second, SERVER)

    place("new", "billed")
    ids = ("slow", "late", "bad", "new")
    for id in ids:
        pay(id)
    receipts = {id: host.get(f"/orders/{id}/receipt") for id in ids}

    assert {id: (each["status"], each["points"]) for id, each in receipts.items()} == {
        "slow": ("paid", 0),
        "late": ("paid", 0),
        "bad": ("declined", 0),
        "new": ("paid", 29),
    }
    assert host.get("/orders/slow") == {"id": "slow", "status": "paid"}
    # The charge that was cut off is asked for again, under the same key.
    assert [token for _, token, _ in gateway.requests].count("slow") == 2
    assert gateway.payments() == [
        ("bad", "25.00"),
        ("late", "25.00"),
        ("new", "29.90"),
        ("slow", "25.00"),
    ]
    # What version 2 fills in by default is not in the receipt that version 1's model made.
    assert host.ripresa(second, "show", "late")["result"] == {
        "order_id": "late",
        "status": "paid",
        "charge": {"charge_id": "ch-late", "amount": "25.00"},
    }
