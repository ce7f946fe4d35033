"""Running a role's agent: the user's own, or one that is made from the role's `model`.

This imports Pydantic AI, which is slow, so it is itself imported on first use.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import Agent, ModelRetry, RunContext, StructuredDict, ToolOutput, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability, PrepareOutputTools, ReinjectSystemPrompt
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import UsageLimits
from pydantic_core import to_jsonable_python

from ripresa.agents import blocks, client, tools
from ripresa.agents.compaction import is_summary
from ripresa.agents.compactor import Compactor
from ripresa.agents.conversation import Conversation
from ripresa.agents.deps import AgentTask, ProgramDeps, deps_for
from ripresa.agents.durability import Durability
from ripresa.agents.failures import ModelFailure
from ripresa.agents.messages import content_of, to_messages
from ripresa.agents.recorder import CHANGED_DEPS, Recorder
from ripresa.agents.settings import Role
from ripresa.agents.toolset import Toolset
from ripresa.agents.transcript import Part, is_answer, latest_reply, open_calls
from ripresa.protocol import values
from ripresa.protocol.errors import Refused


async def run(recorder: Recorder) -> None:
    """Run the agent from where the task's state says that it is, to its answer."""
    async with recorder.holding() as task:
        role, offered = task.role, task.offered_tools()
        agent = role.agent or await _built_in(task, recorder)
        toolset = Toolset(recorder, offered.values(), task.services.limits)
        earlier = await task.earlier()
        unanswered = earlier[latest_reply(earlier).stop :]
        recorder.earlier_prompts = sum(part["kind"] == "prompt" for part in unanswered)
        # The other half of a state's limit is for the latest turn, and for the task's edits.
        room = task.services.limits.value_bytes // 2
        compactor = Compactor(recorder, role, earlier, task.transcript, room)
        durability = Durability(recorder, role, offered, compactor)
        capabilities: list[AbstractCapability[Any]] = [durability]
        if (earlier or any(map(is_summary, task.transcript))) and role.agent is not None:
            capabilities.insert(0, ReinjectSystemPrompt(id="ripresa_system_prompt"))
        resumption = _resumption(role, earlier, task.transcript)
        if role.agent is not None and "user_prompt" not in resumption:
            resumption["user_prompt"] = _prompt(task)
            capabilities.insert(0, _PromptIsInHistory())
        options = {
            **resumption,
            **_output(task.output_schema(), capabilities),
            "instructions": task.instructions() or None,
            "deps": await _deps(task, recorder),
            "toolsets": [toolset] if offered else [],
            "model_settings": partial(_settings, role),
            "usage_limits": UsageLimits(request_limit=None),  # The role's own limits apply.
            "run_id": task.origin.step,
            "infer_name": False,
        }
    # Not every server obeys this setting, so the calls of a reply are then also run one by one.
    is_parallel = role.model_settings.get("parallel_tool_calls", True)
    in_order = (
        nullcontext() if is_parallel else Agent.parallel_tool_call_execution_mode("sequential")
    )
    try:
        with in_order:
            result = await agent.run(**options)
    except Exception as error:
        if recorder.failure is not None:
            raise recorder.failure from None
        if isinstance(error, UnexpectedModelBehavior):
            raise ModelFailure(error.message) from None
        raise
    output = to_jsonable_python(result.output, bytes_mode="base64")
    await recorder.take_answer(durability.history.news(result.all_messages()), output)


async def _built_in(task: Conversation, recorder: Recorder) -> Agent[Any, Any]:
    role, residents = task.role, task.services.residents
    first, _ = await client.connect(role, residents)
    model = client.RoleModel(first, role, residents, recorder.stream)
    # A model that makes mistakes is bounded by the role's budgets.
    return Agent(model, name=task.request["role"], retries=sys.maxsize, end_strategy="exhaustive")


def _settings(role: Role, ctx: RunContext[Any]) -> Any:
    defaults: dict[str, Any] = {"cache": True}
    # The client must not retry. The task does that, durably and in the run's history. The setting
    # has the library copy the client for each request, so it is given only where it is needed.
    if getattr(getattr(ctx.model, "client", None), "max_retries", None) != 0:
        defaults["max_retries"] = 0
    return {**defaults, **(ctx.model_settings or {}), **role.model_settings}


async def _deps(task: Conversation, recorder: Recorder) -> Any:
    origin, labels = task.origin, recorder.step_context.labels
    given = task.request.get("deps")
    if given is not None and task.role.deps is None:
        deps = ProgramDeps(given, task.role.agent.deps_type, task.results.get(CHANGED_DEPS))
        recorder.changed_deps = deps.changes
        return deps.value
    return await deps_for(task.role, AgentTask(origin.run_id, origin.step, labels, given))


def _resumption(role: Role, earlier: list[Part], transcript: list[Part]) -> dict[str, Any]:
    """The history and the prompt from which the library goes on where the task has got to."""
    if [part["kind"] for part in transcript] == ["prompt"]:
        return {"message_history": to_messages(earlier), "user_prompt": content_of(transcript[0])}
    end = latest_reply(transcript).stop
    # Unless the task itself has answered for the agent, the calls of the latest reply are made
    # again. Those that have finished get their stored results.
    is_answered = not open_calls(transcript) and (
        role.agent is None or not any(part["kind"] == "result" for part in transcript[end:])
    )
    has_prompt = not all(map(is_answer, transcript[end:]))
    own = transcript if is_answered or has_prompt else transcript[:end]
    return {"message_history": to_messages(earlier + own)}


def _prompt(task: Conversation) -> Any:
    """What the task was asked. A summary may have taken its place in the transcript."""
    first = next((part for part in task.transcript if part["kind"] == "prompt"), None)
    if first is None or is_summary(first):
        return blocks.text_of(blocks.of_prompt(task.request.get("prompt") or ""))
    return content_of(first)


class _PromptIsInHistory(AbstractCapability[Any]):
    """Lets a run that is resumed have its `ctx.prompt`, without sending that again."""

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        return replace(node, user_prompt=None) if isinstance(node, UserPromptNode) else node


def _output(schema: dict[str, Any] | None, capabilities: list[AbstractCapability[Any]]) -> Any:
    """The options of a run whose answer must fit this JSON Schema, if there is one."""
    if schema is None:
        return {"capabilities": capabilities}
    tools.check_schema(schema)

    def check(answer: StructuredDict({"type": "object"})) -> Any:  # type: ignore[valid-type]
        try:
            return tools.validated(values.encode(answer, "the answer"), schema)
        except Refused as refusal:
            raise ModelRetry(str(refusal)) from None

    # The schema is put in only here, since the library refuses one that refers to itself.
    async def describe(_: RunContext[Any], defined: list[ToolDefinition]) -> list[ToolDefinition]:
        return [replace(each, parameters_json_schema=schema) for each in defined]

    description = "Give the final answer, which ends the task."
    return {
        "output_type": ToolOutput(check, name=tools.FINAL_TOOL, description=description),
        "capabilities": [PrepareOutputTools(describe), *capabilities],
    }
