"""`max_tokens` and `max_cost`, and the count of what a run's tree has used."""

import threading
from contextlib import ExitStack

import pytest
from pydantic_ai import Agent, ModelResponse, RequestUsage, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from support.models import calls, fails, says
from support.runs import failure, until
from support.serving import EVERYTHING, ok, program, serving

from ripresa import App, Policy, Refused, Runtime

TASK = 'ctx.agent(role="r", prompt="p")'
# A reply then costs a thousand tokens, or one cent.
USAGE = {"prompt_tokens": 900, "completion_tokens": 100}
PRICE = {"input": 5, "output": 55}


def for_ever(_):
    return calls(("look", {}), usage=USAGE)


@pytest.fixture
def task(world):
    world.app.capability("look")(lambda: "seen")
    world.role("r", tools=["look"], price=PRICE, backoff=0)
    return world.program("python", f"return {TASK}")


@pytest.mark.parametrize(
    ("limit", "requests", "shown"),
    [
        ({"max_tokens": 2500}, 3, "max_tokens (2,500)"),
        ({"max_cost": 0.02}, 2, "max_cost ($0.02)"),
        ({"max_cost": 0}, 0, "max_cost ($0.00)"),
    ],
)
def test_no_request_is_made_past_a_limit_even_on_a_retry(
    world, model, task, limit, requests, shown
):
    model.script = for_ever
    with world.open(policy=Policy(**limit)) as rt:
        run = rt.start(task, policy=Policy(max_tokens=10**9, max_cost=100))
        for _ in range(2):
            error = run.wait().error
            assert (error.type, len(model.requests)) == ("BudgetExceeded", requests)
            assert shown in error.message
            run.retry()
        run.wait()
        used = run.usage().total
    assert (used.requests, used.cost) == (requests, requests / 100)


def test_children_generations_and_reviews_share_the_budget(world, model, task):
    world.repo()
    world.shop.commit("b", {"a": "a\n"})
    world.role("reviewer", price=PRICE)
    verdict = calls(("final_result", {"findings": []}), usage=USAGE)
    model.script = lambda r: verdict if "final_result" in r.tools else says("ok", usage=USAGE)
    root = f"""
        if not ctx.params:
            {TASK}
            ctx.spawn("child", id="child")
            ctx.continue_as_new({{"again": True}})
        ctx.review(role="reviewer", repo="shop", branch="b")
        try:
            ctx.spawn("child")
        except Exception as error:
            return [error.type, ctx.call("look")]
    """
    with world.open() as rt:
        rt.publish(task, "child")
        run = rt.start(world.program("python", root), policy=Policy(max_cost=0.03))
        assert run.result() == ["BudgetExceeded", "seen"]
        used, of_child = run.usage(), rt.get("child").usage()
    assert len(model.requests) == 3
    assert {role: (it.tasks, it.cost) for role, it in used.roles.items()} == {
        "r": (2, 0.02),
        "reviewer": (1, 0.01),
    }
    assert (used.total.input_tokens, used.total.output_tokens) == (2700, 300)
    assert (list(of_child.roles), of_child.total.cost) == (["r"], 0.01)


def test_many_agents_on_two_workers_pass_the_limit_by_one_request(world, model):
    world.app.capability("look")(lambda: "seen")
    world.role("r", tools=["look"], model_settings={"max_tokens": 1000})
    gate = threading.Event()
    model.script = lambda _: calls(("look", {}), usage=USAGE, gate=gate)
    many = world.program("python", f"ctx.map(range(12), lambda _: {TASK}, settle=True)")
    with ExitStack() as stack:
        rt, _ = (stack.enter_context(world.open()) for _ in range(2))
        run = rt.start(many, policy=Policy(max_tokens=4500))
        until(lambda: len(model.requests) >= 4)  # They do run at once.
        gate.set()
        run.result()
        assert run.usage().total.requests == len(model.requests) == 5


def test_the_limit_of_the_run_binds_a_worker_that_alone_has_the_role(world, model, task):
    model.script = for_ever
    near = App()
    near.role("other")
    near.capability("look")(lambda: "seen")
    with world.open(), Runtime(near, world.store, grace=0, policy=Policy(max_cost=0.03)) as rt:
        until(lambda: len(rt.workers()) == 2)
        run = rt.start(task)
        assert (run.wait().error.type, run.usage().total.cost) == ("BudgetExceeded", 0.03)


