"""A landing that has failed merges nothing behind the back of the run that asked for it."""

import pytest

from ripresa import Refused
from ripresa.repos import lane


def test_a_failed_lane_entry_is_not_retried_by_itself(world, shop, rt):
    shop.commit("work", {"a": ""})
    shop.commit("main", {"broken": ""})
    body = """
        try:
            ctx.integrate(repo="shop", branch="work")
        except Exception as error:
            return error.type
    """
    run = rt.start(world.program("python", body))
    assert run.result() == "ChecksFailed"
    shop.commit("main", {"broken": None})
    entry = rt.list(workflow=lane.NAME, status="failed")[0]
    for id in (entry.id, entry.parent):
        with pytest.raises(Refused, match="its caller has been given the failure"):
            rt.get(id).retry()
    assert not shop.merges()
