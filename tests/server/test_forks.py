"""Forking through a server, and what a token needs for it."""

import pytest
from support.runs import until
from support.serving import EVERYTHING, ok, refusal, serving, shop

from ripresa import Policy, connect, source_from_text

TEXT = "def run(ctx):\n    ctx.sleep(0)\n    ctx.sleep(0)\n    return ctx.run_id\n"
APPROVED = "def run(ctx):\n    ctx.wait_approval()\n    ctx.sleep(0)\n"
SOURCE = {"language": "python", "entry": "own.py", "files": {"own.py": TEXT}}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("forks"), shop(), expose=EVERYTHING) as served:
        for name, text in {"naps": TEXT, "twin": TEXT, "approved": APPROVED}.items():
            served.runtime.publish(source_from_text(text, "python"), name)
        yield served


def holder(served, *scopes, **more):
    return served.client(served.mint(*scopes, **more))


def started(client, program="naps", wait=20):
    return ok(client.post("/v1/runs", json={"program": program, "wait": wait}))["id"]


def fork(client, run, **body):
    return client.post(f"/v1/runs/{run}/fork", json={"step": 1, **body})


def test_the_remote_client_forks(served):
    with connect(served.url, token=served.token) as client:
        original = client.start("naps")
        original.wait()
        forked = original.fork("run/sleep#1")
        assert forked.result() == forked.id != original.id
    point = ok(served.client().get(f"/v1/runs/{forked.id}/summary"))["forked_from"]
    assert (point["run"], point["step"]) == (original.id, 1)


def test_a_token_forks_only_what_it_may_read_and_act_on(served):
    ann, blind = holder(served, "run", "read"), holder(served, "run")
    hers, his = started(ann), started(blind)
    assert refusal(fork(blind, his)) == refusal(fork(ann, his)) == (403, "Forbidden")
    assert refusal(fork(ann, hers, id="nightly@20300101T000000Z"))[1] == "Refused"
    forked = ok(fork(holder(served, "run", "read", "others"), hers))
    assert forked["options"]["owner"] == ok(ann.get(f"/v1/runs/{hers}"))["options"]["owner"]


def test_other_code_needs_an_admin(served):
    ann = holder(served, "run", "read")
    hers = started(ann)
    ok(fork(ann, hers, program="naps"))
    for program in ("twin", SOURCE):
        assert refusal(fork(ann, hers, program=program)) == (403, "Forbidden")
        ok(fork(served.client(), hers, program=program))


def test_a_token_with_a_policy_forks_only_runs_under_it(served):
    narrow = holder(served, "run", "read", "others", policy=Policy(max_steps=2))
    assert refusal(fork(narrow, started(served.client()))) == (403, "Forbidden")
    ok(fork(narrow, started(narrow)))


def test_keeping_an_approval_needs_the_scope_to_give_one(served):
    ann = holder(served, "run", "read")
    run = served.runtime.get(started(ann, "approved", wait=0))
    until(lambda: run.info().status == "waiting")
    run.approve(by="bob")
    run.wait()
    assert refusal(fork(ann, run.id, keep_approvals=True)) == (403, "Forbidden")
    approver = holder(served, "run", "read", "others", "approve")
    ok(fork(approver, run.id, keep_approvals=True))
