"""A request with an id is one request, however often it is sent."""

import asyncio

import pytest

from ripresa import AlreadyFinished, Refused
from ripresa.protocol import values
from ripresa.protocol.messages import Address, Signal, Visit, encode_message
from ripresa.runtime.asking import ask

GATED_REPLY = """
    ctx.wait_signal("take")
    request = ctx.wait_request("q")
    ctx.wait_signal("reply")
    ctx.reply(request, request["payload"])
"""


async def asking(rt, run, payload, id):
    """The reply to come, once the request is stored."""
    message = Signal("q", values.encode(payload), id, request=True)
    reply = asyncio.ensure_future(ask(rt.worker, run.key, message))
    await asyncio.sleep(0)
    await ask(rt.worker, run.key, Visit())
    return reply


def test_all_who_send_one_id_get_the_one_reply(world):
    async def main():
        async with world.open() as rt:
            run = await rt.start(world.program("python", GATED_REPLY))
            (await asking(rt, run, 1, "x")).cancel()
        async with world.open() as rt:
            run = await rt.get(run.id)
            await run.signal("take", id="x")  # a signal's id is no request's
            waiting = [await asking(rt, run, 2, "x"), await asking(rt, run, 3, "x")]
            await run.signal("reply")
            await run.result()
            assert await asyncio.gather(*waiting) == ["1", "1"]
            assert await (await asking(rt, run, 4, "x")) == "1"
            with pytest.raises(AlreadyFinished):
                await (await asking(rt, run, 5, "y"))

    asyncio.run(main())


def test_a_later_generation_takes_no_request_twice(world):
    body = """
        if ctx.params == 0:
            ctx.wait_signal("go")
        else:
            request = ctx.wait_request("q")
            ctx.reply(request, str(ctx.params) * request["payload"])
        ctx.continue_as_new(ctx.params + 1)
    """

    async def main():
        async with world.open() as rt:
            run = await rt.start(world.program("python", body), 0)
            unread = [await asking(rt, run, 1, "small") for _ in range(2)]
            await run.signal("go")
            assert await asyncio.gather(*unread) == ['"1"', '"1"']
            for id, reply in [("", '"2"'), ("", '"3"'), ("small", '"1"')]:
                assert await (await asking(rt, run, 1, id)) == reply
            await (await asking(rt, run, 100_000, "large"))
            await (await asking(rt, run, 1, ""))
            with pytest.raises(Refused, match="took that request before"):
                await (await asking(rt, run, 1, "large"))

    asyncio.run(main())


def test_one_id_under_two_names_is_two_requests(rt, world):
    body = """
        ctx.reply(ctx.wait_request("price"), 900)
        ctx.reply(ctx.wait_request("stock"), 3)
    """
    run = rt.start(world.program("python", body))
    assert [run.ask(name, id="book") for name in ("price", "stock", "price")] == [900, 3, 900]


def test_an_unnamed_request_that_is_posted_twice_is_taken_once(world):
    body = """
        ctx.wait_signal("go")
        ctx.reply(ctx.wait_request("q"), None)
        request = ctx.wait_request("q")
        ctx.reply(request, None)
        return request["payload"]
    """

    async def main():
        async with world.open() as rt:
            run = await rt.start(world.program("python", body))
            message = Signal("q", "1", request=True, reply_to=Address("worker/gone", "0"))
            await rt.worker.store.post(run.key, [encode_message(message)] * 2)
            rt.worker.mailed(run.key)
            await run.signal("go")
            await asyncio.wait_for(run.ask("q", 2), 10)
            return await run.result()

    assert asyncio.run(main()) == 2
