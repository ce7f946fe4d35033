"""Who may do what."""

import re

import pytest
from support.runs import until
from support.serving import EVERYTHING, ok, program, refusal, serving, shop

from ripresa import Policy, source_from_text
from ripresa.app.config import ServerSettings
from ripresa.client.tokens import SCOPES
from ripresa.server.app import create_app, endpoints
from ripresa.server.routing import Endpoint
from ripresa.server.service import Service

FORBIDDEN, UNAUTHORIZED = (403, "Forbidden"), (401, "Unauthorized")


@pytest.fixture(scope="module")
def app(served):
    return create_app(Service(served.runtime._target, ServerSettings()))


def start(client, program, **more):
    return client.post("/v1/runs", json={"program": program, "wait": 20, **more})


def publish_as_operator(served, name, *lines):
    served.runtime.publish(source_from_text(*program(*lines)["files"].values(), "python"), name)


def test_every_route_refuses_a_missing_wrong_or_under_scoped_token(served, app):
    forged = served.token[:-1] + ("0" if served.token[-1] != "0" else "1")
    strangers = [served.client(token) for token in ("", "nonsense", forged)]
    lacking = {scope: served.client(served.mint(*set(SCOPES) - {scope})) for scope in SCOPES}
    routes = list(endpoints(app))
    assert len(routes) > 30
    for route in routes:
        path = re.sub(r"\{[^}]+\}", "x", route.path)
        for client in strangers:
            assert refusal(client.request(route.method, path)) == UNAUTHORIZED, route.path
        for scope in route.scopes:
            assert refusal(lacking[scope].request(route.method, path)) == FORBIDDEN, route.path
        enough = served.client(served.mint(*route.scopes, "others"))
        status = enough.request(route.method, path).status_code
        assert status in (200, 204, 400, 404, 422), route.path


def test_only_these_routes_go_without_a_token_or_a_scope(app):
    unguarded = {r.path for r in app.routes if not isinstance(getattr(r, "endpoint", 0), Endpoint)}
    pages = {path for path in unguarded if re.fullmatch(r"/|/console/.+\.(js|css|svg)", path)}
    assert unguarded - pages == {"/healthz", "/readyz"}
    assert {r.path for r in endpoints(app) if not r.scopes} == {"/v1/session", "/v1/openapi.json"}
    changing = {r.path for r in endpoints(app) if r.method != "GET" and r.scopes == ("read",)}
    assert changing == {"/v1/check", "/v1/runs/{id}/query"}


def test_health_checks_say_nothing(served):
    for path in ("/healthz", "/readyz"):
        response = served.client("").get(path)
        assert (response.status_code, response.content) == (204, b"")


