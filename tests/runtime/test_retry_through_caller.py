"""A machine or a child whose caller has been given its failure is retried through that caller."""

import pytest
from msgspec.structs import replace
from support.runs import until

from ripresa import Done, Refused
from ripresa.core.run import generations

MEND = 'return ctx.call("mend")'
CALLS = ['ctx.call("machine")', 'ctx.spawn("child")', 'ctx.spawn("continued")']


@pytest.fixture
def tries(rt, world):
    """Each try at the one step that the callees have. Only the first fails."""
    tries = []

    @world.app.capability
    def mend():
        tries.append(True)
        if len(tries) == 1:
            raise OSError("not yet")
        return "mended"

    @world.app.machine("machine", phases=["only"])
    class Machine:
        def only(self):
            return Done(mend())

    rt.publish(world.program("python", MEND), "child")
    continued = f"if not ctx.params:\n    ctx.continue_as_new(1)\n{MEND}"
    rt.publish(world.program("python", continued), "continued")
    return tries


def callee(rt, run):
    (id,) = run.report().history.children
    return rt.get(id)


@pytest.mark.parametrize("call", CALLS)
def test_after_the_caller_has_handled_the_failure_nothing_is_retried(rt, world, tries, call):
    run = rt.start(world.program("python", f"try:\n    {call}\nexcept Exception:\n    return 0"))
    assert run.result() == 0
    for dry_run in (True, False):
        with pytest.raises(Refused, match=f"retry run {run.id},"):
            callee(rt, run).retry(dry_run=dry_run)
    assert (callee(rt, run).info().status, len(tries)) == ("failed", 1)


@pytest.mark.parametrize("call", CALLS)
def test_a_retry_of_the_caller_reaches_it(rt, world, tries, call):
    run = rt.start(world.program("python", f"return {call}"))
    assert run.wait().status == "failed"
    with pytest.raises(Refused, match="its caller"):
        callee(rt, run).retry()
    run.retry()
    assert run.result() == "mended"


def test_a_child_that_an_earlier_version_stored(rt, world, tries, monkeypatch):
    first_record = generations.first_record

    def without_the_field(*arguments):
        return replace(first_record(*arguments), attached=False)

    monkeypatch.setattr(generations, "first_record", without_the_field)
    run = rt.start(world.program("python", 'ctx.spawn("child")'))
    run.wait()
    with pytest.raises(Refused, match="its caller"):
        callee(rt, run).retry()


def test_a_detached_child_has_no_caller_and_is_retried_by_itself(rt, world, tries):
    run = rt.start(world.program("python", 'return ctx.join(ctx.spawn("child", detach=True))'))
    assert run.wait().status == "failed"
    callee(rt, run).retry()
    until(lambda: len(tries) == 2)
    run.retry()
    assert run.result() == "mended"
