"""The model loop, through the real client."""

import sys
import threading

import pytest
from support.models import calls, fails, says
from support.runs import failure, until

from ripresa import Policy
from ripresa.agents.tools import RESULT_CHARS
from ripresa.worker.host import ActorHost

ASK = 'return ctx.agent({"role": "r", "prompt": "Add them."})'
KEY = "sk-not-a-real-key"


@pytest.fixture
def ask(world):
    return world.program("python", ASK)


def progress(rt, run):
    (machine,) = run.report().history.children
    steps = rt.get(machine).report().history.steps
    return [chunk for step in steps for each in step.attempts for chunk in each.progress]


def test_a_model_calls_a_capability_and_answers(world, model, language):
    @world.app.capability("math.add")
    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    world.role("r", instructions="Be brief.", tools=["math.add"], model_settings={"temperature": 0})
    model.script = [calls(("math_add", {"a": 2, "b": 3}), ("math_add", {"a": 7})), says("5", ", 8")]
    with world.open() as rt:
        run = rt.start(world.program(language, ASK))
        usage = {"turns": 2, "input_tokens": 20, "output_tokens": 10}
        assert run.result() == {"output": "5, 8", "sha": None, "changed": False, "usage": usage}
        assert run.replay().matches
    first, second = model.requests
    assert first.said == [("system", "Be brief."), ("user", "Add them.")]
    assert first.body["temperature"] == 0
    assert list(first.tools) == ["math_add"]
    assert first.tools["math_add"]["description"] == "Add two numbers."
    assert first.tools["math_add"]["parameters"]["required"] == ["a"]
    assert second.results == ["5", "8"]


def test_another_provider_gets_its_signed_thoughts_back(world, model, ask):
    world.role("r", model="anthropic:scripted", base_url=model.url, tools=["work"], backoff=0)
    use = calls(("work", {"name": "a", "value": "v"}))
    model.script = [fails(529), use, says("par", drop="quietly"), says("done")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == "done"
    _, (_, said), (_, told) = model.requests[-1].said
    assert said[0] == {"type": "thinking", "thinking": "hm", "signature": "signed"}
    assert told[0]["tool_use_id"] == said[1]["id"]
    assert world.names() == ["a"]


def test_the_responses_api_takes_the_same_conversation(world, model, ask):
    world.role("r", model="openai:scripted", tools=["work"], backoff=0)
    use = calls(("work", {"name": "a", "value": "v"}))
    model.script = [use, says("par", drop="quietly"), says("do", "ne")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == "done"
    _, call, result = model.requests[-1].body["input"]
    assert (result["call_id"], result["output"]) == (call["call_id"], "v")


def test_text_is_streamed_in_chunks(world, model, ask):
    world.role("r")
    model.script = [says(*["0123456789"] * 500)]
    with world.open() as rt:
        run = rt.start(ask)
        output = run.result()["output"]
        chunks = [chunk["text"] for chunk in progress(rt, run) if "text" in chunk]
    assert "".join(chunks) == output == "0123456789" * 500
    assert 3 <= len(chunks) < 100


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("work", '{"name": "a"'), "not a JSON value"),
        (("work", '{"name": "a", "value": NaN}'), "not a JSON value"),
        (("work", '{"name": "\\ud800"}'), "not a JSON value"),
        (("work", "[1, 2]"), "must be a JSON object"),
        (("work", '{"name": "a", "value": ' + "[" * 127 + "]" * 127 + "}"), "value_depth"),
        (("work", {"name": 1}), "args.name should be a valid string"),
        (("work", ""), "args.name is missing"),
        (("die", {}), "Available tools: 'work'"),
    ],
    ids=["cut", "nan", "surrogate", "list", "deep", "type", "empty", "not-offered"],
)
def test_a_malformed_call_is_answered_and_asks_nobody(world, model, ask, call, told):
    world.role("r", tools=["work"])
    model.script = [calls(call), says("sorry")]
    with world.open(policy=Policy(require_approval=["work"])) as rt:
        assert rt.run(ask)["output"] == "sorry"
    assert told in model.requests[1].results[0]
    assert world.names() == []


def test_the_model_hears_of_a_tool_that_fails_is_denied_or_says_too_much(world, model, ask):
    world.role("r", tools=["work", "work.once"])
    tools = [("work", {"name": "a", "fails": 1}), ("work_once", {"name": "b"})]
    model.script = [calls(*tools, ("work", {"name": "c", "value": "x" * 150_000})), says("ok")]
    with world.open(policy=Policy(deny={"capabilities": ["work.once"]})) as rt:
        rt.run(ask)
    failed, denied, long = model.requests[1].results
    assert "Flaky: attempt 1" in failed
    assert "Denied" in denied
    assert long == "x" * RESULT_CHARS + "\n[50,000 more characters left out]"
    assert sorted(world.names()) == ["a", "c"]


