"""What durability adds to each turn of one Pydantic AI agent, in Ripresa and in DBOS.

A turn is a request to the model and a call of the agent's own tool, which gives 1 KB. Both systems
commit each of the two to SQLite. A system's own cost is its time less that of the bare agent. Both
use the library's durability interface, so an engine that stores nothing shows their common floor.
"""

import argparse
import asyncio
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from dbos import DBOS
from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
)
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

from benchmarks.systems import dbos_app
from benchmarks.wide.agents import PROGRAM, Model
from benchmarks.wide.common import python, stored_bytes, timed
from ripresa import App, Runtime

UNLIMITED = UsageLimits(request_limit=None)


class NoStorage(JournalCallableOperationBackend):
    async def execute(self, *, body, **_):
        return await body()


class EmptyEngine(BaseDurabilityCapability):
    engine_spec = DurabilityEngineSpec(
        engine_name="empty",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
    )
    in_durable_context = True

    def get_durable_operation_backend(self):
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        return NoStorage(agent_name="reader", config=config)


async def page(number: int) -> str:
    return f"{number} " + "word " * 200


async def run_bare(agent):
    return (await agent.run("Read on.", usage_limits=UNLIMITED)).output


def app_with(agent, turns):
    app = App()
    app.role("reader", agent=agent, max_turns=turns)
    return app


async def beside_dbos(folder, turns, samples):
    """They take turns, on one scripted server, so that a slow moment hits them alike."""
    server, program = Model(), python(PROGRAM)
    async with server.serving() as url:
        # Both systems do the retrying themselves.
        client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, tools=[page])
        floor = Agent(model, name="reader", tools=[page], capabilities=[EmptyEngine()])
        # DBOS runs a tool again after a crash unless it is a step.
        theirs = Agent(
            model, name="reader", tools=[DBOS.step()(page)], capabilities=[DBOSDurability()]
        )

        @DBOS.workflow()
        async def in_dbos():
            return await run_bare(theirs)

        with closing(sqlite3.connect(folder / "dbos.db")) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # quicker than its default
        await asyncio.to_thread(dbos_app.launch, f"sqlite:///{folder / 'dbos.db'}")
        async with client, Runtime(app_with(agent, turns), folder / "short.db") as rt:
            ways = {
                "bare": lambda: run_bare(agent),
                "An empty engine": lambda: run_bare(floor),
                "Ripresa": lambda: rt.run(program),
                "DBOS": in_dbos,
            }
            times = {name: [] for name in ways}
            for _ in range(samples + 1):  # The first is a warm-up.
                for name, way in ways.items():
                    server.turns_left = turns
                    times[name].append(await timed(way(), "The end.") / turns * 1e3)
        await asyncio.to_thread(DBOS.destroy)
    bare = times.pop("bare")[1:]
    yield f"bare agent, {turns} turns", f"{median(bare):.2f} ms a turn"
    own = {
        name: median(total - base for total, base in zip(taken[1:], bare, strict=True))
        for name, taken in times.items()
    }
    for name, cost in own.items():
        yield f"{name}'s own cost", f"{cost:.2f} ms a turn"
    yield "Ripresa's over DBOS's", f"{own['Ripresa'] / own['DBOS']:.2f}"


async def long_conversation(folder, turns):
    """The library's own work for a turn grows with the conversation, and would drown the rest.

    So the model is a function, and it lets the bare agent and Ripresa's have one turn each in turn.
    """
    names = ("bare", "Ripresa")
    times = {name: [] for name in names}
    may_go = {name: asyncio.Semaphore(0) for name in names}
    sizes = []

    def agent_for(name, other):
        began = None

        async def reply(messages, info):
            nonlocal began
            if began is not None:
                times[name].append((time.perf_counter() - began) * 1e3)
            turn = len(times[name])
            if name == "Ripresa" and turn in (turns // 10, turns):
                sizes.append(stored_bytes(folder / "long.db") / turn)
            if began is not None or name == "Ripresa":
                may_go[other].release()
            await may_go[name].acquire()
            began, usage = time.perf_counter(), RequestUsage(input_tokens=1, output_tokens=1)
            if turn < turns:
                return ModelResponse([ToolCallPart("page", {"number": turn})], usage=usage)
            may_go[other].release()
            return ModelResponse([TextPart("The end.")], usage=usage)

        return Agent(FunctionModel(reply), tools=[page])

    async with Runtime(app_with(agent_for("Ripresa", "bare"), turns + 1), folder / "long.db") as rt:
        await asyncio.gather(
            timed(rt.run(python(PROGRAM)), "The end."),
            timed(run_bare(agent_for("bare", "Ripresa")), "The end."),
        )
    tenth = turns // 10
    own = [ours - bare for bare, ours in zip(*times.values(), strict=True)]
    for start, size in zip((0, turns - tenth), sizes, strict=True):
        bare, cost = (median(each[start : start + tenth]) for each in (times["bare"], own))
        yield (
            f"turns {start + 1:,} to {start + tenth:,}",
            f"bare {bare:.2f} ms, own cost {cost:.2f} ms; {size:,.0f} bytes a turn so far",
        )


async def main(options):
    print("| Case | Figure |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in (
            long_conversation(Path(scratch), options.long),
            beside_dbos(Path(scratch), options.turns, options.samples),
        ):
            async for label, figure in case:
                print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agents", description=__doc__)
    parser.add_argument("--turns", type=int, default=30, help="of each conversation beside DBOS")
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--long", type=int, default=1000, help="turns of the long conversation")
    asyncio.run(main(parser.parse_args()))
