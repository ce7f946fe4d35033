"""Finding runs and acting on many through a server, where tokens decide what may be done."""

import os
from base64 import b64encode

import pytest
from support.runs import until
from support.serving import EVERYTHING, ok, program, refusal, serving, shop
from support.stateful import waits_for

from ripresa import Policy, Refused, connect, source_from_text
from ripresa.runtime import finding

PARK = 'return ctx.wait_signal("go")'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Its store is encrypted, so the store itself can compare no text."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIPRESA_KEYS", b64encode(os.urandom(32)).decode())
        with serving(tmp_path_factory.mktemp("finding"), shop(), expose=EVERYTHING) as served:
            yield served


def start(client, id, line, name, **more):
    ok(client.post("/v1/runs", json={"program": program(line, name=name), "id": id, **more}))


def source(name, *lines):
    return source_from_text(program(*lines)["files"]["job.py"], "python", f"{name}.py")


def test_a_remote_client_finds_and_cancels(served, api):
    start(api, "found", PARK, "far", params={"note": "50% è"}, labels={"sum": "a=b&c"})
    start(api, "missed", PARK, "far", params={"note": "500 e"})
    with connect(served.url, token=served.token) as client:
        for chosen in ({"search": "0% È"}, {"labels": {"sum": "a=b&c"}}, {"search": "oun"}):
            assert [run.id for run in client.list(workflow="far", **chosen)] == ["found"]
        assert client.list(workflow="far", search="x", limit=5000).scanned == 2
        assert client.cancel(workflow="far", search="50%", force=True).done == ["found"]
        assert client.get("found").info().status == "cancelled"
        assert client.problems(workflow="far").groups == []


def test_a_token_acts_only_on_its_own_runs_and_finds_none_without_read(served):
    ann, bob = (served.client(served.mint("read", "run")) for _ in range(2))
    start(ann, "anns", PARK, "owned")
    start(bob, "bobs", PARK, "owned")
    for dry_run in (True, False):
        report = ok(ann.post("/v1/cancel", json={"workflow": "owned", "dry_run": dry_run}))
        assert (report["done"], [it["id"] for it in report["refused"]]) == (["anns"], ["bobs"])
    assert not served.runtime.get("bobs").info().cancelling
    blind = served.client(served.mint("run", "others"))
    assert refusal(blind.post("/v1/cancel", json={"search": "bob"})) == (403, "Forbidden")
    assert refusal(blind.get("/v1/runs?search=bob")) == (403, "Forbidden")


def test_a_token_with_a_policy_retries_only_runs_that_are_under_it(served, api):
    start(api, "free", "return 1 / 0", "bound", wait=20)
    bound = served.client(served.mint("read", "run", "others", policy=Policy(max_steps=1)))
    (refused,) = ok(bound.post("/v1/retry", json={"workflow": "bound"}))["refused"]
    assert "not under the token's policy" in refused["reason"]


def test_a_parent_is_cancelled_before_its_child_even_from_a_later_page(served, api):
    rt, labels = served.runtime, {"family": "a"}
    rt.publish(source("kid", PARK))
    parent = rt.start(source("mum", 'ctx.spawn("kid", id="kid")'), id="mum", labels=labels)
    until(lambda: rt.list(workflow="kid", status="waiting"))
    report = ok(api.post("/v1/cancel", json={"label": ["family=a"], "limit": 1}))
    assert report["done"] == ["mum", "kid"] and report["next"]
    assert parent.wait().status == "cancelled"


def test_a_bulk_action_goes_on_though_the_last_run_has_been_deleted(served, api):
    for id in ("older", "newer"):
        start(api, id, PARK, "brief")
    body = {"workflow": "brief", "force": True, "limit": 1}
    first = ok(api.post("/v1/cancel", json=body))
    served.runtime.prune(0, status="cancelled")
    second = ok(api.post("/v1/cancel", json={**body, "after": first["next"]}))
    assert (first["done"], second["done"], second["next"]) == (["newer"], ["older"], None)
    assert refusal(api.get("/v1/runs?after=older/nan"))[1] == "Refused"


def test_a_run_that_no_worker_can_serve_is_stuck(world, monkeypatch):
    with world.client() as client:
        for id in "ab":
            client.start(world.program("python", 'ctx.call("work", {"name": "a"})'), id=id)
        assert client.problems().groups == []  # They wait only for their first turn.
    world.app.handlers.pop("work")
    with world.open() as rt:
        until(lambda: rt.problems().counts["stuck"] == 2)
        assert {(it.kind, it.cause) for it in rt.problems().groups} == {("stuck", "work")}
        monkeypatch.setattr(finding, "COUNTED_RUNS", 1)
        found = rt.problems()
        assert (found.counts["stuck"], found.capped) == (1, ["stuck"])


def test_built_in_runs_are_left_out_before_paging(served, monkeypatch):
    rt = served.runtime
    for id in ("own", "inner1", "inner2"):
        waits_for(rt.start(source(id, PARK), id=id, labels={"case": "inner"}), "signal")
    monkeypatch.setattr(finding, "builtin_handler", lambda _: "inner")
    page = rt.list(labels={"case": "inner"}, built_in=False, limit=1)
    assert ([run.id for run in page], page.next) == (["own"], None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "give a filter"),
        ({"status": [], "label": [], "limit": 5}, "give a filter"),
        ({"search": " "}, "not only spaces"),
        ({"workflow": ""}, "workflow"),
        ({"label": ["tenant"]}, "takes NAME=VALUE"),
        ({"label": ["a=1", "a=2"]}, "twice"),
        ({"labels": {"a": "1"}}, "unknown field"),
        ({"status": ["completed"]}, "is not a status of a run to"),
    ],
)
def test_a_bad_filter_is_refused(api, body, message):
    for path in ("/v1/cancel", "/v1/retry"):
        answer = api.post(path, json=body)
        assert answer.is_client_error and message in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    "chosen",
    [{"search": ""}, {"since": "2h"}, {"labels": "a=b"}, {"lables": {}}, {"error": KeyError}],
)
def test_a_local_caller_is_refused_too(served, chosen):
    for method in (served.runtime.list, served.runtime.cancel):
        with pytest.raises(Refused):
            method(**chosen)
