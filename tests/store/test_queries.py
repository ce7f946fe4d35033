"""Queries, and requests that are refused. Every case runs unchanged on every back end."""

import pytest
from support.runs import World, until

from ripresa import OperationFailed, Refused

CART = """
    items = []
    ctx.query("items", lambda: items)
    ctx.query("spoil", lambda: [items.append("spoilt"), ctx.log("spoilt"), ctx.uuid()][2])
    items.append(await ctx.call("work", {"name": "a", "value": "è"}))
    items.append(await ctx.wait_signal("add"))
    return items"""

DESK = """
    request = ctx.wait_request("take")
    ctx.reply(request, error={"type": "SoldOut", "message": "none left"})
    ctx.wait_signal("close")"""


@pytest.fixture
def world(back_end, tmp_path):
    world = World(tmp_path).on(back_end)
    yield world
    world.close()


def test_a_query_reads_a_parked_and_a_finished_run_and_writes_nothing(world, language):
    body = CART if language == "python" else CART.replace("append", "push")
    with world.open() as rt:
        run = rt.start(world.program(language, body), id="cart")
        until(lambda: run.info().status == "waiting")
    with world.client() as web:
        run = web.get("cart")
        before = run.report()
        run.query("spoil")
        assert run.query("items") == ["è"]
        assert (run.info(), web.get("cart").report().history.logs) == (before.info, [])
        run.signal("add", 2)
        assert run.query("items") == ["è", 2]  # No worker has yet given the run that signal.
    with world.open() as rt:
        run = rt.get("cart")
        assert run.result() == run.query("items") == ["è", 2]
    assert world.names() == ["a"]


def test_a_refusal_is_kept_and_a_request_that_is_never_taken_is_refused(world):
    def refusal(run):
        with pytest.raises(OperationFailed) as raised:
            run.ask("take", id="first")
        return raised.value.error.type, raised.value.error.message

    with world.open() as rt:
        run = rt.start(world.program("python", DESK), id="desk")
        assert refusal(run) == ("SoldOut", "none left")
    with world.client() as web:
        run = web.get("desk")
        assert refusal(run) == ("SoldOut", "none left")
        with pytest.raises(Refused, match=r"never waits for a request 'close'; it takes take$"):
            run.ask("close")