def test_other_hosts_and_origins_are_refused(served, api):
    for headers in (
        {"Host": "shop.test"},
        {"Host": "localhost.shop.test:80"},
        {"Origin": "http://shop.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert refusal(api.get("/v1/session", headers=headers)) == FORBIDDEN
        assert refusal(api.options("/healthz", headers=headers)) == FORBIDDEN
    response = api.get("/v1/session", headers={"Origin": served.url})
    assert response.is_success and "access-control-allow-origin" not in response.headers


def test_settings_add_a_host_and_bound_bodies(tmp_path):
    with serving(tmp_path, server={"hosts": ["Shop.test"], "body_bytes": 100}) as served:
        api = served.client()
        ok(api.get("/v1/session", headers={"Host": "shop.test:443"}))
        assert refusal(api.post("/v1/runs", content=b" " * 101)) == (413, "TooLarge")
        assert refusal(api.post("/v1/runs", content=iter([b" " * 60] * 2))) == (413, "TooLarge")


def test_a_secret_is_not_stored_and_revoking_ends_even_a_stream(tmp_path):
    with serving(tmp_path) as served:
        secret = served.mint("read", name="brief")
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.db*") if file.is_file())
        assert b"brief" in stored and secret.rpartition("_")[2].encode() not in stored
        ok(start(served.client(), program('ctx.sleep("1d")'), id="slow", wait=0))
        client = served.client(secret)
        with client.stream("GET", "/v1/runs/slow/events") as stream:
            served.revoke("brief")
            assert b"completed" not in stream.read()
        assert refusal(client.get("/v1/runs")) == UNAUTHORIZED


@pytest.mark.parametrize(
    "line",
    [
        'ctx.call("refund")',
        'ctx.call("story")',
        'ctx.call_entity("Counter", "k", "add", {"amount": 1})',
        'ctx.spawn("other")',
        "import pydantic",
    ],
)
def test_nothing_is_exposed_by_default(tmp_path, line):
    with serving(tmp_path, shop()) as served:
        response = start(served.client(), program(line))
        assert refusal(response) == (422, "InvalidProgram")
        assert "policy does not allow" in response.text


def test_a_computed_target_is_held_to_what_is_exposed(api):
    computed = program('return ctx.call_entity(ctx.params, "k", "add", {"amount": 1})')
    assert ok(start(api, computed, params="Counter"))["status"] == "completed"
    assert "policy does not allow" in ok(start(api, computed, params="Vault"))["error"]["message"]


def test_submitted_source_cannot_reach_another_run(api):
    ok(start(api, program('ctx.wait_signal("go")'), id="bystander", wait=0))
    assert ok(start(api, program('ctx.cancel("bystander")')))["status"] == "failed"
    assert not ok(api.get("/v1/runs/bystander"))["cancelling"]


def test_a_tokens_policy_narrows_all_that_it_does(served):
    publish_as_operator(served, "pay", 'return ctx.call("refund")')
    publish_as_operator(served, "secret", "return 1")
    deny = {
        "capabilities": ["echo", "refund", "story"],
        "entities": ["Counter"],
        "workflows": ["secret"],
        "signals": ["stop"],
    }
    assert ok(start(served.client(served.mint("run")), "pay"))["result"] == "refunded"
    client = served.client(served.mint(*SCOPES, policy=Policy(deny=deny)))
    for refused in ("pay", program('ctx.call("echo", {"value": 1})')):
        assert refusal(start(client, refused)) == (422, "InvalidProgram")
    for response in (
        start(client, "secret@1"),
        start(client, "story"),
        client.post("/v1/workflows", json={"program": program("pass", name="secret")}),
        client.post("/v1/entities/Counter/k", json={"op": "add", "args": {"amount": 1}}),
        client.get("/v1/entities/Counter/k"),
        client.post("/v1/runs/x/signal", json={"name": "stop"}),
        client.post("/v1/runs/x/upgrade", json={"program": "pay"}),
        client.put("/v1/schedules/s", json={"workflow": "pay", "cron": "* * * * *"}),
    ):
        assert refusal(response) == FORBIDDEN


def test_machines_and_entities_must_be_exposed_to_be_used_directly(served, api):
    runner, add = served.client(served.mint("run")), {"op": "add", "args": {"amount": 1}}
    assert refusal(start(runner, "payroll")) == FORBIDDEN
    assert refusal(runner.post("/v1/entities/Vault/k", json=add)) == FORBIDDEN
    assert ok(start(runner, "story", params={"title": "t"}))["result"] == "t"
    assert ok(runner.post("/v1/entities/Counter/direct", json=add))["value"] == 1
    assert ok(start(api, "payroll"))["status"] == "completed"
    gated = served.client(served.mint("run", policy=Policy(require_approval=["story"])))
    assert refusal(start(gated, "story")) == FORBIDDEN
    assert refusal(start(runner, "story", signal={"name": "go"})) == FORBIDDEN


def test_a_token_cannot_take_anothers_workflow(served, api):
    publish_as_operator(served, "billing", "return 1")
    ann, bob = (served.client(served.mint("publish", "run")) for _ in range(2))

    def publish(client, name, result):
        body = {"program": program(f"return {result}"), "name": name}
        return client.post("/v1/workflows", json=body)

    assert refusal(publish(ann, "billing", 2)) == FORBIDDEN
    assert refusal(start(ann, program("return 2", name="billing"))) == FORBIDDEN
    assert [ok(publish(ann, "anns", n))["version"] for n in (1, 2)] == [1, 2]
    assert refusal(publish(bob, "anns", 3)) == FORBIDDEN
    assert ok(publish(api, "billing", 2))["version"] == 2
    assert refusal(publish(ann, "billing", 3)) == FORBIDDEN


def test_a_published_version_stays_confined_whoever_starts_it(served):
    computed = program('return ctx.call_entity(ctx.params, "k", "add", {"amount": 1})', name="any")
    ok(served.client(served.mint("publish")).post("/v1/workflows", json={"program": computed}))
    assert "policy does not allow" in served.runtime.start("any", "Vault").wait().error.message


def test_an_approval_needs_its_scope_and_records_the_token(served, api):
    author = served.client(served.mint(*set(SCOPES) - {"approve"}))
    ok(
        start(
            author, program('return ctx.wait_approval(reason="ship it")["by"]'), id="gated", wait=0
        )
    )
    until(lambda: ok(api.get("/v1/approvals"))["approvals"])
    assert refusal(author.post("/v1/runs/gated/approve")) == FORBIDDEN
    boss = served.client(served.mint("approve", name="boss"))
    ok(boss.post("/v1/runs/gated/approve", json={"by": "root"}))
    assert ok(api.get("/v1/runs/gated?wait=20"))["result"] == "token:boss for root"


def test_built_in_entities_and_machines_are_out_of_reach(tmp_path):
    app = shop()
    app.repo("shop", tmp_path / "shop.git", checks=["true"])
    with serving(tmp_path, app, expose=EVERYTHING) as served:
        api = served.client()
        review = {"approved": True, "findings": [], "role": None, "run_id": "", "step": "", "at": 0}
        served.runtime.entity("ripresa.reviews", "k").call("add", {"review": review})
        assert len(served.runtime.entities()) == 1
        for query in ("", "?name=ripresa.reviews"):
            assert ok(api.get(f"/v1/entities{query}"))["entities"] == []
        assert refusal(api.get("/v1/entities/ripresa.reviews/k")) == FORBIDDEN
        assert refusal(api.post("/v1/entities/ripresa.reviews/k", json={"op": "all"})) == FORBIDDEN
        for machine in ("#land", "#land#publish", "story#end", program("pass", name="#land")):
            assert start(api, machine).status_code in (404, 422)
