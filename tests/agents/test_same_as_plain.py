"""Agents as teams write them behave as under `agent.run`, wherever their runs are resumed."""

import asyncio
import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from agents.test_own_agents import ASK
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryContent, FunctionToolset, ModelRetry, RunContext, ToolReturn
from pydantic_ai.capabilities import (
    HandleDeferredToolCalls,
    Hooks,
    ModelFallback,
    ProcessHistory,
    ResolveModelId,
    SelectModel,
)
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_core import to_jsonable_python

from ripresa.agents.live import Live

AGENTS = {}


def case(make):
    AGENTS[make.__name__] = make
    return make


def scripted(log, *replies):
    """It notes what each request says. Like some providers, it numbers the calls of each reply."""

    def reply(messages, info):
        said = replies[sum(each[0] == "request" for each in log)]
        log.append(("request", info.instructions, [_seen(p) for m in messages for p in m.parts]))
        if isinstance(said, str):
            return ModelResponse([TextPart(said)])
        return ModelResponse(
            [
                ToolCallPart(*each, f"call_{n}") if isinstance(each, tuple) else each
                for n, each in enumerate(said)
            ]
        )

    return FunctionModel(reply)


def _seen(part):
    if part.part_kind == "tool-return":
        return part.tool_name, part.outcome, part.model_response_str(), [f.data for f in part.files]
    if part.part_kind == "tool-call":
        return part.tool_name, part.args_as_dict()
    if part.part_kind == "retry-prompt":
        return part.model_response()
    return part.part_kind, to_jsonable_python(getattr(part, "content", None), bytes_mode="base64")


class Seat(BaseModel):
    row: int = Field(alias="Row", le=30)
    at: datetime = datetime(2026, 1, 1, tzinfo=UTC)


class Failed(BaseModel):
    why: str


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)
    key: str = "a-default-that-is-secret"


def returning(value):
    def make(log):
        agent = Agent(scripted(log, [("get", {})], [("get", {})], "ok"))
        agent.tool_plain(name="get")(lambda: log.append(("get",)) or value)
        return agent

    return make


PNG = BinaryContent(b"\x89PNG\xff\xfe", media_type="image/png")
for name, value in {
    "a_model": Seat(Row=1),
    "bytes": [b"abc", b"\xff"],
    "odd_values": {1: datetime(2026, 1, 1), "d": Decimal("1.10"), "s": {2}, "n": 2**80, "z": "\0é"},
    "nan": [math.nan, math.inf],
    "a_pdf": ["see", BinaryContent(b"%PDF\xff", media_type="application/pdf")],
    "more_content": ToolReturn("done", content=["look", PNG], metadata={"at": Seat(Row=2)}),
}.items():
    AGENTS[f"returns_{name}"] = returning(value)


@case
def union_output_and_validator(log):
    seat = "final_result_Seat"
    model = scripted(log, "hm", [(seat, {"Row": 99})], [(seat, {"Row": 13})], [(seat, {"Row": 2})])
    agent = Agent(model, output_type=[Seat, Failed], retries=5)

    @agent.output_validator
    def lucky(seat):
        if seat.row == 13:
            raise ModelRetry("unlucky")
        return seat

    return agent


@case
def tool_retries(log):
    model = scripted(
        log, [("f", {"n": "x"})], [("f", {"n": 0}), ("nope", {})], [("f", {"n": 1})], "ok"
    )
    agent = Agent(model, retries=5)

    @agent.tool_plain
    async def f(n: int) -> int:
        log.append(("f", n))
        if not n:
            raise ModelRetry("not zero")
        return n

    return agent


@case
def changes_its_deps(log):
    model = scripted(log, [("add", {"item": "a"})], [("add", {"item": "b"})], "ok")
    agent = Agent(model, deps_type=Cart)
    agent.instructions(lambda ctx: f"The cart holds {ctx.deps.items}.")

    @agent.tool
    def add(ctx: RunContext[Cart], item: str) -> int:
        ctx.deps.items.append(item)
        return len(ctx.deps.items)

    return agent


@case
def system_prompts_and_thinking(log):
    thought = ThinkingPart("hm", signature="s", provider_name="function")
    model = scripted(log, [thought, TextPart("so"), ("f", {})], [("f", {})], "ok")
    agent = Agent(model, system_prompt="One.")
    agent.system_prompt(lambda: "Two.")
    agent.system_prompt(dynamic=True)(lambda: "Three.")
    agent.tool_plain(name="f")(lambda: 1)
    return agent


