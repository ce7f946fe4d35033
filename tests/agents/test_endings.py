"""Which endings of a model's stream count as a reply."""

import pytest
from support.models import TOKENS_IN, TOKENS_OUT, calls, says
from support.runs import failure

BAD_ENDINGS = {
    "openai-chat": ["abort", "error", "insufficient_system_resource"],
    "openai": ["failed", "cancelled", "incomplete", "steered", "novel"],
    "anthropic": ["pause_turn", "compaction", "schema_enforcement_failed", "novel"],
}
PROVIDERS = ["openai-chat", "openai", "anthropic"]


@pytest.fixture
def ask(world):
    return world.program("python", 'return ctx.agent(role="r", prompt="Go.")')


@pytest.fixture
def paid(world):
    amounts = []

    @world.app.capability("pay")
    def pay(amount: int = 100) -> None:
        amounts.append(amount)

    return amounts


def role(world, provider, **settings):
    url = world.url if provider == "anthropic" else f"{world.url}/v1"
    world.role("r", model=f"{provider}:a/scripted", base_url=url, backoff=0, **settings)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_nothing_is_taken_from_a_stream_with_a_bad_ending(world, model, ask, paid, provider):
    role(world, provider, tools=["pay"], attempts=20)
    for ending in BAD_ENDINGS[provider]:
        model.script += [says("The answer is", finish=ending), calls(("pay", ""), finish=ending)]
    model.script.append(says("whole"))
    with world.open() as rt:
        result = rt.run(ask)
    assert (result["output"], result["usage"]["turns"], paid) == ("whole", 1, [])
    assert model.requests[-1].body == model.requests[0].body


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_reply_with_no_answer_is_tried_again_and_its_tokens_count(world, model, ask, provider):
    role(world, provider)
    model.script = [says(), says(thought="hm"), says(" \n"), says("whole")]
    with world.open() as rt:
        result = rt.run(ask)
    assert result["output"] == "whole"
    assert list(result["usage"].values()) == [1, 4 * TOKENS_IN, 4 * TOKENS_OUT]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (says("part", finish="abort"), "the reason 'abort'"),
        (says("I will pay.", finish="tool_calls"), "announced a tool call"),
        (says("<think>", "hm", "</think>"), "no text and no tool call"),
    ],
)
def test_the_last_failure_is_named(world, model, ask, reply, problem):
    role(world, "openai-chat", attempts=2)
    model.script = [reply, reply]
    with world.open() as rt:
        error = failure(rt, ask)
    assert error.type == "ModelError" and problem in error.message
    assert error.data["usage"]["output_tokens"] == 2 * TOKENS_OUT


@pytest.mark.parametrize(
    ("provider", "ending"), [("openai", "max_output_tokens"), ("anthropic", "max_tokens")]
)
def test_a_reply_at_its_length_limit_is_not_asked_for_again(world, model, ask, provider, ending):
    role(world, provider)
    model.script = [says("The answer is", finish=ending)]
    with world.open() as rt:
        assert "cut short (length)" in failure(rt, ask).message


def test_a_compatible_servers_own_word_for_a_good_ending_is_known(world, model, ask):
    role(world, "openai-chat")
    model.script = [says("whole", finish="eos")]
    with world.open() as rt:
        assert rt.run(ask)["output"] == "whole"


@pytest.mark.parametrize("beside", [("pay", {"amount": "x"}), ("final_result", {"paid": False})])
def test_a_final_answer_is_void_beside_a_failure_or_another(world, model, ask, paid, beside):
    role(world, "openai-chat", tools=["pay"], output={"type": "object"})
    model.script = [calls(("final_result", {"paid": True}), beside), calls(("final_result", {}))]
    with world.open() as rt:
        assert rt.run(ask)["output"] == {}