def test_capabilities_whose_tool_names_would_clash_stay_apart(world, model, ask):
    for name in ("a.b", "a_b", "final_result", "é" * 100):
        world.app.capability(name)(lambda name=name: name)
    world.role("r", tools=["a.b", "a_b", "final_result", "é" * 100])
    model.script = lambda r: says("ok") if r.results else calls(*[(name, {}) for name in r.tools])
    with world.open() as rt:
        rt.run(ask)
    assert model.requests[1].results == ["a.b", "a_b", "final_result", "é" * 100]
    assert all(len(name) <= 64 and name.isascii() for name in model.requests[0].tools)


def test_knowledge_is_a_tool_for_the_sources_of_the_role(world, model, ask):
    for source in ("docs", "hr"):
        world.app.knowledge(source)(lambda query, limit, source=source: [f"{source} on {query}"])
    world.role("r", knowledge=["docs"])
    searches = [("search_knowledge", {"source": each, "query": "q"}) for each in ("docs", "hr")]
    model.script = [calls(*searches), says("ok")]
    with world.open() as rt:
        rt.run(ask)
    found, refused = model.requests[1].results
    assert found == '["docs on q"]'
    assert "'hr' is not one of ['docs']" in refused


def test_a_search_is_not_denied_by_a_worker_that_leaves_it_to_others(
    world, model, ask, monkeypatch
):
    """A standby lacks the app's async handlers. This worker does so as it checks the step."""
    options, lacks = ActorHost.options, ["#knowledge"]
    monkeypatch.setattr(
        ActorHost, "options", lambda s, n: lacks.remove(n) if n in lacks else options(s, n)
    )
    world.app.knowledge("docs")(lambda query, limit: [query])
    world.role("r", knowledge=["docs"])
    model.script = [calls(("search_knowledge", {"source": "docs", "query": "q"})), says("ok")]
    with world.open() as rt:
        rt.run(ask)
    assert (model.requests[1].results, lacks) == (['["q"]'], [])


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_that_needs_approval_parks_the_run(world, model, ask, approved):
    world.role("r", tools=["work"])
    model.script = [calls(("work", {"name": "a", "value": "paid"})), says("ok")]
    with world.open(policy=Policy(require_approval=["work"])) as rt:
        info = rt.start(ask, id="run").drive()
        assert (info.status, info.waiting_for[0].kind) == ("waiting", "approval")
    assert world.names() == []
    with world.open() as rt:
        run = rt.get("run")
        run.approve() if approved else run.reject()
        assert run.result()["output"] == "ok"
    assert ("paid" if approved else "Rejected") in model.requests[1].results[0]
    assert (len(model.requests), len(world.names())) == (2, approved)


def test_structured_output_is_asked_for_until_it_fits(world, model, ask):
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    world.role("r", output=schema)
    answers = [calls(("final_result", {"sum": each})) for each in ("five", 5)]
    model.script = [says("It is five."), *answers]
    with world.open() as rt:
        assert rt.run(ask)["output"] == {"sum": 5}
    assert "in a tool call" in model.requests[1].said[-1][1]
    assert "$.sum: 'five' is not of type 'integer'" in model.requests[2].results[0]


