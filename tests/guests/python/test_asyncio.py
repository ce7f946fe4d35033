import json
from textwrap import dedent, indent

import pytest
from support.python_guest import Run, engine


def start(body, **limits):
    """The body begins at line 3."""
    body = indent(dedent(body).strip(), "    ")
    return Run(engine(f"import asyncio\nasync def run(ctx):\n{body}", **limits))


def test_operations_are_lazy_and_gather_keeps_order():
    run = start("""
        later = ctx.call("later")
        both = await asyncio.gather(ctx.call("a"), ctx.call("b"))
        return [both, await later]
    """)
    assert run.waiting == ["a", "b"]
    assert run.complete("b", 2).complete("a", 1).complete("later", 3).result == [[1, 2], 3]


def test_a_forgotten_await_fails_the_run():
    error = start("pass\nctx.call('a')").error
    assert "never awaited" in error.message
    assert error.place == "main.py:4"


def test_an_operation_cancelled_before_it_starts_is_not_forgotten():
    assert start("asyncio.create_task(ctx.call('a')).cancel()").result is None


def test_wait_and_cancel():
    run = start("""
        done, rest = await asyncio.wait(
            [ctx.call(name) for name in "abc"], return_when=asyncio.FIRST_COMPLETED
        )
        for task in rest:
            task.cancel()
        await ctx.call("next")
        return done.pop().result()
    """).complete("b", 2)
    assert sorted(run.abandoned) == ["a", "c"]
    assert run.complete("next").result == 2


def test_orders_do_not_depend_on_addresses():
    body = """
        done, _ = await asyncio.wait([asyncio.gather(ctx.call("a", n)) for n in range(30)])
        calls = [ctx.call("a", n) for n in range(30)]
        return [[task.result() for task in done], [await x for x in asyncio.as_completed(calls)]]
    """
    runs = [start(body) for _ in range(3)]
    first, *others = [run.finish().result for run in runs]
    assert others == [first, first]
    assert first[1] == list(range(30))


@pytest.mark.parametrize(
    "guarded",
    [
        "await asyncio.wait_for(ctx.call('slow'), 5)",
        "await asyncio.wait_for(ctx.parallel([lambda: ctx.call('slow')]), 5)",
        "async with asyncio.timeout(5): await ctx.call('slow')",
    ],
)
def test_timeouts_are_durable_sleeps(guarded):
    body = f"try:\n    {guarded}\nexcept TimeoutError:\n    return 'late'"
    run = start(body)
    (timer,) = [request for request in run.requests if request.op == "sleep"]
    assert (json.loads(timer.input), timer.place) == ({"duration": 5}, "main.py:4")
    assert (run.complete("sleep").result, run.abandoned) == ("late", ["slow"])
    run = start(body).complete("slow")
    assert (run.result, run.abandoned) == (None, ["sleep"])


def test_a_task_group_cancels_siblings_and_reports_the_step():
    run = start("""
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.call("a"))
            group.create_task(asyncio.sleep(9))
    """).fail("a")
    assert run.abandoned == ["sleep"]
    assert (run.error.kind, run.error.place) == ("StepError", "main.py:4")


def test_shield_semaphore_and_queue():
    run = start("""
        gate, results = asyncio.Semaphore(2), asyncio.Queue()
        async def work(name):
            async with gate:
                await results.put(await asyncio.shield(ctx.call(name)))
        tasks = [asyncio.ensure_future(work(name)) for name in "abc"]
        first = await results.get()
        tasks[0].cancel()
        return [first, await results.get()]
    """)
    assert run.waiting == ["a", "b"]
    assert run.complete("b", 2).waiting == ["a", "c"]
    assert run.complete("c", 3).result == [2, 3]


def test_a_loser_that_waits_for_an_event_unwinds():
    run = start("return await ctx.race([asyncio.Event().wait, lambda: ctx.call('a')])")
    assert run.complete("a", 1).result == 1


@pytest.mark.parametrize(
    "wait", ["asyncio.sleep(5)", "asyncio.wait_for(asyncio.Event().wait(), 5)"]
)
def test_cancel_wakes_native_waits(wait):
    run = start(f"try: await {wait}\nfinally: await ctx.call('undo')").cancel()
    assert (run.abandoned, run.waiting) == (["sleep"], ["undo"])


def test_an_idle_program_says_nothing():
    run = start("await asyncio.Event().wait()")
    assert (run.requests, run.ending) == ([], None)


def test_memory_error_escapes_a_task():
    with pytest.raises(MemoryError):
        start("""
            async def bomb(): bytes(1 << 60)
            await asyncio.gather(bomb(), return_exceptions=True)
        """)


def test_a_decorator_may_hide_the_style():
    run = Run("""
        def traced(fn):
            return lambda ctx: fn(ctx)
        @traced
        async def run(ctx):
            return await ctx.call("a")
    """)
    assert run.complete("a", 1).result == 1


def test_a_call_that_a_cancelled_task_never_reached_is_logged():
    run = start("""
        async def later(call):
            await asyncio.sleep(5)
            await call
        try: await asyncio.wait_for(asyncio.create_task(later(ctx.call("a"))), 0)
        except TimeoutError: return 1
    """)
    assert run.result == 1
    assert "main.py:6: ctx.call(...) was never awaited" in run.logs[0]


@pytest.mark.parametrize(
    "work",
    [
        "ctx.call('a')",
        "helper(ctx.call('a'))",
        "helper(asyncio.gather(ctx.call('a')))",
        "helper(ctx.parallel([lambda: ctx.call('a')]))",
    ],
)
def test_the_call_of_a_forgotten_task_finishes(work):
    run = start(f"""
        async def helper(first):
            await first
            await ctx.call("second")
        asyncio.create_task({work}, name="mail")
        await ctx.call("main")
        return 1
    """).complete("main")
    assert (run.abandoned, run.ending) == ([], None)
    assert run.fail("a").result == 1
    assert run.abandoned == ["sleep"]
    assert "'mail' was never awaited" in run.logs[0]
    assert "no funds" in run.logs[1]


def test_a_task_made_at_the_last_moment_makes_its_call():
    assert start("asyncio.create_task(ctx.call('a'))").complete("a").result is None


LEFTOVER = """
    async def leftover():
        try: await asyncio.Event().wait()
        finally:
            while True: await {}
    asyncio.create_task(leftover())
    return 1
"""


def test_the_clean_up_of_leftover_tasks_is_bounded():
    run = start(LEFTOVER.format("ctx.call('undo')"), cleanup_steps=3)
    run.fail("sleep", "Error")  # as a transient run refuses the deadline
    assert run.finish().result == 1
    assert "cleanup_steps" in run.logs[-1]
    run = start(LEFTOVER.format("ctx.wait_signal('go')")).complete("sleep")
    assert (run.result, run.abandoned) == (1, ["go"])
    assert "cleanup_seconds" in run.logs[-1]
    assert start(LEFTOVER.format("asyncio.Event().wait()")).result == 1


def test_a_refused_timer_fails_a_sleep_and_spares_a_timeout():
    assert start("await asyncio.sleep(999)").fail("sleep", "Error").error.place == "main.py:3"
    run = start("return await asyncio.wait_for(ctx.call('a'), 999)").fail("sleep", "Error")
    assert run.complete("a", 1).result == 1
