"""Making one request to a model.

Only this module uses the client library, pydantic-ai. That is slow to import, so this module is
imported on first use.
"""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from typing import Any, cast

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ripresa.agents.settings import Role
from ripresa.agents.tools import Tool
from ripresa.agents.transcript import Part, Usage, is_from_model
from ripresa.protocol.durations import seconds
from ripresa.protocol.values import printable

_TRANSIENT = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
)
# The client's names for what `Part.echo` holds.
_ECHOED = {
    "id": "id",
    "signature": "signature",
    "provider": "provider_name",
    "details": "provider_details",
}
_NO_KEY = "no-key"
# Normal finish reasons that OpenAI-compatible servers send, and that the client does not know.
_OTHER_ENDINGS = {
    "eos": "stop",
    "eos_token": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
}


class ModelFailure(Exception):
    """A request failed. The text never holds the API key.

    `passing` says that the failure is temporary, so the same request may work later.
    """

    def __init__(
        self,
        text: str,
        *,
        passing: bool = False,
        retry_after: float = 0.0,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(text)
        self.passing = passing
        self.retry_after = retry_after
        self.usage = usage or Usage()  # the tokens of a reply that could not be used


@dataclass(frozen=True)
class Reply:
    parts: list[Part]
    usage: Usage
    cut_short: str | None  # why the reply is incomplete, if it is


async def request(
    role: Role,
    instructions: str,
    transcript: Sequence[Part],
    tools: Sequence[Tool],
    on_text: Callable[[str], None],
) -> Reply:
    """Make one attempt at a request. Raises `ModelFailure`."""
    key, patience = "", seconds(role.timeout)
    try:
        # In a thread, since it imports the provider's library and reads certificates.
        model, key = await asyncio.to_thread(_connect, role)
        async with asyncio.timeout(patience), model:
            history = _history(transcript, instructions)
            return _reply(model, await _stream(model, role, history, tools, on_text))
    except ModelFailure:
        raise
    except TimeoutError:
        raise ModelFailure(f"no whole reply in {patience:g} s", passing=True) from None
    except Exception as error:
        text = str(error) or type(error).__name__
        raise ModelFailure(
            text.replace(key, "[secret]") if key else text,
            passing=isinstance(error, _TRANSIENT),
            retry_after=getattr(error, "retry_after", None) or 0.0,
        ) from None


def _connect(role: Role) -> tuple[Model, str]:
    assert role.model is not None
    provider_name = role.model.partition(":")[0]
    kind: Any = infer_provider_class(provider_name)
    key = _key(role, kind)
    options = {"base_url": role.base_url} if role.base_url else {}
    if role.base_url or role.api_key_env:
        options["api_key"] = key or _NO_KEY
    if missing := options.keys() - inspect.signature(kind).parameters.keys():
        raise ModelFailure(f"the provider {provider_name} takes no {' or '.join(sorted(missing))}")
    return infer_model(role.model, lambda _: kind(**options)), key


def _without_ambient_headers(model: Model) -> dict[str, Any]:
    """Request headers that cancel those which the library takes from environment variables.

    The OpenAI and Anthropic libraries would send those to any server, even an `Authorization`
    header.
    """
    client: Any = getattr(model, "client", None)
    library = type(client).__module__.partition(".")[0]
    if library not in ("openai", "anthropic"):
        return {}
    lines = os.environ.get(f"{library.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names += ["OpenAI-Organization", "OpenAI-Project"]
    omitted = dict.fromkeys(map(str.lower, names), import_module(library).omit)
    own = (
        {"x-api-key": client.api_key}
        if library == "anthropic"
        else {"authorization": f"Bearer {client.api_key}"}
    )
    return omitted | own


def _key(role: Role, kind: type[Provider[Any]]) -> str:
    if role.api_key_env is None:
        # A provider's own key must not be sent to whichever server `base_url` names.
        key = "" if role.base_url else kind.credential_from_env() or ""
    elif not (key := os.environ.get(role.api_key_env, "").strip()):
        raise ModelFailure(f"the variable {role.api_key_env} is not set")
    # An HTTP library would refuse such a key too, but its error would quote the key in an escaped
    # form, which redaction would miss.
    if not (key.isascii() and key.isprintable()):
        raise ModelFailure("the key holds a line break, or another character that no key has")
    return key


async def _stream(
    model: Model,
    role: Role,
    history: list[messages.ModelMessage],
    tools: Sequence[Tool],
    on_text: Callable[[str], None],
) -> messages.ModelResponse:
    # The client must not retry. The agent's loop does that, durably and in the run's history.
    settings = cast(ModelSettings, {**role.model_settings, "max_retries": 0})
    if role.base_url and (undoing := _without_ambient_headers(model)):
        given = settings.get("extra_headers", {})
        settings["extra_headers"] = undoing | {name.lower(): given[name] for name in given}
    async with model_request_stream(
        model, history, model_settings=settings, model_request_parameters=_parameters(tools)
    ) as stream:
        async for event in stream:
            match event:
                case messages.PartStartEvent(part=messages.TextPart(content=text)):
                    on_text(printable(text))
                case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                    on_text(printable(text))
        return stream.get()


def _parameters(tools: Sequence[Tool]) -> ModelRequestParameters:
    def definitions(final: bool) -> list[ToolDefinition]:
        return [
            ToolDefinition(
                name=tool.name,
                description=tool.description or None,
                parameters_json_schema=tool.schema(),
                kind="output" if final else "function",
            )
            for tool in tools
            if tool.is_final == final
        ]

    final = definitions(final=True)
    return ModelRequestParameters(
        function_tools=definitions(final=False),
        output_tools=final,
        output_mode="tool" if final else "text",
        allow_text_output=not final,
    )


def _history(transcript: Sequence[Part], instructions: str) -> list[messages.ModelMessage]:
    return [
        messages.ModelResponse([*map(_response_part, parts)])
        if from_model
        else messages.ModelRequest([*map(_request_part, parts)], instructions=instructions or None)
        for from_model, parts in groupby(transcript, is_from_model)
    ]


def _request_part(part: Part) -> messages.ModelRequestPart:
    if part["kind"] == "prompt":
        return messages.UserPromptPart(part["text"])
    outcome: Any = "failed" if part["kind"] == "error" else "success"
    return messages.ToolReturnPart(part["tool"], part["text"], part["call_id"], outcome=outcome)


def _response_part(part: Part) -> messages.ModelResponsePart:
    echo = {_ECHOED[name]: value for name, value in part.get("echo", {}).items()}
    if part["kind"] == "call":
        return messages.ToolCallPart(part["tool"], part["text"], part["call_id"], **echo)
    kind = messages.TextPart if part["kind"] == "text" else messages.ThinkingPart
    return kind(part["text"], **echo)


def _reply(model: Model, response: messages.ModelResponse) -> Reply:
    """Raises a temporary `ModelFailure` unless the finish reason is known and suits the content."""
    tokens = response.usage.input_tokens, response.usage.output_tokens
    parts = [part for each in response.parts if (part := _transcript_part(each))]
    ending = _ending(model, response)
    if ending in ("length", "content_filter"):
        return Reply(parts, Usage(1, *tokens), ending)
    has_calls = any(part["kind"] == "call" for part in parts)
    has_text = any(part["kind"] == "text" and part["text"].strip() for part in parts)
    if ending is None:
        problem = "the stream ended before the reply did"
    elif ending not in ("stop", "tool_call"):
        problem = f"the reply ended with the reason {ending!r:.60}"
    elif ending == "tool_call" and not has_calls:
        problem = "the reply announced a tool call, and held none"
    elif not (has_calls or has_text):
        problem = "the reply held no text and no tool call"
    else:
        return Reply(parts, Usage(1, *tokens), None)
    raise ModelFailure(problem, passing=True, usage=Usage(0, *tokens))


def _ending(model: Model, response: messages.ModelResponse) -> str | None:
    """The finish reason: the client's name if it has one, else the server's, or None if absent."""
    reason = response.finish_reason
    said = (response.provider_details or {}).get("finish_reason")
    if reason in ("length", "content_filter"):
        return reason
    if response.state != "complete":
        return None
    # The client reports "stop" for a chat stream that just ends, so look for the server's own word.
    if said is None and isinstance(model, OpenAIChatModel):
        return None
    # It also reports "stop" when Anthropic pauses to summarise the conversation.
    if said is not None and (reason in (None, "error") or said == "compaction"):
        return _OTHER_ENDINGS.get(str(said), str(said))
    return reason


def _transcript_part(said: messages.ModelResponsePart) -> Part | None:
    match said:
        case messages.TextPart() if said.content:
            part = Part(kind="text", text=printable(said.content))
        case messages.ThinkingPart():
            part = Part(kind="thought", text=printable(said.content))
        case messages.ToolCallPart():
            arguments = said.args if isinstance(said.args, str) else said.args_as_json_str()
            tool, call_id = printable(said.tool_name), printable(said.tool_call_id)
            part = Part(kind="call", text=printable(arguments), tool=tool, call_id=call_id)
        case _:
            return None
    if echo := {
        ours: found for ours, name in _ECHOED.items() if (found := getattr(said, name, None))
    }:
        part["echo"] = echo
    return part
