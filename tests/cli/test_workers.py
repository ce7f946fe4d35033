"""`ripresa workers`, and `worker --only`."""

from support.command_line import eventually


def test_a_narrowed_worker_is_listed(ripresa, with_app):
    assert ripresa("workers", "--json").json == []
    worker = ripresa.worker("--only", "dou*", "--only", "Counter")
    (listed,) = ripresa("workers", "--json").json
    assert (listed["pid"], listed["offers"]["capabilities"]) == (worker.pid, ["double"])
    text = ripresa("workers").out
    assert all(each in text for each in (listed["id"], listed["app_version"], "double, Counter"))


def test_a_pattern_must_match(ripresa, with_app):
    refused = ripresa("serve", "--port", "0", "--only", "duble")
    assert refused.code == 2 and "did you mean `double`" in " ".join(refused.err.split())


CHECKED = """
from pydantic import BaseModel, field_validator
from ripresa import App

app = App()

class Order(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def look(cls, cents):
        breakpoint()
        return cents

@app.capability
def charge(order: Order) -> int:
    return order.cents

@app.workflow
def checkout(ctx) -> int:
    return ctx.call(charge, Order(cents=7))
"""


def test_a_worker_with_no_terminal_skips_a_breakpoint_in_shared_code(ripresa, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    ripresa.worker("--app", ripresa.write("shop.py", CHECKED))
    ripresa("start", "checkout", "--id", "r")
    eventually(lambda: ripresa("list", "--status", "completed", "--json").json)