def test_an_output_schema_may_refer_to_itself_and_have_javascripts_patterns(world, model, ask):
    fields = {"name": {"type": "string", "pattern": r"^\p{L}+$"}, "next": {"$ref": "#/$defs/n"}}
    node = {"type": "object", "properties": fields}
    world.role("r", output={**node, "$defs": {"n": node}})
    model.script = [calls(("final_result", {"next": {"name": name}})) for name in ("1", "é")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == {"next": {"name": "é"}}


@pytest.mark.parametrize("budget", [{"max_turns": 3}, {"max_tokens": 40}])
def test_a_budget_ends_a_model_that_goes_on(world, model, ask, budget):
    world.role("r", tools=["work"], **budget)
    model.script = lambda _: calls(("work", {"name": "a"}))
    with world.open() as rt:
        error = failure(rt, ask)
    assert error.type == "AgentBudgetExceeded"
    assert next(iter(budget)) in error.message
    assert error.data == {"usage": {"turns": 3, "input_tokens": 30, "output_tokens": 15}}
    assert (len(model.requests), len(world.names())) == (3, 2)


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(world, model, ask):
    world.role("r", backoff=0)
    model.script = [fails(429, retry_after_ms=300), says("ok")]
    with world.open() as rt:
        run = rt.start(ask)
        assert run.result()["usage"]["turns"] == 1
        assert [chunk["after"] for chunk in progress(rt, run) if "retry" in chunk] == [0.3]
    assert model.requests[1].at - model.requests[0].at >= 0.3


def test_a_long_retry_after_is_a_durable_timer(world, model, ask):
    world.role("r")
    model.script = [fails(429, retry_after=3600)]
    with world.open() as rt:
        run = rt.start(ask)
        until(lambda: model.requests)
        machine = rt.get(run.report().history.children[0])
        (timer,) = until(lambda: [w for w in machine.info().waiting_for if w.kind == "timer"])
    assert timer.until >= model.requests[0].at + 3600


@pytest.mark.parametrize("drop", ["abruptly", "quietly"])
def test_a_dropped_stream_is_tried_again_and_leaves_nothing_behind(world, model, ask, drop):
    world.role("r", backoff=0)
    model.script = [says("hal", drop=drop), says(drop=drop), says("whole")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == "whole"
    assert model.requests[2].said == [("user", "Add them.")]


def test_attempts_are_bounded_pauses_double_and_the_client_adds_none(world, model, ask):
    world.role("r", attempts=3, backoff=0.02)
    model.script = lambda _: fails(503)
    with world.open() as rt:
        run = rt.start(ask)
        error = run.wait().error
        first, second = [chunk["after"] for chunk in progress(rt, run)]
    assert error.type == "ModelError"
    assert "failed 3 times" in error.message
    assert len(model.requests) == 3
    assert 0.015 <= first <= 0.02 < 0.03 <= second <= 0.04


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_an_answer_that_was_cut_short_is_an_error(world, model, ask, finish):
    world.role("r")
    model.script = [says("The answer is", finish=finish)]
    with world.open() as rt:
        assert f"cut short ({finish})" in failure(rt, ask).message


def test_no_call_runs_from_a_reply_that_was_cut_short(world, model, ask):
    world.role("r", tools=["work"])
    model.script = [calls(("work", {"name": "a"}), finish="length"), says("ok")]
    with world.open() as rt:
        rt.run(ask)
    assert "cut off" in model.requests[1].results[0]
    assert world.names() == []


def test_a_request_that_hangs_is_tried_again(world, model, ask):
    gate = threading.Event()
    world.role("r", timeout=1, backoff=0)
    model.script = [says("late", gate=gate), says("ok"), says("ok")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == "ok"
    gate.set()


def test_a_refused_key_is_not_tried_again_or_stored(world, model, ask, monkeypatch, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level("INFO", "ripresa")
    world.role("r", api_key_env="MY_KEY")
    model.script = [fails(401, f"Incorrect key: {KEY}")]
    with world.open() as rt:
        assert "Incorrect key: [secret]" in failure(rt, ask).message
    assert [request.headers["authorization"] for request in model.requests] == [f"Bearer {KEY}"]
    assert KEY not in caplog.text
    assert KEY.encode() not in world.stored_bytes()


@pytest.mark.parametrize("variable", [None, "MY_KEY"])
@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
def test_a_providers_own_key_never_goes_to_another_server(
    world, model, ask, monkeypatch, provider, variable
):
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
        monkeypatch.setenv(f"ANTHROPIC_{name}", KEY)
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"X-Gateway-Key: {KEY}\nAuthorization: Bearer {KEY}")
    monkeypatch.setenv("MY_KEY", "for-this-server")
    server = {"base_url": model.url} if provider == "anthropic" else {}
    extra = {"extra_headers": {"X-Mine": "kept"}}
    world.role(
        "r", model=f"{provider}:scripted", api_key_env=variable, model_settings=extra, **server
    )
    model.script = [says("ok")]
    with world.open() as rt:
        rt.run(ask)
    sent = model.requests[0].headers
    assert [name for name, value in sent.items() if KEY in value] == []
    assert sent["x-mine"] == "kept" and ("for-this-server" in str(sent)) == bool(variable)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"api_key_env": "NOT_SET"}, "the variable NOT_SET is not set"),
        ({"model": "nobody:m"}, "nobody"),
        ({"tools": ["nothing"]}, "its tool 'nothing' is not a capability"),
        ({"output": {"type": "object", "required": 1}}, "not a JSON Schema"),
    ],
)
def test_a_role_that_cannot_work_says_why(world, model, settings, problem):
    world.role("r", **settings)
    program = world.program("python", "ctx.agent(ctx.params)")
    with world.open() as rt:
        assert problem in failure(rt, program, {"role": "r", "prompt": "p"}).message
    assert model.requests == []


def test_a_missing_extra_names_itself(world, model, ask, monkeypatch):
    monkeypatch.delitem(sys.modules, "ripresa.agents.runner", raising=False)
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    world.role("r")
    with world.open() as rt:
        assert "the extra agents" in failure(rt, ask).message
