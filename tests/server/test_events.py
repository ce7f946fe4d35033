"""The event stream."""

import json

from support.serving import ok, program, refusal


def events(response):
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "data" in fields:
            yield fields["id"], json.loads(fields.pop("data"))


def told(api, id, after=""):
    with api.stream("GET", f"/v1/runs/{id}/events", headers={"Last-Event-ID": after}) as response:
        assert response.headers["content-type"] == "text/event-stream"
        return list(events(response))


def start(api, id, *lines, wait=20):
    ok(api.post("/v1/runs", json={"program": program(*lines), "id": id, "wait": wait}))


def test_it_resumes_after_any_event_with_no_gap_or_repeat(api):
    start(
        api,
        "tales",
        'ctx.log("one\\ntwo")',
        'ctx.call("speak", {"words": ["a", "b"]})',
        'ctx.map(["x", "y"], lambda title: ctx.call("story", {"title": title}))',
    )
    whole = told(api, "tales")
    chunks = {(e["step"], e["value"]) for _, e in whole if e["event"] == "progress"}
    assert chunks == {
        *[(0, "a"), (0, "b")],
        *[(1, "once x"), (1, "after x"), (2, "once y"), (2, "after y")],
    }
    assert [e["text"] for _, e in whole if e["event"] == "log"] == ["one\ntwo"]
    assert whole[-1][1]["info"]["status"] == "completed"
    for index, (id, _) in enumerate(whole[:-1]):
        assert told(api, "tales", id) == whole[index + 1 :]


def test_it_follows_a_live_run_across_generations(api):
    start(
        api,
        "live",
        'ctx.log("old" if ctx.params == {} else "new")',
        'ctx.call("story", {"title": ctx.wait_signal("go")})',
        "if ctx.params == {}:",
        "    ctx.continue_as_new(1)",
        wait=0,
    )
    ok(api.get("/v1/runs/live?wait=20&until=stuck"))
    seen = []
    with api.stream("GET", "/v1/runs/live/events?after=now") as response:
        for _, event in events(response):
            seen += [event[field] for field in ("text", "value") if field in event]
            if event["event"] == "status" and event["info"]["status"] == "waiting":
                title = event["info"]["generation"]
                body = {"name": "go", "payload": str(title), "id": str(title)}
                ok(api.post("/v1/runs/live/signal", json=body))
    assert "old" not in seen
    assert seen[-3:] == ["new", "once 1", "after 1"]


def test_a_bad_id_or_run_is_refused_before_the_stream_starts(api):
    assert refusal(api.get("/v1/runs/none/events")) == (404, "NotFound")
    assert refusal(api.get("/v1/runs/none/events?after=x")) == (400, "BadRequest")
