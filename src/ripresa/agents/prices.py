"""What a model's tokens cost: by the role's `price`, or else by the table of genai-prices.

The table is the one that came with the installed library. Nothing here asks for a newer one.
"""

from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from genai_prices import calc_price
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from ripresa.agents.settings import Price
from ripresa.protocol.spending import NANODOLLARS, Spending

_PER_TOKEN = NANODOLLARS / 1_000_000


def spending_of(
    usage: RequestUsage, price: Price | None, model: Model, response: ModelResponse | None = None
) -> Spending:
    """One request, with its cost if that is known. A count below zero is taken as zero."""
    read, written = max(usage.cache_read_tokens, 0), max(usage.cache_write_tokens, 0)
    fresh, output = max(usage.input_tokens - read - written, 0), max(usage.output_tokens, 0)
    cost: float | Decimal | None
    if price is not None:
        cost = _PER_TOKEN * (
            fresh * price.input
            + output * price.output
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
        )
    else:
        plain = RequestUsage(input_tokens=fresh + read + written, output_tokens=output)
        # The library refuses counts that contradict each other. Those are priced as if uncached.
        dollars = _as_answered(response) or _listed(usage, model) or _listed(plain, model)
        cost = dollars and dollars * NANODOLLARS
    return Spending(0, 1, fresh, output, read, written, round(cost or 0), int(cost is None))


def _as_answered(response: ModelResponse | None) -> Decimal | None:
    """A reply may name the very model and tier that served it, or come with its cost."""
    if response is None or not response.model_name:
        return None
    cost = response.usage.cost
    if cost is None and _seller(response.model_name, response.provider_url, response.provider_name):
        with suppress(LookupError, ValueError):
            cost = response.cost().total_price
    return cost if cost is not None and cost > 0 else None


def _listed(usage: RequestUsage, model: Model) -> Decimal | None:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    if isinstance(model, FallbackModel):
        each = [_listed(usage, one) for one in model.models]
        return max(filter(None, each)) if all(each) else None
    url = None
    with suppress(AttributeError, UserError):  # Some models cannot tell their address.
        url = model.base_url
    if seller := _seller(model.model_name, url, model.system):
        with suppress(LookupError, ValueError):
            # An entry with no prices counts as unknown, since that need not mean that it is free.
            return calc_price(usage, model.model_name, provider_id=seller).total_price or None
    return None


@lru_cache(maxsize=1024)
def _seller(model_name: str, url: str | None, provider: str | None) -> str | None:
    """The provider in the table that has the model. A miss scans the table, so it is remembered."""
    with suppress(LookupError):
        if url:
            return calc_price(RequestUsage(), model_name, provider_api_url=url).provider.id
    # A gateway has an address of its own, and is taken to charge what the provider does.
    with suppress(LookupError):
        return calc_price(RequestUsage(), model_name, provider_id=provider).provider.id
    return None
