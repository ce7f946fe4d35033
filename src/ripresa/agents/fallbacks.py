"""A user's model may be several, which one request tries in turn."""

from pydantic_ai import ModelResponse
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

# A shorter key is a stand-in for a server that needs none, and may well be a word of the error.
_SHORTEST_KEY_CHARS = 8


def keys_of(model: Model) -> list[str]:
    """The API keys that the model's clients hold."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    if isinstance(model, FallbackModel):
        return [key for each in model.models for key in keys_of(each)]
    client = getattr(model, "client", None)
    keys = (getattr(client, name, None) for name in ("api_key", "auth_token"))
    return [key for key in keys if isinstance(key, str) and len(key) >= _SHORTEST_KEY_CHARS]


def unused_replies(outcome: ModelResponse | Exception) -> list[ModelResponse]:
    """The replies that were paid for and passed over on the way to this outcome."""
    if isinstance(outcome, ModelResponse):
        attempts = outcome.failed_attempts
    else:
        attempts = list(outcome.attempts) if isinstance(outcome, FallbackExceptionGroup) else None
    return [
        ModelResponse([], usage=it.usage, model_name=it.model_name, provider_name=it.provider_name)
        for it in attempts or ()
        if it.usage is not None
    ]
