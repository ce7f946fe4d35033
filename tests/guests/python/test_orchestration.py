import json

import pytest
from support.python_guest import Run, name


def test_an_entity_key_is_no_step_key(start):
    run = start("""
        async def run(ctx):
            await ctx.call_entity("Account", "a", "add", {"cents": 1})
            await ctx.call_entity("Account", key="a", op="add", args={"cents": 1})
    """).finish()
    fields = {"name": "Account", "key": "a", "operation": "add", "args": {"cents": 1}}
    assert [json.loads(request.input) for request in run.requests] == [fields, fields]
    assert [request.key for request in run.requests] == [
        f"run/call_entity:Account#{n}" for n in (0, 1)
    ]


def test_a_reply_needs_no_value(start):
    run = start("async def run(ctx): await ctx.reply({'id': 'q'})")
    assert json.loads(run.requests[0].input) == {"request": {"id": "q"}}


SECTIONS = [
    "return await ctx.lock([('A', 1)], section, timeout=5)",
    "async with ctx.lock([('A', 1)], {'timeout': 5}): return await section()",
]
LOCKED = """
    async def run(ctx):
        async def locked():
            {}
        async def section():
            try:
                return await ctx.parallel([lambda: ctx.call("in")])
            finally:
                await ctx.call("undo")
        try:
            return await {}
        finally:
            await ctx.call("out")
"""


@pytest.mark.parametrize("section", SECTIONS)
def test_a_section_names_its_lock_and_releases_it(start, section):
    run = start(LOCKED.format(section, "locked()"))
    assert json.loads(run.requests[0].input) == {"entities": [["A", 1]], "timeout": 5}
    assert run.complete("lock").complete("in", 1).abandoned == []
    assert run.complete("undo").abandoned == ["lock"]
    assert [(request.key, request.lock) for request in run.requests] == [
        ("run.locked/lock#0", ""),
        ("run.locked/lock#0/run.section/parallel#0[0]/run.section/call:in#0", "run.locked/lock#0"),
        ("run.locked/lock#0/run.section/call:undo#0", "run.locked/lock#0"),
        ("run/call:out#0", ""),
    ]
    assert run.complete("out").result == [1]


@pytest.mark.parametrize("section", SECTIONS)
def test_a_section_cleans_up_before_its_release(start, section):
    run = start(LOCKED.format(section, "locked()")).complete("lock").cancel()
    assert (run.abandoned, run.waiting) == (["in"], ["undo"])
    assert run.complete("undo").abandoned == ["in", "lock"]
    run = start(LOCKED.format(section, "ctx.race([locked, lambda: ctx.call('win')])"))
    assert run.complete("lock").complete("win").waiting == ["undo"]
    assert run.complete("undo").abandoned == ["in", "lock"]


@pytest.mark.parametrize("section", SECTIONS)
def test_a_lock_that_was_refused_is_not_released(start, section):
    run = start(LOCKED.format(section, "locked()")).fail("lock", "TimeoutError")
    assert (run.abandoned, run.waiting) == ([], ["out"])


def test_a_dropped_loser_releases_its_lock(start):
    run = start(
        """
        async def run(ctx):
            async def stubborn():
                async with ctx.lock([("A", 1)]):
                    while True:
                        try: await ctx.sleep(1)
                        except Exception: pass
            return await ctx.race([stubborn, lambda: ctx.call("win")])
        """,
        cleanup_steps=3,
    )
    assert run.complete("lock").complete("win", 1).result == 1
    assert run.abandoned == ["sleep", "lock"]


def test_a_lock_that_is_never_entered_fails_the_run(start):
    assert "add `with`" in start("async def run(ctx): ctx.lock([('A', 1)])").error.message


@pytest.mark.parametrize(
    ("operation", "runs"),
    [
        ("cancel('r')", True),
        ("signal('r', 'go')", True),
        ("reply({'id': 'q'}, 1)", True),
        ("signal_entity('A', 1, 'add')", True),
        ("call_entity('A', 1, 'add')", True),
        ("lock([('A', 1)], int)", True),
        ("spawn('w', detach=True)", True),
        ("spawn('w')", False),
        ("join('r')", False),
        ("wait_signal('go')", False),
        ("wait_approval()", False),
    ],
)
def test_a_loser_may_do_all_but_wait(start, operation, runs):
    run = start(f"""
        async def run(ctx):
            async def loser():
                try: await ctx.call("slow")
                finally: await ctx.{operation}
            await ctx.race([loser, lambda: ctx.call("win")])
    """).complete("win")
    assert len(run.waiting) == runs


def native(body):
    lines = "".join(f"\n    {line}" for line in body)
    return Run(f"import asyncio\nasync def run(ctx):{lines}")


FIRST = "await asyncio.wait([stop, ctx.call('a')], return_when=asyncio.FIRST_COMPLETED)"


@pytest.mark.parametrize("wrap", ["", "asyncio.create_task"])
@pytest.mark.parametrize(
    "again",
    ["await stop", "(await asyncio.wait([stop]))[0].pop().result()", "await asyncio.shield(stop)"],
)
def test_a_wait_that_lost_is_withdrawn_until_it_is_awaited_again(wrap, again):
    stop = f"stop = {wrap}(ctx.wait_signal('stop', timeout='1m'))"
    run = native([stop, FIRST, "await ctx.call('b')", f"return {again}"]).complete("a", at=110.0)
    assert (run.abandoned, run.waiting) == (["stop"], ["b"])
    (renewed,) = run.complete("b", at=120.0).pending.values()
    assert renewed.key == "run/wait_signal:stop#1"
    assert json.loads(renewed.input) == {"name": "stop", "until": 160}
    assert run.complete("stop", 7).result == 7


def test_a_wait_that_another_task_awaits_stays():
    stop = "stop = asyncio.create_task(ctx.wait_signal('stop'))"
    run = native([stop, "other = asyncio.gather(stop)", FIRST, "return await other"]).complete("a")
    assert run.abandoned == []
    assert run.complete("stop", 7).result == [7]


@pytest.mark.parametrize(
    ("combinator", "settle"),
    [
        ("asyncio.gather(ctx.wait_signal('stop'), ctx.call('a'))", lambda run: run.fail("a")),
        ("asyncio.wait([ctx.wait_signal('stop')], timeout=1)", lambda run: run.complete("sleep")),
        ("asyncio.wait_for(ctx.wait_signal('stop'), 1)", lambda run: run.complete("sleep")),
    ],
)
def test_failure_and_timeout_withdraw_a_wait(combinator, settle):
    run = settle(native([f"try: await {combinator}", "finally: await ctx.call('b')"]))
    assert (run.abandoned, run.waiting) == (["stop"], ["b"])
    assert [name(request) for request in run.requests].count("stop") == 1
