"""Ripresa as a durable execution engine of Pydantic AI.

The capability is given to one run, so the agent itself is never changed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Container
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

from pydantic_ai import CallToolsNode, RunContext, UserPromptNode
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityCodec,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ripresa.agents import client, fallbacks, tracing
from ripresa.agents.compactor import Compactor
from ripresa.agents.failures import ModelFailure
from ripresa.agents.messages import to_parts
from ripresa.agents.recorder import Recorder
from ripresa.agents.settings import Role
from ripresa.agents.spending import ModelCall
from ripresa.agents.storable import StorableResults, make_printable
from ripresa.agents.transcript import Part, Usage
from ripresa.protocol.durations import seconds
from ripresa.protocol.values import printable
from ripresa.worker.handlers.machine import AskedStep


class _Reply(dict[str, Any]):
    """The JSON of a reply that has just come, with the reply, which then need not be read back."""

    response: ModelResponse


class _Codec(DurabilityCodec):
    def dump(self, tp: Any, value: Any) -> Any:
        if isinstance(response := getattr(value, "response", value), ModelResponse):
            make_printable(response)
        dumped = JSON_CODEC.dump(tp, value)
        if not isinstance(value, ModelResponse):
            return dumped
        reply = _Reply((name, each) for name, each in dumped.items() if each is not None)
        reply.response = value
        return reply

    def load(self, tp: Any, payload: Any) -> Any:
        return payload.response if isinstance(payload, _Reply) else JSON_CODEC.load(tp, payload)


_CODEC = _Codec()


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Ripresa",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=_CODEC,
    )

    def __init__(
        self, recorder: Recorder, role: Role, offered: Container[str], compactor: Compactor
    ) -> None:
        """`offered` names Ripresa's own tools, which see to their durability themselves."""
        super().__init__(name="agent")
        self._recorder = recorder
        self._offered = offered
        self._backend = _Backend(recorder, role, compactor)
        # The library copies a capability, so what changes is kept in objects that copies share.
        self.history = _History()
        self._named_models: dict[str, Model] = {}
        self._chosen_models: dict[str, Model] = {}

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return self._backend

    def _bind_to_agent(self, agent: object) -> None:
        """The base would register each toolset, and refuse an agent that has one with no id."""

    async def resolve_model_id(self, ctx: object, *, model_id: str) -> Model:
        """The base would make a model that is only named, and its client, for each request."""
        if model_id not in self._named_models:
            model = self._named_models[model_id] = await asyncio.to_thread(infer_model, model_id)
            self.register_model(model_id, model)
        return self._named_models[model_id]

    def _find_model_id(self, model: Model) -> str | None:
        """The base refuses a model that it was not told of, as it may have to cross processes.

        Here a request is made where the agent runs, so its capabilities may choose any model.
        """
        try:
            return super()._find_model_id(model)
        except UserError:
            model_id = f"ripresa-{len(self._chosen_models)}"
            self._chosen_models[model_id] = model
            self.register_model(model_id, model)
            return model_id

    def _find_registered_model_id_for_hook(self, model: Model) -> str | None:
        return self._find_model_id(model)

    async def _resolve_model_for_request(
        self, model_id: str | None, run_context: RunContext[Any]
    ) -> Model:
        chosen = self._chosen_models.get(model_id or "")
        return chosen or await super()._resolve_model_for_request(model_id, run_context)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        durable = self._build_function_toolset(cast(Any, StorableResults(toolset)))
        return _DurableTools(toolset, durable, self._offered)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if self._backend.has_own_spans else tracing.traced(model)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        recorder = self._recorder
        if isinstance(node, UserPromptNode):
            self._backend.has_own_spans = tracing.is_instrumented(ctx)
            return node
        calls = node.model_response.tool_calls if isinstance(node, CallToolsNode) else []
        recorder.is_crowded = len(calls) > 1
        if not recorder.has_begun:
            recorder.has_begun = True
            self.history.mark(ctx.messages)
        # A reply with no calls stays among the results, since a run that is resumed from it would
        # make another request.
        elif calls:
            is_cut = self._backend.is_built_in and node.model_response.finish_reason == "length"
            is_final = any(call.tool_name in self._backend.output_tools for call in calls)
            parts = self.history.news(ctx.messages, has_new_reply=True)
            await recorder.take_reply(parts, is_cut=is_cut, is_final=is_final)
        return node

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """An agent's hooks may choose another model for a request, which has its own price."""
        request_context = await super().prepare_model_request(ctx, request_context)
        self._backend.model = request_context.model
        return request_context

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not requests.approvals:
            return None
        verdicts = await asyncio.gather(*map(self._approval, requests.approvals))
        ids = [call.tool_call_id for call in requests.approvals]
        return DeferredToolResults(approvals=dict(zip(ids, verdicts, strict=True)))

    async def durable_sleep(self, seconds: float) -> None:
        if seconds > 0:
            await self._recorder.step("sleep", AskedStep("sleep", {"duration": seconds}))

    async def _approval(self, call: ToolCallPart) -> bool | ToolDenied:
        reason = printable(f"call {call.tool_name} with {call.args_as_json_str()}")
        step = AskedStep("wait_approval", {"reason": reason}, of_caller=True)
        error = (await self._recorder.step(f"approval {call.tool_call_id}", step)).error
        return True if error is None else ToolDenied(f"{error.type}: {error.message}")


