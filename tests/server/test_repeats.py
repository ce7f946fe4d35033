"""Over HTTP, a repeated or misplaced request does not act on something that was not meant."""

import pytest
from support.serving import ok, program, refusal

ASK = "ctx.wait_approval()"
GATED = 'ctx.call("echo", {"value": 1})'


def stuck(api, id):
    return ok(api.get(f"/v1/runs/{id}", params={"wait": 20, "until": "stuck"}))


def start(api, *lines):
    body = {"program": program(*lines), "policy": {"require_approval": ["echo"]}}
    return stuck(api, ok(api.post("/v1/runs", json=body))["id"])["id"]


@pytest.mark.parametrize(
    "lines", [(ASK, ASK), (GATED, GATED), (ASK, GATED), (ASK, "ctx.continue_as_new({})")]
)
def test_a_repeated_decision_does_not_answer_the_next_approval(api, lines):
    id = start(api, *lines)
    ok(api.post(f"/v1/runs/{id}/approve"))
    (second,) = stuck(api, id)["waiting_for"]
    for verb in ("approve", "reject"):
        again = api.post(f"/v1/runs/{id}/{verb}")
        assert refusal(again) == (422, "Refused")
        assert second["id"] in again.text
    decided = ok(api.post(f"/v1/runs/{id}/approve", json={"approval": second["id"]}))
    assert decided["approval"] == second["id"]


def test_a_late_decision_does_not_answer_the_approval_after_one_that_timed_out(api):
    id = start(api, "try: ctx.wait_approval(timeout=0.01)", "except Exception: pass", ASK)
    assert refusal(api.post(f"/v1/runs/{id}/approve")) == (422, "Refused")
    assert stuck(api, id)["status"] == "waiting"


def test_an_option_in_the_query_of_a_post_is_not_ignored(api):
    id = start(api, "return 1")
    pruned = api.post("/v1/prune?dry_run=true", json={"older_than": 0})
    assert refusal(pruned) == (400, "BadRequest")
    assert "dry_run" in pruned.text
    assert stuck(api, id)["result"] == 1
