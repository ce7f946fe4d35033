"""Typed params on the command line."""

PROGRAM = """
from dataclasses import dataclass

@dataclass
class Order:
    cents: int

def run(ctx, order: Order):
    return order.cents
"""


def test_check_shows_their_schema_and_run_checks_them(ripresa):
    file = ripresa.write("order.py", PROGRAM)
    assert '"required": ["cents"]' in ripresa("check", file).out
    assert ripresa("check", file, "--json").json["manifest"]["params"]["title"] == "Order"
    refused = ripresa("run", file)
    assert refused.code == 2 and "order: params.cents is missing" in refused.err
