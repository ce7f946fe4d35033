"""The Restate services. As a program it serves them on the given port."""

import sys
from datetime import timedelta

import restate
import uvloop

chain = restate.Workflow("chain")
fanout = restate.Workflow("fanout")
# By default a waiting run stays live for a minute, and takes one of the server's 1,000 places.
park = restate.Workflow("park", inactivity_timeout=timedelta(milliseconds=100))
counter = restate.VirtualObject("counter")
probe = restate.Service("probe")
executed = [0]


async def step(i):
    executed[0] += 1
    return {"i": i}


async def steps(ctx, n):
    total = 0
    for i in range(n):
        total += (await ctx.run_typed("step", step, i=i))["i"]
    return total


@chain.main(name="run")
async def one_by_one(ctx, n: int) -> int:
    return await steps(ctx, n)


@fanout.main(name="run")
async def all_at_once(ctx, n: int) -> int:
    futures = await restate.gather(*[ctx.run_typed("step", step, i=i) for i in range(n)])
    return sum([(await future)["i"] for future in futures])


@park.main(name="run")
async def steps_then_wait(ctx, n: int) -> int:
    return await steps(ctx, n) + await ctx.promise("go").value()


@park.handler()
async def go(ctx, value: int) -> None:
    await ctx.promise("go").resolve(value)


@counter.handler()
async def add(ctx, amount: int) -> int:
    ctx.set("value", value := (await ctx.get("value") or 0) + amount)
    return value


@probe.handler()
async def count(ctx, _: int) -> int:
    return executed[0]


if __name__ == "__main__":
    services = restate.app([chain, fanout, park, counter, probe])
    uvloop.run(restate.serve(services, host="127.0.0.1", port=int(sys.argv[1])))
