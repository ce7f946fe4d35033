"""Delays, restarts and the actions on schedules through a server, and what tokens may do."""

import pytest
from support.runs import until
from support.serving import EVERYTHING, ok, refusal, serving, shop

from ripresa import Policy, connect, source_from_text

PROGRAMS = {
    "one": 'def run(ctx):\n    return ctx.wait_signal("item")\n',
    "tick": "def run(ctx):\n    return ctx.run_id\n",
}
FORBIDDEN = (403, "Forbidden")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("restarts"), shop(), expose=EVERYTHING) as served:
        for name, text in PROGRAMS.items():
            served.runtime.publish(source_from_text(text, "python"), name)
        yield served


def holder(served, *scopes, **more):
    return served.client(served.mint(*scopes, **more))


def send(client, id, item):
    signal = {"name": "item", "payload": item}
    body = {"program": "one", "id": id, "signal": signal, "restart": True, "wait": 20}
    return client.post("/v1/runs", json=body)


def test_the_remote_client_delays_and_restarts(served):
    with connect(served.url, token=served.token) as client:
        for item in (1, 2):
            assert client.start("one", id="r", signal=("item", item), restart=True).result() == item
        [wait] = client.start("one", delay="1d").info().waiting_for
        assert wait.kind == "timer"


def test_a_token_restarts_only_what_it_may_act_on(served):
    ann, bob = (holder(served, "run", "read", "signal") for _ in range(2))
    owner = ok(send(ann, "hers", 1))["options"]["owner"]
    assert refusal(send(bob, "hers", 2)) == FORBIDDEN
    assert refusal(send(holder(served, "run", "read", "others"), "hers", 3)) == FORBIDDEN
    assert served.runtime.get("hers").result() == 1
    for item, client in enumerate([ann, holder(served, "run", "read", "signal", "others")], 4):
        info = ok(send(client, "hers", item))
        assert (info["result"], info["options"]["owner"]) == (item, owner)


def test_a_token_with_a_policy_restarts_only_runs_under_it(served):
    narrow = holder(served, "run", "read", "signal", "others", policy=Policy(max_steps=2))
    ok(send(served.client(), "wide", 1))
    assert refusal(send(narrow, "wide", 2)) == FORBIDDEN
    assert served.runtime.get("wide").result() == 1
    assert [ok(send(narrow, "narrow", item))["result"] for item in (1, 2)] == [1, 2]
    ok(send(served.client(), "narrow", 3))  # The new run has its own starter's policies.
    assert refusal(send(narrow, "narrow", 4)) == FORBIDDEN


def test_the_remote_client_steers_a_schedule(served):
    with connect(served.url, token=served.token) as client:
        client.schedule("leap", "tick", "0 0 29 2 *")
        assert client.pause_schedule("leap").paused
        run = client.trigger_schedule("leap")
        assert run.result() == run.id
        assert not client.resume_schedule("leap").paused
        info = client.backfill_schedule("leap", "2000-01-01T00:00Z", "2005-01-01T00:00Z")
        assert info.backfill == 2
        until(lambda: len(client.list(workflow="tick", status="completed")) == 3)


@pytest.mark.parametrize("action", ["pause", "resume", "trigger", "backfill"])
def test_an_action_needs_an_admin_and_one_that_starts_runs_needs_no_policy(served, action):
    def act(client, name=action):
        body = {"since": 1_600_000_000} if action == "backfill" else {}
        return client.post(f"/v1/schedules/{name}/{action}", json=body)

    before = served.runtime.schedule(action, "tick", "0 0 29 2 *")
    assert refusal(act(holder(served, "run", "read", "signal", "others"))) == FORBIDDEN
    assert refusal(act(served.client(), "missing")) == (404, "NotFound")
    assert before in served.runtime.schedules()
    bound = holder(served, "admin", policy=Policy(max_steps=2))
    assert act(bound).status_code == (200 if action == "pause" else 403)
