"""What a run has used of models, as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ripresa.cli.terminal import Line, Span
from ripresa.cli.views.layout import columns, count
from ripresa.client.usage import ModelUsage, RunUsage
from ripresa.protocol.spending import NOTHING, Spending

if TYPE_CHECKING:
    from ripresa.core.run.report import StepReport


def table(usage: RunUsage) -> list[Line]:
    rows = [_row(role, used) for role, used in usage.roles.items()]
    if len(rows) > 1:
        rows.append(_row(("all roles", "bold"), usage.total))
    return columns(rows, "  ")


def in_outcomes(steps: Sequence["StepReport"]) -> RunUsage:
    """What the run's own tasks have reported. Release 0.1.0 kept no other count."""
    roles: dict[str, Spending] = {}
    for step in steps:
        outcome = step.error.data if step.error else step.result
        if step.op in ("agent", "review") and isinstance(outcome, dict) and outcome.get("usage"):
            used, role = outcome["usage"], step.input["role"]
            tokens = used["input_tokens"], used["output_tokens"]
            spent = Spending(1, used["turns"], *tokens, unpriced_requests=1)
            roles[role] = roles.get(role, NOTHING) + spent
    return RunUsage.of(roles)


def _row(name: Span, used: ModelUsage) -> list[Span]:
    cached, estimated = used.cache_read_tokens + used.cache_write_tokens, used.estimated_requests
    return [
        name,
        count(used.tasks, "task"),
        count(used.requests, "request") + (f" ({estimated:,} estimated)" if estimated else ""),
        f"{used.input_tokens + cached:,} tokens in"
        + (f" ({used.cache_read_tokens:,} cached)" if used.cache_read_tokens else ""),
        f"{used.output_tokens:,} out",
        ("price unknown", "dim") if used.cost is None else _dollars(used.cost),
    ]


def _dollars(cost: float) -> str:
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:,.{4 if 0 < cost < 1 else 2}f}"
