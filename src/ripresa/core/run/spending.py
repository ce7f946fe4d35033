"""Holding a task's requests to models to `max_tokens` and `max_cost`, and counting what they use.

    the task's phases               the task's run                    its tree
    one stops short of a request ─▶ `Wanted`
                                    `Blocked`           ───Reserve──▶ sets the estimate aside,
                                    `Unblocked`         ◀───Reply──── queues it, or refuses
    the next makes it            ◀─ `Attempted`
    `Finished`, with its bill    ─▶ `Metered`           ────Spend───▶ counts it
                                    the attempt's end   ───Release──▶ frees what it set aside

The grant is a permit like any other, so each attempt needs its own, even after a crash or a retry.
The bill comes with any outcome, and is counted in the commit that ends the attempt, so just once.
An attempt that gives its grant back with no bill counts as its estimate: see `TurnContext.release`.

With no such limit only the `Metered` record is left. The tree then hears from a task at its first
request and at its end, and in between readers find the task's total in its head.
"""

from ripresa.core.run import prerequisites
from ripresa.core.run.context import TurnContext
from ripresa.core.run.step import PendingStep
from ripresa.protocol import policy
from ripresa.protocol.checkpoints import builtin_handler
from ripresa.protocol.journal import Blocked, Wanted
from ripresa.protocol.messages import Reserve
from ripresa.protocol.spending import Bill, Funding

_BUILT_IN = builtin_handler("")


def funding(context: TurnContext, step: PendingStep) -> Funding | None:
    """None if the attempt may ask a model freely."""
    if not step.handler.startswith(_BUILT_IN):
        return None
    limits = policy.for_models(context.budget)
    granted = None if step.wanted is None else step.wanted.estimate
    return Funding(policy.COST in limits, granted) if limits or granted else None


def take_bill(context: TurnContext, step: PendingStep, bill: Bill) -> None:
    context.count_spending(bill.role, bill.spent)
    step.is_billed = True
    if bill.wanted is not None:
        context.record(Wanted(bill.role, bill.wanted))


def waits_for_grant(context: TurnContext, step: PendingStep) -> bool:
    """Ask the tree for the request that the last phase stopped short of, if there is one."""
    state, wanted = context.state, context.state.wanted
    if wanted is None:
        return False
    prerequisites.join_tree(context)  # A task that release 0.1.0 started has none.
    context.report_spending()  # The limit may be newer than the task.
    holder, limits = state.address(step).token, policy.for_models(context.budget)
    context.record(Blocked(step.request.step, state.tree, holder))
    reserve = Reserve(holder, wanted.estimate.most, limits, reply_to=state.address(step))
    context.turn.ask(state.tree, reserve)
    return True
