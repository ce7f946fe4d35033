"""Queries and refused requests over HTTP, and on the command line."""

import pytest
from support.serving import ok, refusal

from ripresa import OperationFailed, Policy, source_from_text

DESK = """
def run(ctx):
    left = {"tea": 2}
    ctx.query("left", lambda item: left[item])
    while True:
        request = ctx.wait_request("take")
        ctx.reply(request, error={"type": "SoldOut", "message": "none left"})
"""
TEA = {"name": "left", "args": {"item": "tea"}}


@pytest.fixture
def desk(served):
    served.runtime.publish(source_from_text(DESK, "python"), "desk")
    owner = served.mint("run", "read", "signal")
    ok(served.client(owner).post("/v1/runs", json={"program": "desk", "id": "d"}))
    return owner


def test_scopes_ownership_and_policy_bind_a_query(served, desk):
    def query(token):
        return served.client(token).post("/v1/runs/d/query", json=TEA)

    assert query(desk).json() == query(served.mint("read", "others")).json() == 2
    for token in (
        served.mint("read"),
        served.mint("signal", "others"),
        served.mint("read", "others", policy=Policy(deny={"queries": ["left"]})),
        served.mint("read", "others", policy=Policy(deny={"operations": ["query"]})),
    ):
        assert refusal(query(token)) == (403, "Forbidden")


def test_a_refusal_has_its_type_and_message_each_time(served, desk):
    for _ in range(2):
        answer = served.client(desk).post("/v1/runs/d/ask", json={"name": "take", "id": "one"})
        cause = answer.json()["error"]["cause"]
        assert refusal(answer) == (422, "OperationFailed")
        assert (cause["type"], cause["message"]) == ("SoldOut", "none left")
    with pytest.raises(OperationFailed, match="SoldOut: none left"):
        served.runtime.get("d").ask("take", id="one")


def test_the_command_line_prints_an_answer_or_an_error(remote, desk):
    assert remote("query", "d", "left", '{"item": "tea"}').json == 2
    for arguments, code, text in [
        (("query", "d", "left", '{"item": "gin"}'), 1, "KeyError: 'gin'"),
        (("query", "d", "right"), 2, "it has left"),
        (("ask", "d", "take"), 1, "SoldOut: none left"),
    ]:
        failed = remote(*arguments)
        assert failed.code == code and text in failed.err
