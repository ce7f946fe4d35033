"""A program reads and replaces a session."""

import json
import threading

import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support.models import calls, fails, says
from support.runs import until

from ripresa.agents import history
from ripresa.protocol.errors import Refused

SAY = """
def say(ctx, prompt):
    return ctx.agent(role="r", prompt=prompt, session="s")["output"]
"""
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
CALL = {"id": "1", "name": "work", "arguments": '{"name":"a"}'}
ASKS = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "né"}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def texts(request):
    return [text for _, text in request.said]


@pytest.fixture(autouse=True)
def _role(world, model):
    world.role("r", tools=["work"])
    model.script = lambda request: says(texts(request)[-1].upper())


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_a_seeded_session_reaches_the_model_and_reads_back(world, model, language):
    seed = [assistant("Hello."), user("a"), ASKS, RESULT, assistant("A"), user("unanswered")]
    task = 'role="r", prompt="b", session="s"'
    task = task if language == "python" else '{role: "r", prompt: "b", session: "s"}'
    body = f"""
        ctx.replace_session("s", {json.dumps(seed)})
        ctx.agent({task})
        return [ctx.read_session("s"), ctx.read_session("unused")]
    """
    with world.open() as rt:
        read = rt.run(world.program(language, body))
    assert texts(model.requests[0]) == ["Hello.", "a", None, "né", "A", "unanswered", "b"]
    assert read == [[*seed, user("b"), assistant("B")], []]


def test_the_conversation_of_a_users_agent_is_handed_to_another_run(world, model):
    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("flaky", {}, "1")])
        return ModelResponse([TextPart("A")])

    def flaky() -> str:
        raise ModelRetry("not now")

    world.role("own", agent=Agent(FunctionModel(reply), tools=[flaky], system_prompt="Be brief."))
    first = 'ctx.agent(role="own", prompt="a", session="s")\nreturn ctx.read_session("s")'
    second = 'ctx.replace_session("s", ctx.params["messages"])\nreturn say(ctx, "b")'
    with world.open() as rt:
        messages = rt.run(world.program("python", first))
        assert rt.run(world.program("python", second, top=SAY), {"messages": messages})
    assert texts(model.requests[0])[:5] == ["a", None, '{"error":"not now"}', "A", "b"]
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[2] == RESULT | {"content": "not now", "is_error": True}


def test_each_takes_its_turn_among_the_tasks(world, model):
    gate = threading.Event()
    model.script = lambda request: says(texts(request)[-1].upper(), gate=gate)
    body = """
        def after(signal, fn):
            return lambda: [ctx.wait_signal(signal), fn()][1]

        return ctx.parallel([
            lambda: say(ctx, "a"),
            after("1", lambda: ctx.read_session("s")),
            after("2", lambda: ctx.replace_session("s", [{"role": "user", "content": "new"}])),
            after("3", lambda: say(ctx, "b")),
        ])
    """
    with world.open() as rt:
        run = rt.start(world.program("python", body, top=SAY))
        until(lambda: model.requests)
        session = rt.entity("ripresa.session", rt.entities("ripresa.session")[0].key)
        for place in (1, 2, 3):
            run.signal(str(place))
            until(lambda place=place: len(session.state()["line"]) > place)
        gate.set()
        assert run.result() == ["A", [user("a"), assistant("A")], None, "B"]
    assert texts(model.requests[1]) == ["new", "b"]


def test_a_task_that_is_retried_after_a_replacement_is_whole(world, model):
    gate = threading.Event()
    model.script = [calls(("work", {"name": "w"}), gate=gate), fails(400), says("A"), says("B")]
    body = """
        def replace():
            ctx.wait_signal("go")
            ctx.replace_session("s", [{"role": "user", "content": "new"}])

        ctx.parallel([lambda: say(ctx, "a"), replace])
        say(ctx, "b")
    """
    with world.open() as rt:
        run = rt.start(world.program("python", body, top=SAY))
        until(lambda: model.requests)
        run.signal("go")
        session = rt.entity("ripresa.session", rt.entities("ripresa.session")[0].key)
        until(lambda: len(session.state()["line"]) == 2)
        gate.set()
        assert run.wait().status == "failed"
        run.retry()
        run.result()
    assert texts(model.requests[-1]) == ["new", "a", None, "null", "A", "b"]


def test_a_refused_replacement_changes_nothing(world):
    body = f"""
        say(ctx, "a")
        try:
            ctx.replace_session("s", {[user("x"), ASKS]})
        except Exception as error:
            return [error.type, str(error), ctx.read_session("s")]
    """
    with world.open() as rt:
        kind, text, read = rt.run(world.program("python", body, top=SAY))
    assert kind == "InvalidArguments" and "messages[1].tool_calls[0]: the call '1' has no" in text
    assert read == [user("a"), assistant("A")]


def test_a_fork_does_not_silently_lose_a_replacement(world):
    with world.open() as rt:
        run = rt.start(world.program("python", 'ctx.replace_session("s", [])\nctx.sleep(0)'))
        run.result()
        with pytest.raises(Refused, match="began a session"):
            run.fork(1)


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([ASKS, user("a"), RESULT], "messages[0].tool_calls[0]: the call '1' has no result"),
        ([user("a"), RESULT], "messages[1]: no call with the id '1'"),
        ([ASKS, RESULT, RESULT], "messages[2]: no call with the id '1'"),
        ([ASKS | {"tool_calls": [CALL, CALL]}], "messages[0].tool_calls[1]: another call has"),
        ([ASKS | {"tool_calls": [{"id": "1"}]}], "messages[0].tool_calls[0]: Object missing"),
        ([{"role": "system", "content": "a"}], "messages[0]: its role must be"),
        ([user("a"), user(" ")], "messages[1]: its content is empty"),
        ([assistant(None)], "messages[0]: its content is empty"),
        ([user(3)], "messages[0].content: Expected"),
        ([user(["a", IMAGE | {"data": "?"}])], "messages[0].content[1]: its data"),
        ([user("a") | {"text": "b"}], "messages[0]: Object contains unknown field `text`"),
        (["a"], "messages[0]: Expected `object`"),
    ],
)
def test_a_malformed_conversation_is_refused_with_the_place(messages, problem):
    with pytest.raises(Refused) as refusal:
        history.parts_of(messages)
    assert str(refusal.value).startswith(problem)


def test_images_errors_and_replies_in_a_row_read_back_as_given():
    picture = [{"type": "text", "text": "see"}, IMAGE]
    failed = RESULT | {"content": picture, "is_error": True}
    messages = [user(picture), assistant("a"), ASKS, failed]
    assert history.messages_of(history.parts_of(messages)) == messages
