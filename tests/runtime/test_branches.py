"""Concurrent branches, and cancellation."""

import pytest
from support.runs import failure, until

from ripresa import RunCancelled


def test_parallel_branches_overlap(rt, world, language, style):
    body = """return await ctx.parallel({
        "a": lambda: ctx.call("work", {"name": "a", "value": 1, "gate": "g"}),
        "b": lambda: ctx.call("work.async", {"name": "b", "value": 2, "gate": "g"})})"""
    run = rt.start(world.program(language, body, style=style))
    until(lambda: sorted(world.names()) == ["a", "b"])
    world.release("g")
    assert run.result() == {"a": 1, "b": 2}


def mapping(world, language):
    return world.program(
        language,
        'return ctx.map(ctx.params, lambda args: ctx.call("work", args), limit=2)',
        'return ctx.map(ctx.params, (args) => ctx.call("work", args), { limit: 2 })',
    )


def test_map_keeps_its_limit_and_its_order(rt, world, language):
    items = [{"name": name, "value": name, "gate": name} for name in "abc"]
    run = rt.start(mapping(world, language), items)
    until(lambda: len(world.names()) == 2)
    assert run.info().step_count == 2
    world.release("b")
    world.wait_for("c")
    world.release("c")
    world.release("a")
    assert run.result() == ["a", "b", "c"]


def test_after_a_failure_running_branches_finish_and_none_starts(rt, world, language):
    items = [{"name": "a", "gate": "a"}, {"name": "b", "fails": 1}, {"name": "c"}]
    run = rt.start(mapping(world, language), items)
    until(lambda: [step.status for step in run.report().history.steps] == ["running", "failed"])
    world.release("a")
    assert run.wait().error.type == "Flaky"
    assert [step.status for step in run.report().history.steps] == ["completed", "failed"]


def test_a_race_gives_the_first_result_and_stops_the_rest(rt, world, language, style):
    body = """
        winner = await ctx.race([
            lambda: ctx.call("work", {"name": "slow", "gate": "never"}),
            lambda: ctx.sleep("1h"),
            lambda: ctx.call("work", {"name": "fast", "value": "fast", "gate": "fast"})])
        return await ctx.call("work", {"name": "end", "value": winner, "gate": "end"})
    """
    run = rt.start(world.program(language, body, style=style))
    world.wait_for("slow")
    world.release("fast")
    world.wait_for("slow stopped")
    world.release("end")
    assert run.result() == "fast"


def test_more_calls_than_threads_take_turns(world):
    program = mapping(world, "python")
    with world.open(max_threads=1) as rt:
        runs = [rt.start(program, [{"name": "a", "value": n}] * 3) for n in range(5)]
        assert [run.result() for run in runs] == [[n] * 3 for n in range(5)]


def catching(world, language, capability="work", cleanup='ctx.call("work", {"name": "undo"})'):
    call = f'ctx.call("{capability}", {{"name": "a", "gate": "never"}})'
    return world.program(
        language,
        f"try:\n    {call}\nexcept Exception:\n    {cleanup}\nreturn 1",
        f"try {{ {call} }} catch {{ {cleanup} }}\nreturn 1",
    )


@pytest.mark.parametrize("capability", ["work", "work.async"])
def test_a_cancel_reaches_the_step_and_holds_though_it_is_caught(rt, world, language, capability):
    run = rt.start(catching(world, language, capability))
    world.wait_for("a")
    run.cancel()
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    world.wait_for("a stopped")
    assert len(world.effects("undo")) == 1


def test_a_forced_cancel_skips_clean_up(rt, world, language):
    run = rt.start(catching(world, language))
    world.wait_for("a")
    run.cancel(force=True)
    assert run.info().status == "cancelled"
    world.wait_for("a stopped")
    assert world.effects("undo") == []


def test_a_cancel_leaves_a_finished_run_as_it_is(rt, world):
    run = rt.start(world.program("python", "return 1"))
    before = run.wait()
    run.cancel(force=True)
    assert run.info() == before


def test_a_program_that_waits_for_nothing_fails(rt, world, language):
    python, javascript = "await asyncio.Event().wait()", "await new Promise(() => {})"
    top = "import asyncio" if language == "python" else ""
    program = world.program(language, python, javascript, style="async", top=top)
    assert failure(rt, program).type == "Deadlock"