@case
def reads_the_prompt(log):
    agent = Agent(scripted(log, [("f", {})], [("f", {})], "ok"))
    agent.instructions(lambda ctx: f"They asked: {ctx.prompt}")
    agent.tool(name="f")(lambda ctx: ctx.prompt)
    return agent


@case
def delegates(log):
    inner = Agent(
        FunctionModel(lambda m, i: log.append(("inner",)) or ModelResponse([TextPart("j")]))
    )
    agent = Agent(scripted(log, [("joke", {})], [("joke", {})], "ok"))

    @agent.tool
    async def joke(ctx: RunContext) -> str:
        return (await inner.run("x", usage=ctx.usage)).output

    return agent


@case
def composed_toolsets(log):
    tools = FunctionToolset()
    tools.add_function(lambda n: log.append(("f", n)) or n, name="f")
    model = scripted(log, [("a_f", {"n": 1})], [("g", {"n": 2})], "ok")
    return Agent(model, toolsets=[tools.prefixed("a"), tools.renamed({"g": "f"})])


@case
def trims_its_history(log):
    model = scripted(log, *[[("f", {"n": n})] for n in range(4)], "ok")
    agent = Agent(model, capabilities=[ProcessHistory(lambda all: all[:1] + all[1:][-2:])])
    agent.tool_plain(name="f")(lambda n: log.append(("f", n)) or n)
    return agent


def down(messages, info):
    raise ModelHTTPError(503, "scripted")


def choosing(capability, first=None):
    def make(log):
        chosen = capability(scripted(log, [("f", {})], "ok"))
        agent = Agent(first or FunctionModel(down), capabilities=[chosen], defer_model_check=True)
        agent.tool_plain(name="f")(lambda: log.append(("f",)))
        return agent

    return make


def swapping(model):
    async def swap(ctx, request_context):
        return replace(request_context, model=model)

    return Hooks(before_model_request=swap)


AGENTS["falls_back"] = choosing(ModelFallback)
AGENTS["selects_a_model"] = choosing(lambda model: SelectModel(lambda ctx: model))
AGENTS["resolves_a_name"] = choosing(lambda model: ResolveModelId(lambda *_, **__: model), "ours")
AGENTS["swaps_the_model"] = choosing(swapping)


@case
def approves_by_itself(log):
    handler = HandleDeferredToolCalls(
        lambda ctx, requests: requests.build_results(approve_all=True)
    )
    agent = Agent(scripted(log, [("f", {})], [("f", {})], "ok"), capabilities=[handler])
    agent.tool_plain(name="f", requires_approval=True)(lambda: log.append(("f",)))
    return agent


@case
def enqueues(log):
    agent = Agent(scripted(log, [("f", {})], [("g", {})], "ok", "done"))
    agent.tool(name="f")(lambda ctx: ctx.enqueue("and this") and None)
    agent.tool(name="g")(lambda ctx: None)
    return agent


@case
def answers_beside_a_call(log):
    agent = Agent(scripted(log, [("f", {}), ("final_result", {"why": "x"})]), output_type=Failed)
    agent.tool_plain(name="f")(lambda: log.append(("f",)))
    return agent


@case
def odd_output(log):
    def out(n: int):
        return {"big": 2**n, "b": b"\xff", "z": "\0"}

    return Agent(scripted(log, [("final_result", {"n": 80})]), output_type=out)


@pytest.mark.parametrize("name", AGENTS)
def test_it_says_and_does_the_same(world, monkeypatch, name):
    expected = []
    plain = asyncio.run(AGENTS[name](expected).run("p", deps=Cart()))
    agent = AGENTS[name](log := [])
    world.role("r", agent=agent)
    deps = {} if agent.deps_type is Cart else None
    ask = world.program("python", f'return ctx.agent(role="r", prompt="p", deps={deps})')
    with world.open() as rt:
        for _ in ("in memory", "resumed at every phase"):
            run = rt.start(ask)
            assert run.result()["output"] == to_jsonable_python(plain.output, bytes_mode="base64")
            assert log == expected
            assert run.usage().total.requests == sum(each[0] == "request" for each in log)
            log.clear()
            monkeypatch.setattr(Live, "keep", lambda live: live._cancel() or "lost")
    assert Cart.key.encode() not in world.stored_bytes()


def test_halves_of_surrogate_pairs_are_replaced(world):
    agent = Agent(scripted(log := [], [TextPart("a\ud83d"), ("ls", {})], "ok"))
    agent.tool_plain(name="ls")(lambda: ["b\udcff"])
    world.role("r", agent=agent)
    with world.open() as rt:
        assert rt.run(world.program("python", ASK))["output"] == "ok"
    assert log[-1][2][-1][:2] == ("ls", "success")
