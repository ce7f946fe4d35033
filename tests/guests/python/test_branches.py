import gc

import pytest


def test_branches_keep_their_own_results(start):
    run = start("""
        async def run(ctx):
            async def two(name):
                return [await ctx.call(name), await ctx.call("then")]
            return await ctx.parallel({"slow": lambda: two("s"), "fast one": lambda: two("f")})
    """)
    run.complete("f", 1).complete("then", 2).complete("s", 3).complete("then", 4)
    assert run.result == {"slow": [3, 4], "fast one": [1, 2]}
    assert run.requests[0].key == "run/parallel#0[slow]/run.two/call:s#0"
    assert run.requests[1].key == "run/parallel#0[1]/run.two/call:f#0"


def test_after_a_failure_running_branches_finish_and_no_more_start(start):
    run = start("async def run(ctx): await ctx.map('abcd', lambda n: ctx.call(n), limit=2)")
    assert run.complete("a").waiting == ["b", "c"]
    assert run.fail("c").waiting == ["b"]
    assert run.ending is None
    assert run.complete("b").error.type == "Declined"


def test_a_branch_that_fails_at_once_stops_the_rest(start):
    run = start("async def run(ctx): await ctx.parallel([lambda: 1 / 0, lambda: ctx.call('a')])")
    assert (run.error.type, run.requests) == ("ZeroDivisionError", [])


def test_settle(start):
    run = start("""
        async def run(ctx):
            found = await ctx.map("ab", lambda n: ctx.call(n), limit=1, settle=True)
            return [repr(entry) for entry in found] + await ctx.map([], str)
    """)
    assert run.fail("a").complete("b", 2).result == ["StepError('no funds')", "2"]


RACE = """
    from ripresa.program import Cancelled
    async def run(ctx):
        async def loser():
            try:
                await ctx.map("xyz", lambda n: ctx.call(n), limit=2)
            except Cancelled:
                {}
        return await ctx.race({{"a": lambda: ctx.call("win"), "b": loser}})
"""


def test_a_race_waits_for_its_losers_to_clean_up(start):
    run = start(RACE.format("await ctx.call('undo')")).complete("win", 1)
    assert (run.abandoned, run.waiting, run.ending) == (["x", "y"], ["undo"], None)
    assert run.complete("undo").result == 1


def test_a_race_raises_the_first_error(start):
    assert start(RACE.format("pass")).fail("win").error.type == "Declined"


def test_a_loser_cannot_sleep(start):
    run = start(RACE.format("await ctx.sleep(5)")).complete("win", 1)
    assert (run.result, run.waiting) == (1, [])


@pytest.mark.parametrize(("operation", "steps"), [("call('poll')", 6), ("sleep(1)", 1)])
def test_a_loser_that_never_stops_is_dropped(start, operation, steps):
    run = start(
        f"""
        async def run(ctx):
            async def stubborn():
                while True:
                    try:
                        await ctx.{operation}
                    except BaseException:
                        pass
            return await ctx.race([lambda: ctx.call("win", 1), stubborn])
        """,
        cleanup_steps=5,
    )
    assert run.finish().result == 1
    assert len(run.requests) == 1 + steps


def test_cancel_reaches_every_step_and_allows_clean_up(start):
    run = start("""
        async def run(ctx):
            try:
                await ctx.map("abc", lambda n: ctx.call(n), limit=2, settle=True)
            finally:
                await ctx.sleep(1)
    """).cancel()
    assert (run.abandoned, run.waiting) == (["a", "b"], ["sleep"])
    assert run.complete("sleep").error.kind == "Cancelled"


@pytest.mark.parametrize(
    "body",
    [
        "try: await ctx.call('a')\n    finally:\n        while True: pass",
        "try: await ctx.call('a')\n    except BaseException:\n        while True: pass",
        "while True:\n        with suppress(BaseException): await ctx.call('a')",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_close_ends_whatever_the_program_does(start, body):
    run = start(f"from contextlib import suppress\nasync def run(ctx):\n    {body}")
    run.execution.close()
    del run
    gc.collect()
    assert start("async def run(ctx): return 1").result == 1


@pytest.mark.parametrize(
    "body",
    [
        "try: bomb()\n    except BaseException: pass",
        "try: bomb()\n    finally: return 1",
        "with suppress(Exception): bomb()",
        "await ctx.parallel([bomb], settle=True)",
    ],
)
def test_running_out_of_memory_cannot_be_caught(start, body):
    with pytest.raises(MemoryError):
        start(
            "from contextlib import suppress\ndef bomb(): bytes(1 << 60)\n"
            f"async def run(ctx):\n    {body}"
        )
