"""Indirect ways to what a token may not do."""

import pytest
from support.serving import EVERYTHING, ok, program, refusal, serving, shop

from ripresa import Policy, source_from_text
from ripresa.client.tokens import SCOPES

FORBIDDEN = 403, "Forbidden"
ADD = {"op": "add", "args": {"amount": 1}}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    app = shop()
    app.limit("nightly", concurrency=1)

    @app.machine("broken", phases=["begin"])
    class Broken:
        def begin(self):
            return "nowhere"

    folder, policy = tmp_path_factory.mktemp("detours"), Policy(deny={"entities": ["Vault"]})
    expose = EVERYTHING | {"capabilities": ["echo", "story"]}
    with serving(folder, app, expose=expose, policy=policy) as served:
        for name, line in {"secret": "return 42", "flaky": "return 1 / ctx.params"}.items():
            served.runtime.publish(source_from_text(f"def run(ctx):\n    {line}\n", "python"), name)
        yield served


def holder(served, *scopes, **policy):
    return served.client(served.mint(*scopes, policy=Policy(**policy)))


def start(client, program, **more):
    return client.post("/v1/runs", json={"program": program, "wait": 20, **more})


def test_source_cannot_go_on_as_a_workflow_that_the_token_is_denied(served):
    client = holder(served, *SCOPES, deny={"workflows": ["secret"]})
    line = 'ctx.continue_as_new({}, version="latest")'
    assert refusal(start(client, program(line, name="secret"))) == FORBIDDEN
    assert refusal(start(holder(served, "run"), program(line, name="secret@1"))) == (422, "Refused")


def test_a_name_cannot_borrow_a_concurrency_limit(served):
    client, source = holder(served, "run", "publish"), program("return 1", name="nightly")
    assert refusal(start(client, source)) == FORBIDDEN
    assert refusal(client.post("/v1/workflows", json={"program": source})) == FORBIDDEN
    assert ok(start(served.client(), source))["result"] == 1


def test_a_token_retries_only_runs_under_its_policy(served):
    client = holder(served, "run", "others", max_steps=5)
    ok(start(served.client(), "flaky", params=0, id="theirs"))
    ok(start(client, "flaky", params=0, id="mine"))
    assert refusal(client.post("/v1/runs/theirs/retry")) == FORBIDDEN
    assert refusal(client.post("/v1/runs/mine/retry")) == (422, "Refused")  # no step of it failed


def test_retrying_a_machine_takes_the_right_to_start_it(served):
    ok(start(served.client(), "broken", id="machine", wait=0))
    assert refusal(holder(served, "run", "others").post("/v1/runs/machine/retry")) == FORBIDDEN


def test_attaching_gives_no_result_from_beyond_the_policy(served):
    client = holder(served, "run", "others", max_steps=5)
    ok(start(served.client(), "secret", id="wide"))
    assert refusal(start(client, "secret", id="wide")) == FORBIDDEN
    assert [ok(start(client, "secret", id="narrow"))["result"] for _ in range(2)] == [42, 42]


def test_only_an_admin_replays_since_the_program_gets_the_seed(served):
    ok(start(served.client(), "secret", id="seeded"))
    client = holder(served, *set(SCOPES) - {"admin"})
    body = {"program": program("raise ValueError(ctx.uuid())")}
    assert refusal(client.post("/v1/runs/seeded/replay", json=body)) == FORBIDDEN


def test_direct_use_obeys_all_that_a_program_would(served):
    runner = holder(served, "run")
    assert ok(runner.post("/v1/entities/Counter/k", json=ADD))["value"] == 1
    assert refusal(runner.post("/v1/entities/Vault/k", json=ADD)) == FORBIDDEN
    idle = holder(served, "run", deny={"operations": ["call", "*_entity"]})
    for body in (ADD, ADD | {"signal": True}):
        assert refusal(idle.post("/v1/entities/Counter/k", json=body)) == FORBIDDEN
    assert refusal(start(idle, "story")) == FORBIDDEN
    assert refusal(start(holder(served, "run", max_calls={"story": 0}), "story")) == FORBIDDEN


def test_diagnostics_tell_a_token_without_read_nothing_of_what_is_not_exposed(served):
    client = holder(served, "run")
    hidden, absent = (
        start(client, program(f'ctx.call("{name}", {{}})')).text for name in ("speak", "speek")
    )
    assert "policy does not allow" in hidden and hidden == absent.replace("speek", "speak")
