"""What hosted operations are built on: machines that take steps between their phases."""

import pytest
from support.runs import failure, until

from ripresa import Done, Policy
from ripresa.core.turn import CallOptions
from ripresa.protocol.checkpoints import Origin, builtin_handler
from ripresa.worker.handlers.machine import Answer, Ask, handlers_of

BODY = 'return ctx.agent({"role": ctx.params["role"], "prompt": "hi"})'
PARAMS = {"role": "r"}


class Tool:
    request: dict
    origin: Origin
    answer: Answer | None = None

    def use(self):
        args = {"name": "tool", "value": self.request["prompt"]}
        return Ask("end", "call", {"name": "work", "args": args}, of_caller=True)

    def end(self):
        error = self.answer.error
        return Done([error.type if error else self.answer.value, self.origin.deny_paths])


@pytest.fixture(autouse=True)
def _agent(world):
    world.app.handlers |= handlers_of(builtin_handler("agent"), Tool, ["use", "end"], CallOptions())


def test_the_calling_run_takes_the_step_and_replays_without_it(world, language):
    with world.open(policy=Policy(deny_paths=["a"])) as rt:
        run = rt.start(world.program(language, BODY), PARAMS)
        assert run.result() == ["hi", ["a"]]
        assert [step.op for step in run.report().history.steps] == ["agent", "call"]
        assert run.replay().matches
    assert world.names() == ["tool"]


def test_the_step_obeys_the_policy_and_budget_of_the_calling_run(world):
    program = world.program("python", BODY)
    with world.open() as rt:
        assert (
            rt.run(program, PARAMS, policy=Policy(deny={"capabilities": ["work"]}))[0] == "Denied"
        )
        assert failure(rt, program, PARAMS, policy=Policy(max_steps=1)).type == "BudgetExceeded"
    assert world.names() == []


def test_its_approval_is_asked_of_the_calling_run_and_outlives_the_process(world):
    with world.open(policy=Policy(require_approval=["work"])) as rt:
        run = rt.start(world.program("python", BODY), PARAMS, id="r")
        assert run.drive().waiting_for[0].kind == "approval"
    assert world.names() == []
    with world.open() as rt:
        rt.get("r").approve()
        assert rt.get("r").result() == ["hi", []]


def test_cancelling_the_machine_withdraws_the_step(world):
    body = """
        try:
            ctx.agent(role=ctx.params["role"], prompt="hi")
        except Exception:
            ctx.sleep(99)
    """
    with world.open(policy=Policy(require_approval=["work"])) as rt:
        run = rt.start(world.program("python", body), PARAMS)
        until(lambda: run.info().waiting_for[0].kind == "approval")
        rt.get(run.report().history.children[0]).cancel()
        until(lambda: [wait.kind for wait in run.info().waiting_for] == ["timer"])
    assert world.names() == []


def test_a_program_cannot_call_a_built_in_handler_by_name(world):
    program = world.program("python", 'ctx.call(ctx.params["n"])', top='CAPABILITIES = ["*"]')
    with world.open() as rt:
        assert failure(rt, program, {"n": builtin_handler("agent")}).type == "UnknownCapability"


def test_a_program_cannot_use_a_built_in_entity(world):
    world.app.repo("shop", path=str(world.folder))
    (name,) = [key.removeprefix("entity#") for key in world.app.handlers if "reviews" in key]
    program = world.program("python", 'ctx.lock([[ctx.params["name"], "k"]], lambda: 1)')
    with world.open() as rt:
        assert "there is no entity" in failure(rt, program, {"name": name}).message
