"""The engine needs nothing that a confined process lacks."""

import asyncio
import json

from support.javascript_guest import compiled

from ripresa.guests.pool import GuestPool
from ripresa.protocol.hostapi import Begin, Feed
from ripresa.protocol.limits import Limits

PROGRAM = """function run(ctx) {
  console.log({ a: 1 });
  const down = () => down() + 1;
  let depth;
  try { down(); } catch (error) { depth = error.stack.split("\\n")[1]; }
  const drawn = ctx.map([1], () => [ctx.uuid().length, typeof ctx.random()]);
  const url = new URL("http://é.io/?a=%C3%A9"), text = url.searchParams.get("a");
  const bytes = new TextEncoder().encode(text), decoder = new TextDecoder("latin1");
  drawn.push(url.host, decoder.decode(bytes), text.localeCompare("f"), StepError.name);
  return [drawn, depth, structuredClone(new Date(0)).getHours(), Date.now() > 0, Math.random() < 1];
}"""


def test_every_lazy_part_loads_in_the_sandbox():
    async def main():
        pool = GuestPool(Limits())
        try:
            session = pool.open(compiled(PROGRAM))
            return await session.send(Feed([Begin("r", "null", "seed", 0.0, True)]))
        finally:
            await pool.close()

    result = json.loads(asyncio.run(main()).commands[-1].value)
    drawn = [[36, "number"], "xn--9ca.io", "Ã©", -1, "StepError"]
    assert result == [drawn, "    at down (main.js:3)", 0, True, True]
