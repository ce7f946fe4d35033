"""A conversation is summarised before the model's context is full."""

import json
import re
from dataclasses import replace

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from support.models import TOKENS_IN, calls, fails, says

from ripresa import Limits, Policy

PAGE = "word " * 200  # 250 tokens
TASK = 'return ctx.agent(role="r", prompt="Read on.")'
IN_A_SESSION = 'return ctx.agent(role="r", prompt="Read on.", session="s")'


def asks_for_summary(request):
    return "Summarise the conversation" in (request.said[0][1] or "")


def pages_in(text):
    return sorted({int(number) for number in re.findall(r"page-(\d+)", text)})


def size(request):
    return len(json.dumps(request.body["messages"])) // 4


def summary_of(request):
    return says("Seen: " + " ".join(f"page-{n}" for n in pages_in(str(request.said))))


def reader(last, summarise=summary_of, window=None, overflow=None):
    """Asks for the first page that it has not seen, so a page that is lost is asked for again."""

    def script(request):
        if window and size(request) > window:
            return overflow or fails(400, "This model's maximum context length is small.")
        if asks_for_summary(request):
            return summarise(request)
        asked = [c["id"] for m in request.body["messages"] for c in m.get("tool_calls", ())]
        assert asked == [m["tool_call_id"] for m in request.body["messages"] if m["role"] == "tool"]
        seen = pages_in(str(request.said))
        page = next(n for n in range(last + 1) if n not in seen)
        value = {"name": str(page), "value": f"page-{page} {PAGE}"}
        return says("done") if page == last else calls(("work", value))

    return script


def summaries(model):
    return [request for request in model.requests if asks_for_summary(request)]


def run(world, body=TASK, **options):
    with world.open() as rt:
        return rt.run(world.program("python", body), **options)


def session_of(world):
    with world.client() as rt:
        (session,) = rt.entities("ripresa.session")
        return rt.entity("ripresa.session", session.key).state()


@pytest.mark.parametrize("body", [TASK, IN_A_SESSION])
def test_a_long_task_is_compacted_and_keeps_its_prompt_and_recent_turns(world, model, body):
    world.role("r", tools=["work"], context_window=4000, max_turns=21)
    model.script = reader(20)
    result = run(world, body)
    assert world.names() == [str(n) for n in range(20)] and len(summaries(model)) >= 2
    assert max(map(size, model.requests)) < 4000
    after = model.requests[model.requests.index(summaries(model)[-1]) + 1]
    assert after.said[0] == ("user", "Read on.") and "Seen: page-0" in after.said[1][1]
    assert after.results and all(PAGE in each for each in after.results)
    assert result["usage"]["turns"] == 21
    assert result["usage"]["input_tokens"] == TOKENS_IN * len(model.requests)
    if body == IN_A_SESSION:
        assert f"page-0 {PAGE}" not in str(session_of(world))


def test_the_tasks_of_a_session_are_compacted(world, model):
    world.role("r", context_window=4000)
    model.script = lambda request: summary_of(request) if asks_for_summary(request) else says(PAGE)
    body = """
        for n in range(20):
            ctx.agent(role="r", prompt=f"page-{n}", session="s")
        return ctx.read_session("s")
    """
    first, *rest = run(world, body)
    assert summaries(model) and max(map(size, model.requests)) < 4000
    prompts = [each["content"] for each in rest[::2]]
    assert [f"page-{n}" for n in range(20)][-len(prompts) :] == prompts
    assert pages_in(first["content"] + str(prompts)) == list(range(20))
    assert len(session_of(world)["usage"]) <= len(prompts) < 20


def test_a_seed_of_many_windows_is_summarised_piece_by_piece(world, model):
    world.role("r", tools=["work"], context_window=2000)
    model.script = reader(30, window=2000)
    roles = ["user", "assistant"] * 15
    seed = [{"role": role, "content": f"page-{n} {PAGE}"} for n, role in enumerate(roles)]
    seed[7]["content"] += PAGE * 20  # This alone is larger than the window.
    assert run(world, f'ctx.replace_session("s", {seed})\n{IN_A_SESSION}')["output"] == "done"
    assert world.names() == [] and max(map(size, model.requests)) <= 2000


@pytest.mark.parametrize(
    "overflow",
    [None, fails(400, "the request exceeds the available context size"), fails(413)],
)
def test_a_provider_that_finds_the_context_too_long_gets_a_shorter_one(world, model, overflow):
    world.role("r", tools=["work"], attempts=1)
    model.script = reader(10, window=2000, overflow=overflow)
    assert run(world)["output"] == "done"
    assert world.names() == [str(n) for n in range(10)] and summaries(model)


def test_images_are_compacted_before_they_fill_the_store(world, model):
    world.role("r")
    model.script = lambda request: says("Seen.")
    body = """
        image = {"type": "image", "data": "AAAA" * 10_000, "mimeType": "image/png"}
        for _ in range(9):
            ctx.agent(role="r", prompt=[image], session="s")
    """
    with world.open(limits=Limits(value_bytes=300_000)) as rt:
        rt.run(world.program("python", body))
    assert summaries(model) and "[an image]" in summaries(model)[0].said[1][1]


