"""A user's own Pydantic AI agent, as a role."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext
from pydantic_ai.capabilities import Hooks, ProcessEventStream, ProcessHistory
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from support.models import AgentWorld, calls, says
from support.runs import failure, until

from ripresa import AgentTask, Limits, Refused
from ripresa.agents import live
from ripresa.worker.handlers.machine import Phase

ASK = 'return ctx.agent(role="r", prompt="p", **(ctx.params or {}))'


class Verdict(BaseModel):
    total: int


@dataclass
class Customer:
    id: int


def scripted(*replies, seen=None):
    """A model whose reply depends only on how many it has given. A reply is a text, or calls."""

    def reply(messages, info):
        if seen is not None:
            seen.append(messages)
        said = replies[sum(isinstance(each, ModelResponse) for each in messages)]
        parts = [TextPart(said)] if isinstance(said, str) else [ToolCallPart(*c) for c in said]
        return ModelResponse(parts)

    return FunctionModel(reply)


def results(messages):
    return [p.content for each in messages for p in each.parts if p.part_kind == "tool-return"]


@pytest.fixture
def ask(world):
    return world.program("python", ASK)


def test_an_agent_keeps_its_tools_deps_and_output_and_is_not_changed(world, ask):
    seen, first = [], [("who", {}), ("double", {"n": 2}), ("triple", {"n": 2})]
    model = scripted(first, [("final_result", {"total": 10})], seen=seen)
    extra = FunctionToolset()
    extra.add_function(lambda n: n * 2, name="double")
    agent = Agent(
        model, deps_type=Customer, output_type=Verdict, toolsets=[extra], system_prompt="Be kind."
    )

    @agent.tool
    def who(ctx: RunContext[Customer]) -> Customer:
        return ctx.deps

    @agent.toolset
    def made_for_each_step(ctx):
        made = FunctionToolset()
        made.add_function(lambda n: n * 3, name="triple")
        return made

    before = dict(vars(agent))
    world.role("r", agent=agent, instructions="Be brief.")
    with world.open() as rt:
        result = rt.run(ask, {"deps": {"id": 7}})
        assert "deps.id" in failure(rt, ask, {"deps": {"id": "x"}}).message
    assert (result["output"], result["usage"]["turns"]) == ({"total": 10}, 2)
    assert results(seen[-1]) == [{"id": 7}, 4, 6]
    assert (seen[-1][0].parts[0].content, seen[-1][-1].instructions) == ("Be kind.", "Be brief.")
    assert vars(agent) == before
    assert asyncio.run(agent.run("p", deps=Customer(1))).output == Verdict(total=10)


def test_deps_are_the_hosts_object_or_are_made_from_the_task(world):
    agent, pool, given = Agent(scripted([("look", {})], "ok")), [object()], []
    agent.tool(name="look")(lambda ctx: given.append(ctx.deps))

    async def make(task: AgentTask):
        return task.run_id, task.deps

    world.role("r", agent=agent, deps=pool)
    world.role("made", agent=agent, deps=make)
    program = world.program("python", 'ctx.agent(prompt="p", **ctx.params)')
    with world.open() as rt:
        rt.run(program, {"role": "r"})
        rt.run(program, {"role": "made", "deps": [1]}, id="run")
        assert "its own `deps`" in failure(rt, program, {"role": "r", "deps": 1}).message
    assert given[0] is pool and given[1] == ("run", [1])


def test_its_own_tools_and_the_roles_run_at_once(world, ask):
    seen, all_begun = [], asyncio.Barrier(3)
    agent = Agent(scripted([("own", {}), ("host", {}), ("own", {})], "ok", seen=seen))

    async def meet() -> str:
        await asyncio.wait_for(all_begun.wait(), 60)
        return "met"

    agent.tool_plain(name="own")(meet)
    world.app.capability("host")(meet)
    world.role("r", agent=agent, tools=["host"])
    with world.open() as rt:
        rt.run(ask)
    assert results(seen[-1]) == ["met"] * 3


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_that_requires_approval_parks_the_run(world, ask, approved, monkeypatch):
    monkeypatch.setattr(live, "LINGER_SECONDS", 0.05)
    seen, done, closed = [], [], []
    agent = Agent(scripted([("refund", {"cents": 5}), ("look", {})], "ok", seen=seen))
    agent.tool_plain(name="refund", requires_approval=True)(lambda cents: done.append(cents))
    agent.tool_plain(name="look")(lambda: done.append("look"))

    class Held(FunctionToolset):
        async def __aexit__(self, *_):
            closed.append(len(done))

    agent.toolset(per_run_step=False)(lambda ctx: Held())
    world.role("r", agent=agent)
    with world.open() as rt:
        run = rt.start(ask)
        (wait,) = until(lambda: [w for w in run.info().waiting_for if w.kind == "approval"])
        assert 'call refund with {"cents":5}' in str(wait)
        until(lambda: 1 in closed)  # The parked task has let go of the agent's run.
        run.approve() if approved else run.reject()
        assert run.result()["output"] == "ok"
    assert (done, len(seen)) == (["look", 5] if approved else ["look"], 2)
    assert approved or "Rejected" in str(results(seen[-1]))


def test_a_retry_goes_on_from_the_tool_that_raised(world, ask):
    seen, done = [], []
    agent = Agent(scripted([("good", {})], [("bad", {})], "ok", seen=seen))
    agent.tool_plain(name="good")(lambda: done.append("good"))

    @agent.tool_plain
    def bad() -> None:
        done.append("bad")
        if done.count("bad") == 1:
            raise KeyError("down")

    world.role("r", agent=agent)
    with world.open() as rt:
        run = rt.start(ask)
        assert run.wait().error.type == "KeyError"
        run.retry()
        assert run.result()["output"] == "ok"
    assert (done, len(seen)) == (["good", "bad", "bad"], 3)


def test_a_tool_that_raises_waits_for_the_step_beside_it_which_a_retry_keeps(world, ask):
    tries, both = [], [("work", {"name": "a", "gate": "go"}), ("bad", {})]
    agent = Agent(scripted(both, "ok"))

    @agent.tool_plain
    def bad() -> None:
        world.wait_for("a")
        tries.append(None)
        if len(tries) == 1:
            raise KeyError("down")

    world.role("r", agent=agent, tools=["work"])
    with world.open() as rt:
        run = rt.start(ask)
        until(lambda: tries)
        world.release("go")
        assert run.wait().error.type == "KeyError"
        run.retry()
        assert run.result()["output"] == "ok"
    assert world.names() == ["a"]


def test_a_retry_asks_again_for_an_answer_that_was_never_good(world, ask):
    answers = ["bad", "bad", "good"]
    agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart(answers.pop(0))])))

    @agent.output_validator
    def judge(text: str) -> str:
        if text == "bad":
            raise ModelRetry("again")
        return text

    world.role("r", agent=agent)
    with world.open() as rt:
        run = rt.start(ask)
        assert run.wait().error.type == "ModelError"
        run.retry()
        assert run.result()["output"] == "good"


def test_the_roles_retries_and_budget_apply(world, ask):
    tries = []

    def reply(messages, info):
        tries.append(info.model_settings["temperature"])
        if len(tries) < 3:
            raise ModelHTTPError(503, "scripted")
        return ModelResponse([ToolCallPart("look", {})])

    agent = Agent(FunctionModel(reply))
    agent.tool_plain(name="look")(lambda: None)
    world.role("r", agent=agent, backoff=0, max_turns=2, model_settings={"temperature": 0})
    with world.open() as rt:
        error = failure(rt, ask)
    assert (error.type, error.data["usage"]["turns"], tries) == ("AgentBudgetExceeded", 2, [0] * 4)


def test_an_agent_edits_a_repo_and_shares_a_session(world):
    world.repo()
    seen, write = [], ("write_file", {"path": "a", "content": "b"})
    model = scripted([write], [("final_result", {"total": 1})], "bye", seen=seen)
    world.role("r", agent=Agent(model, output_type=Verdict, system_prompt="One."))
    world.role("next", agent=Agent(model, system_prompt="Two."))
    body = """
        ctx.agent(role="r", prompt="p", session="s", repo="shop", branch="b")
        ctx.agent(role="next", prompt="q", session="s")
    """
    with world.open() as rt:
        rt.run(world.program("python", body))
    assert world.file("a") == b"b"
    said = [getattr(part, "content", None) for each in seen[-1] for part in each.parts]
    assert said[:7] == ["Two.", "p", None, "Written.", None, "Final result processed.", "q"]


def test_an_agent_that_trims_its_history_is_resumed_whole(world, ask, monkeypatch):
    monkeypatch.setattr(live, "LINGER_SECONDS", 0)
    done = []

    def reply(messages, info):
        last = (results(messages) or [0])[-1]
        return ModelResponse([TextPart("ok") if last == 4 else ToolCallPart("add", {"n": last})])

    agent = Agent(FunctionModel(reply), capabilities=[ProcessHistory(lambda all: all[-3:])])
    agent.tool_plain(name="add")(lambda n: done.append(n) or n + 1)
    world.role("r", agent=agent)
    with world.open() as rt:
        assert rt.run(ask)["output"] == "ok"
    assert done == [0, 1, 2, 3]


def test_an_agents_own_fallback_comes_before_the_roles_retries(world, ask):
    def down(messages, info):
        raise ModelHTTPError(503, "scripted")

    world.role("r", agent=Agent(FallbackModel(FunctionModel(down), scripted("ok"))), attempts=1)
    with world.open() as rt:
        assert rt.run(ask)["output"] == "ok"


def test_an_agent_that_streams_and_only_names_its_model_has_one_client(
    world, model, ask, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    models, events = set(), []

    async def watch(ctx, stream):
        events.extend([event.event_kind async for event in stream])

    streams = [ProcessEventStream(watch)]
    agent = Agent("openai-chat:scripted", defer_model_check=True, capabilities=streams)
    agent.tool(name="look")(lambda ctx: "seen")
    make = AsyncOpenAI.__init__
    monkeypatch.setattr(
        AsyncOpenAI, "__init__", lambda s, **k: models.add(k["http_client"]) or make(s, **k)
    )
    world.role("r", agent=agent, backoff=0)
    model.script = [calls(("look", {})), calls(("look", {})), says("o", "k")]
    with world.open() as rt:
        result = rt.run(ask)
    assert (result["output"], result["usage"]["output_tokens"]) == ("ok", 15)
    assert "part_start" in events and len(models) == 1


def test_a_long_conversation_gives_each_phase_as_little_and_is_bounded(world, ask, monkeypatch):
    given, bind = [], Phase.bind
    monkeypatch.setattr(Phase, "bind", lambda s, a, c: given.append(len(a)) or bind(s, a, c))
    agent = Agent(scripted(*[[("page", {})]] * 60, "ok"))
    agent.tool_plain(name="page")(lambda: "x" * 5000)
    world.role("r", agent=agent, max_turns=100)
    monkeypatch.setattr(live, "LINGER_SECONDS", 3600)
    with world.open() as rt:
        assert rt.run(ask)["usage"]["turns"] == 61
    assert len(given) > 120 and max(given[:-1]) < 20_000
    with world.open(limits=Limits(value_bytes=200_000)) as rt:
        assert "value_bytes" in failure(rt, ask).message


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"agent": "app:agent"}, "must be a Pydantic AI Agent"),
        ({"agent": Agent(), "model": "a:b"}, "not both"),
        ({"agent": Agent(), "output": {"type": "object"}}, "`output` is for"),
        ({"model": "a:b", "deps": 0}, "`deps` is for"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(world, settings, problem):
    with pytest.raises(Refused, match=problem):
        world.app.role("r", **settings)


def test_nothing_that_has_finished_repeats_after_a_kill(world):
    command = [sys.executable, "-m", "agents.test_own_agents", world.folder]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=150)
    with world.client() as rt:
        assert rt.get("run").result()["output"] == "second"
    done = Counter((world.folder / "log").read_text().split())
    # Only what was under way has repeated.
    assert [done[each] for each in ("request0", "request1", "request2")] == [1, 2, 1]
    assert (done["quick"], done["slow"], done["heard-second"]) == (1, 2, 1)


def _host(world):
    """It is killed in a tool, in a request, and right after each result reaches the agent."""
    log = world.folder / "log"
    log.touch()

    def note(what, *, dies=False):
        is_first = what not in log.read_text().split()
        if is_first or not what.startswith("heard"):
            with log.open("a") as file:
                print(what, file=file)
        if dies and is_first:
            os.kill(os.getpid(), signal.SIGKILL)

    def reply(messages, info):
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        note(f"request{turn}", dies=turn == 1)
        both = [ToolCallPart("quick", {}), ToolCallPart("slow", {})]
        return ModelResponse([both, [TextPart("first")], [TextPart("second")]][turn])

    hooks, heard = Hooks(), asyncio.Event()
    agent = Agent(FunctionModel(reply), capabilities=[hooks])
    agent.tool_plain(name="quick")(lambda: note("quick"))

    @agent.tool_plain
    async def slow() -> None:
        await heard.wait()
        note("slow", dies=True)

    @hooks.on.after_tool_execute(tools=["quick"])
    async def hear(ctx, *, call, tool_def, args, result):
        note("heard-quick", dies=True)
        heard.set()

    @agent.output_validator
    def judge(text: str) -> str:
        note(f"heard-{text}", dies=True)
        if text == "first":
            raise ModelRetry("again")
        return text

    world.role("r", agent=agent)
    with world.open() as rt:
        rt.start(world.program("python", ASK), id="run").wait()


if __name__ == "__main__":
    import ripresa.agents.runner  # noqa: F401  Once, so that each host is only a fork.

    while host := os.fork():
        if (code := os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
    _host(AgentWorld(Path(sys.argv[1])))