def test_failed_replies_count_and_http_errors_do_not(world, model, task):
    model.script = [
        fails(500),
        says("half", finish="abort", usage=USAGE),
        says("too long", finish="length", usage=USAGE),
        says("ok", usage=USAGE),
    ]
    with world.open() as rt:
        run = rt.start(task, policy=Policy(max_tokens=10_000))
        assert run.wait().error.type == "ModelError"
        assert run.usage().total.cost == 0.02
        run.retry()
        run.result()
        used = run.usage().total
    assert (used.tasks, used.requests, used.cost, used.estimated_requests) == (1, 3, 0.03, 0)


@pytest.mark.parametrize("reply", [says("a" * 3000, usage={}), says("a", drop="abruptly")])
def test_a_reply_with_no_count_is_not_free(world, model, task, reply):
    model.script = lambda _: reply
    again = world.program(
        "python", 'for _ in range(9):\n    ctx.agent(role="r", prompt="p" * 3000)'
    )
    with world.open() as rt:
        run = rt.start(again, policy=Policy(max_tokens=3000))
        assert run.wait().error.type == "BudgetExceeded"
        assert run.usage().total.estimated_requests == len(model.requests) <= 3


def test_a_request_that_is_cancelled_counts_and_frees_its_share(world, model, task):
    gate = threading.Event()
    model.script = [says("late", gate=gate), says("ok", usage=USAGE)]
    race = f'ctx.race([lambda: {TASK}, lambda: ctx.wait_signal("go")])\nreturn {TASK}'
    with world.open() as rt:
        run = rt.start(world.program("python", race), policy=Policy(max_tokens=2000))
        until(lambda: model.requests)
        run.signal("go")
        assert run.result()["output"] == "ok"
        used = run.usage().total
    gate.set()
    assert (used.requests, used.estimated_requests, used.output_tokens) == (2, 1, 600)


def test_each_request_counts_once_through_kills_at_every_stage(world, model):
    world.repo()
    world.role("r", price=PRICE)
    model.script = lambda _: says("ok", usage=USAGE)
    task = world.program("python", f"return {TASK}")
    with world.client() as rt:
        rt.start(task, id="run", policy=Policy(max_cost=1))
    world.kill_at_every_stage(task)
    with world.client() as rt:
        assert rt.get("run").result()["output"] == "ok"
        used = rt.get("run").usage().total
    assert used.requests - used.estimated_requests == 1
    assert used.requests >= len(model.requests) > 1
    assert used.output_tokens == 100 + 500 * used.estimated_requests


def test_a_task_that_is_put_out_of_memory_as_it_waits_goes_on(world, model, task, monkeypatch):
    monkeypatch.setattr("ripresa.agents.live.LINGER_SECONDS", 0)
    model.script = for_ever
    with world.open() as rt:
        assert failure(rt, task, policy=Policy(max_tokens=3000)).type == "BudgetExceeded"
    assert len(model.requests) == 3


def test_cached_tokens_have_their_own_price(world, model):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 10_000}
    model.script = lambda _: says(
        "ok", usage={**usage, "prompt_tokens_details": {"cached_tokens": 80_000}}
    )
    world.role("listed", model="openai-chat:gpt-6-luna")
    world.role("own", price={"input": 1, "output": 2, "cache_read": 0.25})
    world.role("free", price={"input": 0, "output": 0})
    each = 'for role in ("listed", "own", "free"):\n    ctx.agent(role=role, prompt="p")'
    with world.open() as rt:
        run = rt.start(world.program("python", each), policy=Policy(max_cost=10))
        run.result()
        used = run.usage().roles
    # The table has $0.10 in, $0.01 cached and $0.50 out.
    costs = {role: it.cost for role, it in used.items()}
    assert costs == {"listed": 0.0078, "own": 0.06, "free": 0}
    assert (used["own"].input_tokens, used["own"].cache_read_tokens) == (20_000, 80_000)