class _History:
    """Tells which of a run's messages are not stored yet.

    Only those are added. An agent that rewrites its history does so again when it is resumed.
    """

    def __init__(self) -> None:
        self._latest: ModelResponse | None = None  # the latest reply that is stored

    def mark(self, messages: list[ModelMessage]) -> None:
        self._latest = next((m for m in reversed(messages) if isinstance(m, ModelResponse)), None)

    def news(self, messages: list[ModelMessage], *, has_new_reply: bool = False) -> list[Part]:
        start = 0
        if (latest := self._latest) is not None:
            places = reversed(range(len(messages) - has_new_reply))
            # If the agent has dropped that reply, the last exchange is all that is surely new.
            start = next((n + 1 for n in places if _is_same(messages[n], latest)), -2)
        self.mark(messages)
        return to_parts(messages[start:])


def _is_same(message: ModelMessage, reply: ModelResponse) -> bool:
    """Whether the message is that reply, or a copy of it that an agent's hook has made."""
    return message is reply or (
        isinstance(message, ModelResponse)
        and message.timestamp == reply.timestamp
        and [c.tool_call_id for c in message.tool_calls]
        == [c.tool_call_id for c in reply.tool_calls]
    )


@dataclass
class _DurableTools(WrapperToolset[Any]):
    """Records the calls of every tool that the agent has, from whatever kind of toolset."""

    durable: AbstractToolset[Any]
    offered: Container[str]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        is_exempt = name in self.offered or tool.tool_def.durable is False
        return await (self.wrapped if is_exempt else self.durable).call_tool(
            name, tool_args, ctx, tool
        )


class _Backend(JournalCallableOperationBackend[None]):
    def __init__(self, recorder: Recorder, role: Role, compactor: Compactor) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name="agent", config=config)
        self.is_built_in = role.agent is None
        self.has_own_spans = False
        self.output_tools: set[str] = set()
        self.model: Model | None = None  # of the next request
        self._recorder = recorder
        self._compactor = compactor
        self._price = role.price
        self._unpriced: set[str | None] = {None, ""}
        self._patience = seconds(role.timeout)

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: None,
    ) -> object:
        if isinstance(operation_id, ModelRequestId):
            _, history, settings, parameters, *_ = cache_key
            assert self.model is not None
            self.output_tools = {tool.name for tool in parameters.output_tools}
            asked = ModelCall(self._price, self.model, history, parameters, settings)
            send = self._compactor.send
            return await self._recorder.request(lambda: send(asked, body, self._request))
        if isinstance(operation_id, ToolsetCallToolId):
            tool, _, ctx, _ = cache_key
            call = Part(kind="call", text="", tool=tool, call_id=ctx.tool_call_id)
            return await self._recorder.once(f"tool {tool} {ctx.tool_call_id}", body, call)
        return await self._recorder.once(name, body)

    async def _request(
        self, call: ModelCall, body: Callable[[], Awaitable[Any]]
    ) -> tuple[Any, Usage]:
        """An error goes on as it is, since the agent may have a fallback for it."""
        response = None
        try:
            async with asyncio.timeout(self._patience) as timeout:
                with (
                    nullcontext() if self.has_own_spans else tracing.under(self._recorder.variables)
                ):
                    reply = await body()
            # The reply of a request that was streamed may come in a wrapper.
            fields = reply.get("response", reply)
            response = _CODEC.load(ModelResponse, fields)
            fields.pop("failed_attempts", None)  # Their errors may quote a key.
            is_empty = not (response.text or response.tool_calls)
            # The library fails on such a reply, and would again on a retry if it were stored.
            if is_empty and response.finish_reason in ("length", "content_filter"):
                raise client.cut_short(response)
        except Exception as error:
            late = ModelFailure(
                f"no whole reply in {self._patience:g} s", passing=True, is_lost=True
            )
            self._recorder.failure = failure = (
                late
                if timeout.expired()
                else client.failure_of(error, *fallbacks.keys_of(call.model))
            )
            call.count(response or failure.response, failure.is_lost)
            failure.usage += self._count_unused(call, response or error)
            raise
        self._put_cost(response)
        call.count(response)
        if not self.is_built_in:
            self._recorder.stream(printable(response.text or ""))
        return reply, client.usage_of(response) + self._count_unused(call, response)

    def _count_unused(self, call: ModelCall, outcome: ModelResponse | Exception) -> Usage:
        usage = Usage()
        for response in fallbacks.unused_replies(outcome):
            call.count(response)
            usage += client.usage_of(response, turns=0)
        return usage

    def _put_cost(self, response: ModelResponse) -> None:
        """The run's budget and the library both want it, and each would look the price up."""
        if response.usage.cost is None and response.model_name not in self._unpriced:
            try:
                response.usage.cost = response.cost().total_price
            except (LookupError, ValueError):
                self._unpriced.add(response.model_name)
