"""What is sent to a provider and read from it: caching, refusals, images, thoughts and spans."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.models import calls, fails, says
from support.runs import failure

from ripresa.agents import client, live

CLAUDE = "anthropic:claude-sonnet-5-6"
# The first bytes of a PNG file, and then some whose base64 differs in the alphabet for URLs.
PNG = "iVBORw0KGgr7//77"
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


@pytest.fixture
def ask(world):
    return world.program("python", 'return ctx.agent(role="r", prompt=ctx.params or "Go.")')


def claude(world, name="r", **settings):
    world.role(name, model=CLAUDE, base_url=world.url, **settings)


@pytest.mark.parametrize("settings", [{}, {"cache": False}])
def test_prompts_are_cached_unless_the_role_says_not_to(world, model, ask, settings):
    claude(world, model_settings=settings, instructions="Be brief.")
    model.script = [says("ok")]
    with world.open() as rt:
        rt.run(ask)
    assert ("cache_control" in json.dumps(model.requests[0].body)) == (not settings)


def test_cached_tokens_are_counted_apart_and_reading_them_uses_no_budget(world, model, ask):
    claude(world, tools=["work"], max_tokens=1000)
    use = ("work", {"name": "a"})
    model.script = [calls(use, cached=(0, 900)), calls(use, cached=(900, 0)), says("ok")]
    with world.open() as rt:
        usage = rt.run(ask)["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (30, 15)
    assert (usage["cache_read_tokens"], usage["cache_write_tokens"]) == (900, 900)


@pytest.mark.parametrize("is_claude", [True, False])
def test_a_refusal_keeps_its_reason(world, model, ask, is_claude):
    claude(world) if is_claude else world.role("r")
    model.script = [says(refusal="That is not for me.")]
    with world.open() as rt:
        error = failure(rt, ask)
    assert error.type == "ModelError" and "That is not for me." in error.message


@pytest.mark.filterwarnings("ignore:.*rejected a replayed thinking block")
def test_thoughts_that_are_bound_to_another_role_cost_one_refusal(world, model):
    def script(request):
        thoughts = "signed" in json.dumps(request.body["messages"])
        drops = "drop_block" in json.dumps(request.body.get("thinking"))
        if thoughts and not drops:
            return fails(400, "The block is bound to a different conversation")
        dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "m"}
        more = {"message": {"input_transformations": [dropped]}} if drops else {}
        is_last = len(model.requests) != 3
        return says("ok", **more) if is_last else calls(("work", {"name": "a"}), **more)

    claude(world, "a", instructions="Plan.")
    claude(world, "b", instructions="Build.", tools=["work"])
    model.script = script
    body = 'for role in ["a", "b", "b"]: ctx.agent(role=role, prompt="p", session="s")'
    with world.open() as rt:
        rt.run(world.program("python", body))
    assert len(model.requests) == 4 + 1


@pytest.mark.parametrize("linger", [0, 30], ids=["resumed", "in-memory"])
def test_a_prompt_and_a_result_hold_images(world, model, ask, monkeypatch, linger):
    monkeypatch.setattr(live, "LINGER_SECONDS", linger)
    drawing = {**IMAGE, "mimeType": "image/svg+xml"}
    world.app.capability("one")(lambda: IMAGE)
    world.app.capability("two")(lambda: [{"type": "text", "text": "Look:"}, IMAGE, drawing])
    claude(world, tools=["one", "two"], model_settings={"cache": False})
    model.script = [calls(("one", {})), calls(("two", {})), calls(("one", {})), says("ok")]
    with world.open() as rt:
        rt.run(ask, ["What is it?", IMAGE])
    prompt, (one,), (two,), _ = (said for role, said in model.requests[-1].said if role == "user")
    shown = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    assert prompt == [{"type": "text", "text": "What is it?"}, shown]
    assert one["content"] == [shown]
    assert two["content"][:2] == [{"type": "text", "text": "Look:"}, shown]
    assert "image/svg+xml" in two["content"][2]["text"]


def test_a_bad_block_in_a_prompt_is_refused_with_its_place(world, model, ask):
    world.role("r")
    with world.open() as rt:
        for block, problem in [
            ({"type": "image", "url": f"{model.url}/a.png"}, "no URL is fetched"),
            ({**IMAGE, "data": "é!"}, "not base64"),
            ({**IMAGE, "mimeType": "text/html"}, "is not one of"),
        ]:
            error = failure(rt, ask, ["See.", block])
            assert error.type == "InvalidArguments"
            assert "prompt[1]: " in error.message and problem in error.message
    assert model.requests == []


def test_tasks_share_a_client_until_the_key_changes(world, model, ask, monkeypatch):
    made, make = [], client._model
    monkeypatch.setattr(client, "_model", lambda *given: made.append(make(*given)) or made[-1])
    monkeypatch.setenv("MY_KEY", "first")
    world.app.capability("rotate")(lambda: monkeypatch.setenv("MY_KEY", "second"))
    world.role("r", api_key_env="MY_KEY", tools=["rotate"])
    model.script = [says("ok"), calls(("rotate", {})), says("ok")]
    with world.open() as rt:
        rt.run(ask)
        rt.run(ask)
        assert [each.client.is_closed() for each in made] == [False, False]
    keys = [request.headers["authorization"].split()[1] for request in model.requests]
    assert keys == ["first", "first", "second"]
    assert all(each.client.is_closed() for each in made)


def test_each_request_has_a_span_under_its_attempt_with_nothing_that_was_said(
    world, model, ask, monkeypatch
):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    world.role("r", tools=["work"], instructions="private", backoff=0)
    model.script = [calls(("work", {"name": "private"})), fails(503, "private"), says("private")]
    with world.open() as rt:
        rt.run(ask, "private")
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    chats = [span for span in spans.values() if "gen_ai.request.model" in span.attributes]
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in chats] == [10, None, 10]
    parents = {spans[span.parent.span_id] for span in chats}
    assert [span.name for span in parents] == ["attempt #agent#think"] * 3
    assert not any("private" in span.to_json() for span in chats)
