"""Typed state across workers: it comes back whole, is migrated, and survives older code."""

import pytest
from support.runs import until
from support.versions import needs

TYPED = """
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo
from pydantic import BaseModel, Field

class Wallet(BaseModel):
    credit_cents: int = Field(0, alias="creditCents")

@app.entity
class Member:
    wallet: Wallet = Wallet()
    due: datetime = datetime(2027, 3, 26, 9, tzinfo=ZoneInfo("Europe/Rome"))
    counts: dict = {}
    def buy(self, amounts: dict[int, int]) -> dict[int, int]:
        self.due += timedelta(days=1)
        for sku, cents in amounts.items():
            self.wallet.credit_cents += cents
            self.counts[sku] = self.counts.get(sku, 0) + 1
        return self.counts
"""
BEFORE = """
@app.entity
class Account:
    balance: int = 0
    def add(self, n: int):
        self.balance += n
        return self.balance
"""
RENAMED = f"""{BEFORE.replace("balance", "cents")}
    @staticmethod
    def migrate(state):
        state["cents"] = state.pop("balance")
        return state
"""


def test_typed_state_outlives_its_worker_and_is_shown_as_plain_json(versions):
    for count in (1, 2):
        with versions.worker(TYPED) as rt:
            assert rt.entity("Member", "m").call("buy", {"amounts": {7: 500}}) == {"7": count}
    with versions.web(TYPED) as web:
        assert web.entity("Member", "m").state() == {
            "wallet": {"credit_cents": 1000},
            "due": "2027-03-28T09:00:00+02:00",
            "counts": {"7": 2},
        }


def test_a_renamed_field_keeps_its_value_and_the_older_worker_waits(versions):
    with versions.worker(BEFORE) as rt:
        rt.entity("Account", "a").call("add", {"n": 5})
    with versions.worker(RENAMED) as rt:
        assert rt.entity("Account", "a").state() == {"cents": 5}
        assert rt.entity("Account", "a").call("add", {"n": 1}) == 6
    with versions.worker(BEFORE) as rt:
        account = rt.entity("Account", "a")
        account.signal("add", {"n": 10})
        assert "state.cents is unknown" in needs(account)
        assert account.state() == {"cents": 6}
    with versions.worker(RENAMED) as rt:
        assert rt.entity("Account", "a").call("add", {"n": 0}) == 16


def trip(body):
    return f"""
@app.machine("trip", phases=["pack", "go", "arrive"])
class Trip:
{body}
    def pack(self):
        return "go"
    def arrive(self):
        return Done(self.to)
"""


def test_a_machine_is_migrated_between_phases(versions):
    before = trip("    to: str\n    def go(self): ...") + "del app.handlers['trip#go']"
    after = trip("""
    to: list[str]
    @staticmethod
    def migrate(state):
        return {"to": [state["to"]]}
    def go(self):
        self.to.append("Bari")
        return "arrive"
""")
    with versions.worker(before) as rt:
        needs(rt.start("trip", {"to": "Rome"}, id="r"))
    with versions.worker(after) as rt:
        assert rt.get("r").result() == ["Rome", "Bari"]


def with_address(fields, rest):
    return f"class Address(BaseModel):\n    {fields}\n{rest}"


NARROW, WIDE = 'city: str = ""', 'city: str = ""; code: int = 0'
CUSTOMER = """
@app.entity
class Customer:
    home: Address = Address()
    def settle(self):
        self.home = Address(code=7)
    def edit(self, city: str):
        self.home.city = city
    def move(self, city: str):
        calls.append(city)
        self.home = self.home.model_copy(update={"city": city})
"""


@pytest.mark.parametrize("word", ["def", "async def"])
def test_an_operation_that_would_lose_a_newer_field_waits_with_those_behind_it(versions, word):
    old, new = (with_address(each, CUSTOMER.replace("def", word)) for each in (NARROW, WIDE))
    with versions.worker(new) as rt:
        rt.entity("Customer", "c").call("settle")
    with versions.worker(old) as rt:
        customer = rt.entity("Customer", "c")
        for op, city in [("edit", "Rome"), ("move", "Bari"), ("edit", "Pisa")]:
            customer.signal(op, {"city": city})
        assert "state.home.code is unknown" in needs(customer)
        assert customer.state() == {"home": {"city": "Rome", "code": 7}}
    assert versions.calls == ["Bari"]
    with versions.worker(new) as rt:
        customer = rt.entity("Customer", "c")
        customer.call("edit", {"city": "Lucca"})
        assert customer.state() == {"home": {"city": "Lucca", "code": 7}}
    assert versions.calls == ["Bari", "Bari"]


def test_a_phase_that_would_lose_a_newer_field_waits(versions):
    machine = trip("""
    to: Address
    def go(self):
        self.to = self.to.model_copy(update={"city": "Bari"})
        return "arrive"
""")
    with versions.worker(with_address(WIDE, machine) + "del app.handlers['trip#go']") as rt:
        needs(rt.start("trip", {"to": {"code": 7}}, id="r"))
    with versions.worker(with_address(NARROW, machine)) as rt:
        run = rt.resume("r")
        until(lambda: "state.to.code is unknown" in needs(run))
    with versions.worker(with_address(WIDE, machine)) as rt:
        assert rt.get("r").result() == {"city": "Bari", "code": 7}
