"""What a run has used of models, as callers are given it."""

from collections.abc import Mapping

from msgspec import Struct

from ripresa.protocol.spending import NANODOLLARS, NOTHING, Spending


class ModelUsage(Struct, frozen=True):
    tasks: int
    requests: int
    input_tokens: int  # Without those that were read from the cache or written to it.
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None  # In US dollars. It is None if the price of some request is not known.
    estimated_requests: int  # Their tokens were never reported, so an estimate is counted.

    @classmethod
    def of(cls, spent: Spending) -> "ModelUsage":
        return cls(
            spent.tasks,
            spent.requests,
            spent.input_tokens,
            spent.output_tokens,
            spent.cache_read_tokens,
            spent.cache_write_tokens,
            None if spent.unpriced_requests else spent.nanodollars / NANODOLLARS,
            spent.estimated_requests,
        )


class RunUsage(Struct, frozen=True):
    total: ModelUsage
    roles: dict[str, ModelUsage]

    @classmethod
    def of(cls, roles: Mapping[str, Spending]) -> "RunUsage":
        each = {role: ModelUsage.of(roles[role]) for role in sorted(roles)}
        return cls(ModelUsage.of(sum(roles.values(), NOTHING)), each)