def test_a_model_with_no_price_is_refused_only_under_max_cost(world, model):
    world.role("r")
    model.script, task = [says("ok")], world.program("python", f"return {TASK}")
    with world.open() as rt:
        error = failure(rt, task, policy=Policy(max_cost=5))
        assert (error.type, model.requests) == ("UnknownPrice", [])
        assert "role r" in error.message
        assert "'scripted'" in error.message
        run = rt.start(task, policy=Policy(max_tokens=5))
        run.result()
        assert (run.usage().total.requests, run.usage().total.cost) == (1, None)


def test_with_no_limit_the_tree_hears_nothing_of_a_turn(world, model, task):
    model.script = [*map(for_ever, range(12)), says("ok", usage=USAGE)]
    with world.open() as rt:
        run = rt.start(task)
        run.result()
        assert run.usage().total.requests == 13
    # It is told of the root's joining and end, and of the task's first request and end.
    ((commits,),) = world.sql("SELECT count(*) FROM log WHERE key LIKE 'tree/%'")
    assert 1 <= commits <= 4


def test_a_task_that_is_under_way_shows_all_that_it_has_used(world, model):
    world.role("r", tools=["work"], price=PRICE)
    quick, slow = ("work", {"name": "a"}), ("work", {"name": "b", "gate": "g"})
    model.script = [calls(each, usage=USAGE) for each in (quick, quick, slow)]
    with world.open() as rt:
        run = rt.start(world.program("python", TASK))
        world.wait_for("b")
        (child,) = run.report().history.children
        assert run.usage().total.cost == rt.get(child).usage().total.cost == 0.03
        world.release("g")


def test_a_user_s_own_agent_is_bound_too(world):
    def reply(*_):
        usage = RequestUsage(input_tokens=900, output_tokens=100)
        return ModelResponse([ToolCallPart("look")], usage=usage)

    def look() -> str:
        return "seen"

    world.role("r", agent=Agent(FunctionModel(reply), tools=[look]), price=PRICE)
    world.role("unpriced", agent=Agent(FallbackModel(FunctionModel(reply), FunctionModel(reply))))
    task = world.program("python", 'ctx.agent(role=ctx.params["role"], prompt="p")')
    with world.open(policy=Policy(max_cost=0.03)) as rt:
        run = rt.start(task, {"role": "r"})
        assert (run.wait().error.type, run.usage().total.cost) == ("BudgetExceeded", 0.03)
        assert failure(rt, task, {"role": "unpriced"}).type == "UnknownPrice"


def test_the_count_is_kept_for_as_long_as_the_root(world, model, task):
    def trees():
        return [status for (status,) in world.sql("SELECT status FROM instances WHERE kind='tree'")]

    model.script = [says("ok", usage=USAGE)]
    with world.open() as rt:
        run = rt.start(task)
        until(lambda: trees() == ["completed"])
        (child,) = run.report().history.children
        rt.get(child).delete()
        assert run.usage().total.cost == 0.01
        run.delete()
        assert trees() == []


def test_a_fork_does_not_get_the_budget_anew(world, model, task):
    model.script = lambda _: says("ok", usage=USAGE)
    twice = world.program("python", f"{TASK}\n{TASK}")
    with world.open() as rt:
        run = rt.start(twice, policy=Policy(max_tokens=1000))
        assert run.wait().error.type == "BudgetExceeded"
        assert run.fork(1).wait().error.type == "BudgetExceeded"
    assert len(model.requests) == 1


def test_a_token_s_limit_binds_whatever_the_caller_asks_for(world, model, task, tmp_path):
    model.script = for_ever
    with serving(tmp_path, world.app, expose=EVERYTHING) as served:
        api = served.client(served.mint("read", "run", "publish", policy=Policy(max_cost=0.02)))
        start = {"program": program(TASK), "id": "a", "policy": {"max_cost": 100}}
        ok(api.post("/v1/runs", json=start))
        assert served.runtime.get("a").wait().error.type == "BudgetExceeded"
        used = ok(api.get("/v1/runs/a/usage"))
        assert api.get("/v1/runs/none/usage").status_code == 404
    assert (used["roles"]["r"]["cost"], used["total"]["requests"]) == (0.02, 2)


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf"), "5"])
def test_a_limit_or_a_price_must_be_an_amount(world, task, bad):
    with pytest.raises(Refused, match="input"):
        world.role("other", price={"input": bad, "output": 1})
    with world.client() as rt, pytest.raises(Refused, match="max_cost"):
        rt.start(task, policy=Policy(max_cost=bad))
