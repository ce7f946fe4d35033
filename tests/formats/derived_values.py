"""The content of a fixture: runs that hold values derived from their keys and scope paths.

Each shape runs in both languages and both styles. It hands what it has drawn to a step, so that a
replay with other values does not match. Then it goes on to one of two points:

| The run's id ends in | It has |
|---|---|
| `parked` | Begun to wait for a signal. |
| `failed` | Failed in a step, whose idempotency key is noted beside the fixture. |
"""

from itertools import product

from formats.moment import die_when_still

from ripresa import App, Source, StepContext, source_from_text

PYTHON = """
from .helpers import stamp_all

CAPABILITIES = ["echo", "flaky"]


class Lookalike:
    def map(self, items, fn):
        return items


async def fetch(ctx, name):
    return await ctx.call(name, {"value": "fetched"})


async def stamp(ctx):
    return await ctx.call("echo", {"value": [ctx.uuid(), ctx.random()]})


async def forks(ctx):
    Lookalike().map([], None)
    drawn = await ctx.map([1, 2], lambda n: ctx.uuid())
    if ctx.params["shape"] == "other":
        await ctx.map([1], lambda n: stamp(ctx))
    nested = await ctx.map([[], [1]], lambda row: ctx.map(row, lambda n: stamp(ctx)))
    raced = await ctx.race([lambda: ctx.wait_signal("never"), lambda: stamp(ctx)])
    return [drawn, nested, raced, await stamp_all(ctx)]


async def aliased(ctx):
    got = []
    fan_out = ctx.map
    for _ in range(2):
        got.append(await fan_out([1], lambda n: stamp(ctx)))
        got.append(await ctx.map([1], lambda n: stamp(ctx)))
    return got


async def unseen(ctx):
    got = []
    hidden = ctx.params.get("nothing", ctx)
    for items in ([], [1, 2]):
        got.append(await getattr(hidden, ctx.params["op"])(items, lambda n: stamp(ctx)))
    return got


async def child(ctx):
    return await ctx.parallel({"only": lambda: ctx.spawn("child", {}, detach=True)})


async def continued(ctx):
    if not ctx.params.get("again"):
        await stamp(ctx)
        await ctx.continue_as_new({**ctx.params, "again": True})
    return await ctx.parallel([lambda: stamp(ctx)])


async def run(ctx):
    shapes = dict(forks=forks, aliased=aliased, unseen=unseen, child=child, continued=continued)
    got = [await fetch(ctx, "echo"), await shapes[ctx.params["shape"]](ctx)]
    recorded = await ctx.call("echo", {"value": got})
    if ctx.run_id.endswith("failed"):
        await ctx.map([1], lambda n: ctx.call("flaky", {"value": ctx.uuid()}))
    if await ctx.wait_signal("go") == "continue":
        await ctx.continue_as_new({**ctx.params, "again": True})
    return [got, recorded]
"""
PYTHON_HELPERS = """
async def stamp_all(ctx):
    return await ctx.parallel({"drawn": lambda: ctx.uuid()})
"""
JAVASCRIPT = """
import { stampAll } from "./helpers.js";

const CAPABILITIES = ["echo", "flaky"];
const lookalike = { map: (items, fn) => items };

async function fetch(ctx, name) {
  return await ctx.call(name, { value: "fetched" });
}
const stamp = async (ctx) => await ctx.call("echo", { value: [ctx.uuid(), ctx.random()] });

async function forks(ctx) {
  lookalike.map([1].map((n) => n), null);
  const drawn = await ctx.map([1, 2], () => ctx.uuid());
  if (ctx.params.shape === "other") await ctx.map([1], () => stamp(ctx));
  const nested = await ctx.map([[], [1]], (row) => ctx.map(row, () => stamp(ctx)));
  const raced = await ctx.race([() => ctx.wait_signal("never"), () => stamp(ctx)]);
  return [drawn, nested, raced, await stampAll(ctx)];
}
async function aliased(ctx) {
  const got = [];
  const { map } = ctx;
  for (let i = 0; i < 2; i++) {
    got.push(await map([1], () => stamp(ctx)));
    got.push(await ctx.map([1], () => stamp(ctx)));
  }
  return got;
}
async function unseen(ctx) {
  const got = [];
  for (const items of [[], [1, 2]]) got.push(await ctx[ctx.params.op](items, () => stamp(ctx)));
  return got;
}
async function child(ctx) {
  return await ctx.parallel({ only: () => ctx.spawn("child", {}, { detach: true }) });
}
async function continued(ctx) {
  if (!ctx.params.again) {
    await stamp(ctx);
    await ctx.continue_as_new({ ...ctx.params, again: true }, {});
  }
  return await ctx.parallel([() => stamp(ctx)]);
}

export async function run(ctx) {
  const shapes = { forks, aliased, unseen, child, continued };
  const got = [await fetch(ctx, "echo"), await shapes[ctx.params.shape](ctx)];
  const recorded = await ctx.call("echo", { value: got });
  if (ctx.run_id.endsWith("failed")) {
    await ctx.map([1], () => ctx.call("flaky", { value: ctx.uuid() }));
  }
  if ((await ctx.wait_signal("go")) === "continue") {
    await ctx.continue_as_new({ ...ctx.params, again: true }, {});
  }
  return [got, recorded];
}
"""
JAVASCRIPT_HELPERS = """
export async function stampAll(ctx) {
  return await ctx.parallel({ drawn: () => ctx.uuid() });
}
"""
FILES = {
    "python": {"main.py": PYTHON, "helpers.py": PYTHON_HELPERS},
    "javascript": {"main.js": JAVASCRIPT, "helpers.js": JAVASCRIPT_HELPERS},
}
SHAPES = ("forks", "aliased", "unseen", "child", "continued")
CASES = list(product(FILES, ("async", "blocking"), SHAPES))


def build_app(effects, *, fails):
    """Each call is noted in `effects`, as its run, its capability and its idempotency key."""
    app = App()

    @app.capability("echo")
    async def echo(step: StepContext, value):
        effects.append([step.run_id, "echo", step.idempotency_key])
        return value

    @app.capability("flaky")
    async def flaky(step: StepContext, value):
        effects.append([step.run_id, "flaky", step.idempotency_key])
        if fails:
            raise ConnectionError("not now")

    return app


def source_of(language, style, edit=lambda text: text):
    files = {name: edit(text) for name, text in FILES[language].items()}
    if style == "blocking":
        files = {n: text.replace("async ", "").replace("await ", "") for n, text in files.items()}
    return Source(language=language, entry=next(iter(files)), files=files)


async def fill(rt):
    await rt.publish(source_from_text("def run(ctx):\n    return 1\n", "python"), "child")
    for (language, style, shape), point in product(CASES, ("parked", "failed")):
        id = f"{language}-{style}-{shape}-{point}"
        await rt.start(source_of(language, style), {"shape": shape, "op": "map"}, id=id)
    await die_when_still(rt)
