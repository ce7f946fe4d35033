"""The model of a role that has `model`: its client, its key, and which streams count as replies."""

import asyncio
import inspect
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Self, cast

from pydantic_ai import exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from ripresa.agents.failures import ModelFailure
from ripresa.agents.settings import Role
from ripresa.agents.transcript import Usage
from ripresa.protocol.values import printable
from ripresa.worker.residents import Residents

_TRANSIENT = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
)
_LOST = (
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
    exceptions.UnexpectedModelBehavior,
)
# Where the library puts what a provider says of a refusal.
_REASONS = ("refusal", "refusal_category", "block_reason")
# For the servers whose words the library does not know, such as llama.cpp.
_OVERFLOW = re.compile(r"context[ _](size|length|window)|(prompt|input) is too long", re.IGNORECASE)
_NO_KEY = "no-key"
# Normal finish reasons that OpenAI-compatible servers send, and that the client does not know.
_OTHER_ENDINGS = {
    "eos": "stop",
    "eos_token": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
}

_providers: dict[str, type[Provider[Any]]] = {}


class RoleModel(WrapperModel):
    """Streams each reply, and raises `ModelFailure` for one that cannot be used."""

    def __init__(
        self, first: Model, role: Role, residents: Residents, on_text: Callable[[str], None]
    ) -> None:
        super().__init__(first)
        self._role = role
        self._residents = residents
        self._on_text = on_text

    async def __aenter__(self) -> Self:
        """The worker opens and closes the client, which outlives the task."""
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def request(
        self,
        history: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> messages.ModelResponse:
        model, key = await connect(self._role, self._residents)
        settings = cast(ModelSettings, dict(model_settings or {}))
        if self._role.base_url and (undoing := _without_ambient_headers(model)):
            given = settings.get("extra_headers", {})
            settings["extra_headers"] = undoing | {name.lower(): given[name] for name in given}
        stream = None
        try:
            async with model.request_stream(history, settings, model_request_parameters) as stream:
                async for event in stream:
                    match event:
                        case (
                            messages.PartStartEvent(part=messages.TextPart(content=text))
                            | messages.PartDeltaEvent(
                                delta=messages.TextPartDelta(content_delta=text)
                            )
                        ):
                            self._on_text(printable(text))
                response = stream.get()
            return _reply(model, response)
        except Exception as error:
            failure = failure_of(error, key)
            failure.response = None if stream is None else stream.get()
            raise failure from None


class _Connection(AsyncExitStack):
    """A model with its open HTTP client, which all the tasks of a worker share."""

    model: Model


async def connect(role: Role, residents: Residents) -> tuple[Model, str]:
    """The role's model, for the key as it is now, and that key. Raises `ModelFailure`."""
    assert role.model is not None
    key, name = "", role.model.partition(":")[0]
    try:
        # In a thread, since it imports the provider's library.
        kind = _providers.get(name) or await asyncio.to_thread(infer_provider_class, name)
        _providers[name], key = kind, _key(role, kind)
        place = (role.model, role.base_url, role.api_key_env, key)
        if place not in residents:
            # In a thread too, since it reads certificates.
            model = await asyncio.to_thread(_model, role, kind, key)
            if place not in residents:
                residents[place] = connection = _Connection()
                connection.model = model
                await connection.enter_async_context(model)
    except Exception as error:
        raise failure_of(error, key) from None
    return cast(_Connection, residents[place]).model, key


def failure_of(error: Exception, *keys: str) -> ModelFailure:
    if isinstance(error, ModelFailure):
        return error
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return ModelFailure.of_all([failure_of(each, *keys) for each in error.exceptions])
    text = str(error) or type(error).__name__
    for key in filter(None, keys):
        text = text.replace(key, "[secret]")
    # A model of the user's own may raise an HTTP error that has not been given a kind.
    status = error.status_code if type(error) is exceptions.ModelHTTPError else 0
    return ModelFailure(
        text,
        passing=isinstance(error, _TRANSIENT) or status in (429, 500, 502, 503, 504),
        retry_after=getattr(error, "retry_after", None) or 0.0,
        is_lost=isinstance(error, _LOST) or getattr(error, "phase", None) == "read",
        is_overflow=_is_overflow(error),
    )


def _is_overflow(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # from a model that has fallbacks
        return any(map(_is_overflow, error.exceptions))
    status = getattr(error, "status_code", None)
    return (
        isinstance(error, exceptions.ModelContextWindowExceededError)
        or status == 413
        or (status in (400, 422) and _OVERFLOW.search(str(error)) is not None)
    )


def usage_of(response: messages.ModelResponse, turns: int = 1) -> Usage:
    used = response.usage
    cached = used.cache_read_tokens, used.cache_write_tokens
    return Usage(turns, max(used.input_tokens - sum(cached), 0), used.output_tokens, *cached)


def cut_short(response: messages.ModelResponse) -> ModelFailure:
    """The failure for a reply that ended at the length limit or in a refusal."""
    problem = f"its reply was cut short ({response.finish_reason})"
    details = response.provider_details or {}
    if why := [details[name] for name in _REASONS if details.get(name)]:
        problem += printable(f": {'; '.join(map(str, why)):.1000}")
    return ModelFailure(problem, usage=usage_of(response))


def _model(role: Role, kind: Any, key: str) -> Model:
    assert role.model is not None
    options = {"base_url": role.base_url} if role.base_url else {}
    if role.base_url or role.api_key_env:
        options["api_key"] = key or _NO_KEY
    if missing := options.keys() - inspect.signature(kind).parameters.keys():
        provider = role.model.partition(":")[0]
        raise ModelFailure(f"the provider {provider} takes no {' or '.join(sorted(missing))}")
    model = infer_model(role.model, lambda _: kind(**options))
    client: Any = getattr(model, "client", None)
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    return model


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


def _reply(model: Model, response: messages.ModelResponse) -> messages.ModelResponse:
    """Raises `ModelFailure` unless the finish reason is known and suits the content."""
    ending, has_calls = _ending(model, response), bool(response.tool_calls)
    if ending == "content_filter" or (ending == "length" and not has_calls):
        raise cut_short(response)
    if ending is None:
        problem = "the stream ended before the reply did"
    elif ending not in ("stop", "tool_call", "length"):
        problem = f"the reply ended with the reason {ending!r:.60}"
    elif ending == "tool_call" and not has_calls:
        problem = "the reply announced a tool call, and held none"
    elif not (has_calls or (response.text or "").strip()):
        problem = "the reply held no text and no tool call"
    else:
        parts = [*map(partial(_storable, ids=set()), response.parts)]
        return replace(response, parts=parts, finish_reason=cast(messages.FinishReason, ending))
    raise ModelFailure(problem, passing=True, usage=usage_of(response, turns=0))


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


def _storable(part: messages.ModelResponsePart, ids: set[str]) -> messages.ModelResponsePart:
    """The part without halves of surrogate pairs, and with an id that is not yet among `ids`."""
    if isinstance(part, messages.TextPart | messages.ThinkingPart):
        return replace(part, content=printable(part.content))
    if not isinstance(part, messages.ToolCallPart):
        return part
    arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
    id = printable(part.tool_call_id)
    while id in ids:  # Some servers give all the calls of a reply the same id.
        id = f"{id}_{len(ids)}"
    ids.add(id)
    name: Any = printable(part.tool_name)
    return replace(part, tool_name=name, args=printable(arguments), tool_call_id=id)
