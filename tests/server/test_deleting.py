"""Which tokens may delete a run or an entity."""

import pytest
from support.serving import ok, refusal, serving, shop

from ripresa import Policy, connect, source_from_text

FORBIDDEN = (403, "Forbidden")
WORKFLOWS = {"one": "return 1", "joiner": 'ctx.wait_signal("go"); ctx.join(ctx.params)'}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("deleting"), shop()) as it:
        for name, line in WORKFLOWS.items():
            it.runtime.publish(source_from_text(f"def run(ctx):\n    {line}\n", "python"), name)
        yield it


def holder(served, *scopes, **policy):
    return served.client(served.mint(*scopes, policy=Policy(**policy)))


def test_a_token_deletes_its_own_runs_and_those_under_its_policy(served):
    ann, bob = (holder(served, "run", "delete") for _ in range(2))
    for id in "ab":
        ok(ann.post("/v1/runs", json={"program": "one", "id": id, "wait": 20}))
    assert refusal(bob.delete("/v1/runs/a")) == (404, "NotFound")
    assert refusal(holder(served, "read", "delete").delete("/v1/runs/a")) == FORBIDDEN
    bound = holder(served, "delete", "others", max_steps=5)
    assert refusal(bound.delete("/v1/runs/a")) == FORBIDDEN
    assert ok(ann.delete("/v1/runs/a")) == {"runs": 1}
    assert ok(holder(served, "delete", "others").delete("/v1/runs/b")) == {"runs": 1}


def test_only_a_reader_is_told_which_run_needs_another(served):
    ann = holder(served, "run", "delete")
    ok(ann.post("/v1/runs", json={"program": "one", "id": "needed", "wait": 20}))
    served.runtime.start("joiner", "needed", id="hidden")
    answer = ann.delete("/v1/runs/needed")
    assert refusal(answer) == (422, "Refused") and "hidden" not in answer.text
    assert "run hidden may still need it" in served.client().delete("/v1/runs/needed").text


def test_an_entity_is_deleted_only_by_an_admin_that_could_call_it(served):
    counter, path = served.runtime.entity("Counter", "a/b"), "/v1/entities/Counter/a/b"
    counter.call("add", {"amount": 1})
    denied = holder(served, "delete", "admin", deny={"entities": ["Counter"]})
    assert refusal(holder(served, "delete", "others").delete(path)) == FORBIDDEN
    assert refusal(denied.delete(path)) == FORBIDDEN
    assert refusal(served.client().delete("/v1/entities/ripresa.session/a")) == FORBIDDEN
    assert counter.info() is not None
    assert holder(served, "delete", "admin").delete(path).status_code == 204
    assert counter.info() is None


def test_a_remote_client_deletes_too(served):
    with connect(served.url, token=served.token) as client:
        run, counter = client.start("one"), client.entity("Counter", "remote")
        run.result()
        counter.call("add", {"amount": 1})
        counter.delete()
        assert (run.delete(), counter.info()) == (1, None)
