"""A real program works through a backlog of signals, over many generations and two workers."""

import asyncio

PYTHON = """
    total = ctx.params["total"]
    for _ in range(10):
        total = (total * 31 + ctx.wait_signal("item")[0]) % 1000003
    left = ctx.params["left"] - 10
    if left == 250:
        ctx.wait_signal("go on")
    return ctx.continue_as_new({"total": total, "left": left}) if left else total
"""
JAVASCRIPT = """
    let total = ctx.params.total;
    for (let i = 0; i < 10; i++) total = (total * 31 + ctx.wait_signal("item")[0]) % 1000003;
    const left = ctx.params.left - 10;
    if (left === 250) ctx.wait_signal("go on");
    return left ? ctx.continue_as_new({total, left}) : total;
"""


def test_a_backlog_is_taken_once_and_in_order_across_a_restart(world, language):
    program = world.program(language, PYTHON, JAVASCRIPT)

    async def scenario():
        async with world.open(serve=False) as rt:
            run = await rt.start(program, {"total": 0, "left": 300}, id="consumer")
            for number in range(300):
                await run.signal("item", [number, "x" * 500], id=str(number))
        async with world.open() as rt, asyncio.timeout(120):
            run = await rt.get("consumer")
            while [wait.name for wait in (await run.info()).waiting_for] != ["go on"]:
                await asyncio.sleep(0.02)
            report = await run.report()
            assert (report.info.generation, len(report.history.steps)) == (4, 11)
            unread = [signal.payload[0] for signal in report.history.unread_signals]
            assert unread == list(range(50, 300))
            assert (await run.replay()).error is None
        async with world.open() as rt:
            run = await rt.get("consumer")
            await run.signal("item", [0, "a repeat"], id="0")
            await run.signal("go on")
            result = await run.result()
            assert not (await run.report()).history.unread_signals
            return result

    expected = 0
    for number in range(300):
        expected = (expected * 31 + number) % 1000003
    assert asyncio.run(scenario()) == expected