def test_anthropics_refusal_of_a_long_prompt_is_met_with_a_summary(world, model):
    world.role("r", model="anthropic:scripted", base_url=model.url, tools=["work"])
    turn, too_long = calls(("work", {"name": "a"})), fails(400, "prompt is too long: 9 tokens > 8")
    model.script = [turn, turn, too_long, says("The gist."), says("done")]
    assert run(world)["output"] == "done"
    prompt, reply, results = model.requests[-1].body["messages"]
    assert "Read on." in str(prompt) and "The gist." in str(prompt)
    thought, call = reply["content"]
    assert thought["signature"] == "signed" and results["content"][0]["tool_use_id"] == call["id"]


def test_a_prompt_that_can_never_fit_fails_at_once(world, model):
    world.role("r")
    model.script = reader(1, window=1)
    with world.open() as rt:
        error = rt.start(world.program("python", TASK)).wait().error
    assert error.type == "ModelError" and "maximum context" in error.message
    assert len(model.requests) == 1


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize(
    ("settings", "compacts"),
    [
        ({"model": "openai-chat:gpt-4"}, True),  # 8,192 tokens
        ({"model": "openai-chat:gpt-4", "compact": False}, False),
        ({"model": "openai-chat:gpt-4", "context_window": 50_000}, False),
        ({}, False),
    ],
)
def test_the_window_is_the_librarys_and_the_count_the_providers(world, model, settings, compacts):
    world.role("r", tools=["work"], **settings)
    usage, script = {"prompt_tokens": 6000, "completion_tokens": 1}, reader(6)
    model.script = lambda r: replace(script(r), usage=usage if len(r.results) == 5 else None)
    assert run(world)["output"] == "done"
    assert len(summaries(model)) == compacts


@pytest.mark.parametrize("bad", [says("Seen: no", finish="length"), fails(400), fails(503)])
def test_a_summary_that_fails_loses_nothing(world, model, bad):
    world.role("r", tools=["work"], context_window=4000, backoff=0.01)
    model.script = reader(7, lambda r: bad if len(summaries(model)) == 1 else summary_of(r))
    assert run(world, IN_A_SESSION)["usage"]["turns"] == 8
    assert world.names() == [str(n) for n in range(7)] and len(summaries(model)) == 2


def test_a_task_whose_summary_keeps_failing_can_be_retried(world, model):
    world.role("r", tools=["work"], context_window=4000, attempts=2, backoff=0.01)
    model.script = reader(6, lambda _: fails(503))
    with world.open() as rt:
        started = rt.start(world.program("python", IN_A_SESSION))
        assert "2 times: while summarising" in started.wait().error.message
        model.script = reader(6)
        started.retry()
        assert started.result()["output"] == "done"
    assert world.names() == [str(n) for n in range(6)]


@pytest.mark.parametrize("limit", ["role", "policy"])
def test_a_summary_counts_against_the_budgets(world, model, limit):
    budget = {"max_tokens": 500_000}
    world.role("r", tools=["work"], context_window=4000, **(budget if limit == "role" else {}))
    usage = {"prompt_tokens": 500_000, "completion_tokens": 1}
    model.script = reader(20, lambda request: replace(summary_of(request), usage=usage))
    with world.open() as rt:
        policy = Policy(**budget) if limit == "policy" else None
        error = rt.start(world.program("python", TASK), policy=policy).wait().error
    assert "max_tokens" in error.message and asks_for_summary(model.requests[-1])


def test_a_users_agent_keeps_its_system_prompt_its_approvals_and_its_secrets(world):
    seen, read = [], []

    def reply(messages, info):
        seen.append(text := str(messages))
        pages = pages_in(text)
        if "Summarise the conversation" in text:
            return ModelResponse([TextPart(" ".join(f"page-{n}" for n in pages))])
        assert messages[0].parts[0].content == "Be brief."
        if "Read on." not in text or len(pages) == 4:
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart("page", {"n": len(pages)}, f"id{len(pages)}")])

    def redact(messages):
        def clean(part):
            is_result = isinstance(part, ToolReturnPart)
            return replace(part, content=part.content.replace("4111", "")) if is_result else part

        return [replace(each, parts=[*map(clean, each.parts)]) for each in messages]

    hooks = [ProcessHistory(redact)]
    agent = Agent(FunctionModel(reply), system_prompt="Be brief.", capabilities=hooks)

    @agent.tool_plain(requires_approval=True)
    def page(n: int) -> str:
        read.append(n)
        return f"page-{n} card-4111 {PAGE * 2}"

    world.role("r", agent=agent, context_window=2000)
    body = f'ctx.agent(role="r", prompt="Hello.", session="s")\n{IN_A_SESSION}'
    with world.open() as rt:
        started = rt.start(world.program("python", body))
        for _ in range(4):
            started.drive()
            started.approve(by="me")
        assert started.drive().status == "completed"
    assert read == [0, 1, 2, 3] and any("Summarise" in text for text in seen)
    assert not any("card-4111" in text for text in seen)


def test_a_kill_at_any_stage_repeats_no_summary_that_was_stored(world, model):
    world.repo()
    world.role("r", tools=["work"], context_window=1000)
    model.script = reader(2)
    world.kill_at_every_stage(world.program("python", IN_A_SESSION))
    with world.client() as rt:
        assert rt.get("run").result()["usage"]["input_tokens"] == TOKENS_IN * 4
    # Each request is cut off once before its reply is stored, and no later kill repeats it.
    assert len(summaries(model)) == 2
    assert len(model.requests) == 8
