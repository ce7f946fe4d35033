"""Roles and workflows as tools of a role."""

import re

import pytest
from pydantic import BaseModel, Field
from support.models import TOKENS_IN, TOKENS_OUT, calls, says
from support.runs import failure, until

from ripresa import Limits, Policy


class Order(BaseModel):
    id: str = Field(description="As on the invoice.")
    parts: list["Order"] = []


def refund(ctx, order: Order) -> str:
    """Pay an order back."""
    return f"refunded {order.id}"


def again(ctx):
    return ctx.agent(role="lead", prompt="lead")["output"]


def relay(**next_call):
    """Each role's prompt is its name. It makes its one call, and then says what came of it."""

    def script(request):
        name = next(text for role, text in request.said if role == "user")
        if request.results or name not in next_call:
            return says(" ".join([name, *request.results]))
        return calls(next_call[name])

    return script


def ask(role):
    return role, {"prompt": role}


@pytest.fixture
def lead(world):
    return world.program("python", 'return ctx.agent(role="lead", prompt="lead")["output"]')


@pytest.fixture
def chain(world, model):
    world.role("lead", tools=["middle"])
    world.role("middle", tools=["last"], description="Knows whom to ask.")
    world.role("last", tools=["work"])
    work = ("work", {"name": "a", "value": "done"})
    model.script = relay(lead=ask("middle"), middle=ask("last"), last=work)


def test_nested_roles_work_under_the_caller_s_approvals(world, model, lead, chain):
    with world.open() as rt:
        run = rt.start(lead, policy=Policy(require_approval=["work"]))
        until(lambda: any(wait.kind == "approval" for wait in run.info().waiting_for))
        assert world.effects() == []
    with world.open() as rt:
        run = rt.get(run.id)
        run.approve()
        assert run.result() == "lead middle last done"
        used = run.usage().roles
    assert {role: it.requests for role, it in used.items()} == {"lead": 2, "middle": 2, "last": 2}
    assert len(model.requests) == 6
    assert model.requests[0].tools["middle"]["description"].startswith("Knows whom to ask.")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"policy": Policy(deny={"roles": ["last"]})}, "Denied: policy does not allow 'last'"),
        ({"limits": Limits(child_depth=1)}, "LimitExceeded: children nest too deep"),
        ({"limits": Limits(descendants=1)}, "LimitExceeded: too many live descendants"),
    ],
)
def test_a_call_past_policy_or_a_limit_is_refused(world, lead, chain, settings, told):
    with world.open(**settings) as rt:
        assert re.match(f"lead middle .*{told}", rt.run(lead))


def test_a_nested_role_gives_its_place_back(world, model, lead):
    world.role("lead", tools=["last"])
    world.role("last")
    model.script = [calls(ask("last")), says("a"), calls(ask("last")), says("b"), says("ok")]
    with world.open(limits=Limits(descendants=1)) as rt:
        rt.run(lead)
    assert model.requests[-1].results == ["a", "b"]


def test_nested_roles_share_the_budget(world, model, lead, chain):
    with world.open() as rt:
        error = failure(rt, lead, policy=Policy(max_tokens=2 * (TOKENS_IN + TOKENS_OUT)))
    assert (error.type, len(model.requests)) == ("BudgetExceeded", 2)


def test_cancelling_the_run_stops_every_nested_role(world, model, lead, chain):
    model.script = relay(
        lead=ask("middle"), middle=ask("last"), last=("work", {"name": "a", "gate": "never"})
    )
    with world.open() as rt:
        run = rt.start(lead)
        world.wait_for("a")
        run.cancel()
        assert run.wait().status == "cancelled"
        children = run.report().history.children
        assert [rt.get(id).wait().status for id in children] == ["cancelled"] * 3


def test_a_cycle_of_roles_is_named_before_any_request(world, model, lead):
    world.role("lead", tools=["a"])
    world.role("a", tools=["b"])
    world.role("b", tools=["work", "a"])
    with world.open() as rt:
        error = failure(rt, lead)
    assert (error.type, model.requests) == ("InvalidTool", [])
    assert "a → b → a" in error.message


def test_a_workflow_s_params_are_its_schema(world, model, lead):
    world.app.workflow(refund)
    world.role("lead", tools=["refund"])
    model.script = [calls(("refund", {"id": 7}), ("refund", {"id": "o-7"})), says("ok")]
    with world.open() as rt:
        assert rt.run(lead) == "ok"
    tool = model.requests[0].tools["refund"]
    assert tool["description"] == "Pay an order back."
    assert tool["parameters"]["properties"]["id"]["description"] == "As on the invoice."
    misfit, result = model.requests[1].results
    assert "id" in misfit
    assert "valid string" in misfit
    assert result == "refunded o-7"


def test_a_cycle_through_a_workflow_ends_at_the_limit_on_depth(world, model, lead):
    world.app.workflow(again)
    world.role("lead", tools=["again"])
    model.script = relay(lead=("again", {}))
    with world.open(limits=Limits(child_depth=2)) as rt:
        assert re.match(r"(lead ){3}\S*LimitExceeded: children nest too deep", rt.run(lead))


def test_a_workflow_is_refused_inside_a_lock(world, model):
    @world.app.entity
    class Till:
        def open(self) -> None:
            pass

    world.app.workflow(refund)
    world.role("lead", tools=["refund"])
    model.script = relay(lead=("refund", {"id": "o-7"}))
    body = 'with ctx.lock([("Till", 1)]):\n    return ctx.agent(role="lead", prompt="lead")'
    with world.open() as rt:
        assert "not allowed inside ctx.lock" in rt.run(world.program("python", body))["output"]
