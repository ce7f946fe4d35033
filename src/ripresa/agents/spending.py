"""One request to a model, as the run's budget sees it: an estimate before, and a count after.

`core/run/spending.py` shows what the run and its tree do with them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace
from pydantic_ai import messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from ripresa.agents import prices
from ripresa.agents.compaction import FILE_TOKENS
from ripresa.agents.settings import Price
from ripresa.protocol.spending import NOTHING, Estimate, Spending
from ripresa.worker.handlers.base import CapabilityError
from ripresa.worker.handlers.meter import Meter

# Prose has about four bytes to a token and code about three, so this errs on the high side.
_BYTES_PER_TOKEN = 3
_PART_BYTES = 24
_LONG_REPLY_TOKENS = 4096
_USUAL_REPLY_TOKENS = 500


@dataclass
class ModelCall:
    price: Price | None
    model: Model
    history: Sequence[messages.ModelMessage]
    parameters: ModelRequestParameters
    settings: Mapping[str, Any] | None

    def may_begin(self, role: str, meter: Meter) -> bool:
        """If the request may not begin, the phase has to end, and the next one calls this again."""
        self._role, self._meter = role, meter
        if not meter.is_limited:
            return True
        if meter.needs_price and self._estimate.most.unpriced_requests:
            raise CapabilityError(
                f"role {role}: policy has a max_cost, and the price of the model"
                f" {self.model.model_name!r} is not known; give the role its price in dollars for"
                " a million tokens, as in price = {input = 3, output = 15}",
                type="UnknownPrice",
            )
        return meter.admit(role, self._estimate)

    def count(self, response: messages.ModelResponse | None, is_lost: bool = False) -> None:
        """Count the reply, usable or not. A request with none is free, unless it `is_lost`."""
        if response is None:
            spent = self._estimate.likely if is_lost else NOTHING
        elif response.usage.input_tokens or response.usage.output_tokens:
            spent = prices.spending_of(response.usage, self.price, self.model, response)
        else:
            spent = self._guess(size_of(response.parts) // _BYTES_PER_TOKEN)
        self._meter.count(self._role, spent)

    @cached_property
    def _estimate(self) -> Estimate:
        given = {**(self.model.settings or {}), **(self.settings or {})}.get("max_tokens")
        longest = given if isinstance(given, int) and given > 0 else _LONG_REPLY_TOKENS
        return Estimate(self._guess(longest), self._guess(min(longest, _USUAL_REPLY_TOKENS)))

    def _guess(self, reply_tokens: int) -> Spending:
        usage = RequestUsage(input_tokens=self._prompt_tokens, output_tokens=reply_tokens)
        return replace(prices.spending_of(usage, self.price, self.model), estimated_requests=1)

    @cached_property
    def _prompt_tokens(self) -> int:
        tools = (*self.parameters.function_tools, *self.parameters.output_tools)
        size = sum(
            size_of([tool.name, tool.description, tool.parameters_json_schema]) for tool in tools
        )
        size += sum(size_of(getattr(last, "instructions", None)) for last in self.history[-1:])
        counted = 0
        for message in reversed(self.history):
            # The server's count for a reply covers all that came before it.
            if isinstance(message, messages.ModelResponse) and message.usage.input_tokens > 0:
                counted = message.usage.input_tokens + max(message.usage.output_tokens, 0)
                break
            size += size_of(message.parts)
        return counted + size // _BYTES_PER_TOKEN + 1


def size_of(value: object) -> int:
    """About how many bytes of text a part of a message comes to."""
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    if isinstance(value, messages.BinaryContent | messages.FileUrl):
        return FILE_TOKENS * _BYTES_PER_TOKEN
    if isinstance(value, Mapping):
        return sum(map(size_of, value.items()))
    if isinstance(value, list | tuple):
        return sum(map(size_of, value)) + 2 * len(value)
    if hasattr(value, "part_kind"):
        return _PART_BYTES + size_of(
            getattr(value, "content", None) or getattr(value, "args", None)
        )
    return 0 if value is None else len(str(value))
