"""The content of a fixture: programs that get their steps' keys in every way that there is.

Each shape is run in both languages and both styles, and to three points:

| The run's id ends in | It is |
|---|---|
| `whole` | Finished, so its result is the right one for the other two. |
| `parked` | Past all its calls, and waiting for a signal. |
| `cut` | In the middle of the calls whose label starts with "last". |
"""

from dataclasses import dataclass
from itertools import product

from formats.moment import die_when_still

from ripresa import App, Source, StepContext

PYTHON = """
import asyncio

from . import helpers

CAPABILITIES = ["echo", "echo.*"]


async def only(ctx, label):
    return await ctx.call("echo", {"label": label})


async def shared(ctx, label):
    return await ctx.call("echo", {"label": label})


async def nested(ctx, label):
    return [await shared(ctx, f"{label} 1"), await shared(ctx, f"{label} 2")]


async def named(ctx, name, label):
    return await ctx.call(name, {"label": label})


async def countdown(ctx, n):
    got = [await ctx.call("echo", {"label": f"down {n}" if n else "last"})]
    return got + await countdown(ctx, n - 1) if n else got


class Client:
    def __init__(self, ctx):
        self.ctx = ctx

    async def send(self, label):
        return await self.ctx.call("echo.a", {"label": label})


async def steps(ctx, shape):
    got = []
    if shape == "inline":
        got.append(await ctx.call("echo", {"label": "one"}))
        got.append(await ctx.call("echo", {"label": "two"}))
        got.append(await ctx.call("echo", {"label": "last"}))
    elif shape == "one-caller":
        for label in ("one", "last"):
            got.append(await only(ctx, label))
    elif shape == "many-callers":
        got.append(await shared(ctx, "one"))
        got.append(await nested(ctx, "two"))
        got.append(await nested(ctx, "three"))
        got.append(await shared(ctx, "last"))
    elif shape == "imported":
        got.append(await helpers.echo(ctx, "one"))
        got.append(await helpers.echo(ctx, "last"))
    elif shape == "method":
        client = Client(ctx)
        got.append(await client.send("one"))
        got.append(await client.send("last"))
    elif shape == "recursion":
        got = await countdown(ctx, 2)
    elif shape == "name-argument":
        got.append(await named(ctx, "echo.a", "one"))
        got.append(await named(ctx, "echo.b", "two"))
        got.append(await named(ctx, "echo.a", "last"))
    elif shape == "computed-name":
        for end, label in zip(ctx.params["ends"], ("one", "two", "last")):
            got.append(await ctx.call(f"echo.{end}", {"label": label}))
    elif shape == "chosen-name":
        for label in ("one", "two", "last"):
            got.append(await ctx.call("echo.a" if label == "two" else "echo.b", {"label": label}))
    elif shape == "loops":
        for outer in range(2):
            inner = 0
            while inner < 2:
                label = "last" if outer and inner else f"{outer} {inner}"
                got.append(await ctx.call("echo", {"label": label}))
                inner += 1
    elif shape == "parallel":
        got.append(await ctx.parallel([lambda: shared(ctx, "one"), lambda: nested(ctx, "two")]))
        got.append(await ctx.parallel({
            "done": lambda: ctx.call("echo", {"label": "three"}),
            "x": lambda: ctx.call("echo", {"label": "last x"}),
            "y": lambda: shared(ctx, "last y"),
        }))
    elif shape == "map":
        async def row(labels):
            return await ctx.map(labels, lambda label: shared(ctx, label))

        got.append(await ctx.map(["one", "two", "three"], lambda it: nested(ctx, it), limit=2))
        got.append(await ctx.map([["four", "last x"], ["last y", "five"]], row))
    elif shape == "race":
        for label in ("one", "last"):
            got.append(await ctx.race([
                lambda: ctx.wait_signal("never"), lambda: ctx.call("echo", {"label": label}),
            ]))
    elif shape == "native":
        got.append(await asyncio.gather(shared(ctx, "one"), nested(ctx, "two")))
        task = asyncio.create_task(shared(ctx, "last x"))
        got.append(await asyncio.gather(task, ctx.call("echo", {"label": "last y"})))
    elif shape == "lock":
        async with ctx.lock([["Tally", ctx.run_id]]):
            got.append(await ctx.call_entity("Tally", ctx.run_id, "add"))

        async def section():
            count = await ctx.call_entity("Tally", ctx.run_id, "add")
            return [count, await shared(ctx, "last")]

        got.append(await ctx.lock([["Tally", ctx.run_id]], section))
    elif shape == "key":
        got.append(await ctx.call("echo", {"label": "one"}, key="first"))
        for label in ("two", "last"):
            got.append(await ctx.call("echo", {"label": label}, key=f"item {label}"))
    return got


async def run(ctx):
    got = await steps(ctx, ctx.params["shape"])
    if ctx.run_id.endswith("parked"):
        await ctx.wait_signal("go")
    return got
"""
PYTHON_HELPERS = """
async def echo(ctx, label):
    return await ctx.call("echo", {"label": label})
"""
JAVASCRIPT = """
import { echo } from "./helpers.js";

const CAPABILITIES = ["echo", "echo.*"];

async function only(ctx, label) {
  return await ctx.call("echo", { label });
}
const shared = async (ctx, label) => await ctx.call("echo", { label });
async function nested(ctx, label) {
  return [await shared(ctx, `${label} 1`), await shared(ctx, `${label} 2`)];
}
async function named(ctx, name, label) {
  return await ctx.call(name, { label });
}
async function countdown(ctx, n) {
  const got = [await ctx.call("echo", { label: n ? `down ${n}` : "last" })];
  return n ? got.concat(await countdown(ctx, n - 1)) : got;
}
class Client {
  constructor(ctx) {
    this.ctx = ctx;
  }
  async send(label) {
    return await this.ctx.call("echo.a", { label });
  }
}

async function steps(ctx, shape) {
  let got = [];
  if (shape === "inline") {
    got.push(await ctx.call("echo", { label: "one" }));
    got.push(await ctx.call("echo", { label: "two" }));
    got.push(await ctx.call("echo", { label: "last" }));
  } else if (shape === "one-caller") {
    for (const label of ["one", "last"]) got.push(await only(ctx, label));
  } else if (shape === "many-callers") {
    got.push(await shared(ctx, "one"));
    got.push(await nested(ctx, "two"));
    got.push(await nested(ctx, "three"));
    got.push(await shared(ctx, "last"));
  } else if (shape === "imported") {
    got.push(await echo(ctx, "one"));
    got.push(await echo(ctx, "last"));
  } else if (shape === "method") {
    const client = new Client(ctx);
    got.push(await client.send("one"));
    got.push(await client.send("last"));
  } else if (shape === "recursion") {
    got = await countdown(ctx, 2);
  } else if (shape === "name-argument") {
    got.push(await named(ctx, "echo.a", "one"));
    got.push(await named(ctx, "echo.b", "two"));
    got.push(await named(ctx, "echo.a", "last"));
  } else if (shape === "computed-name") {
    for (const [n, label] of ["one", "two", "last"].entries()) {
      got.push(await ctx.call(`echo.${ctx.params.ends[n]}`, { label }));
    }
  } else if (shape === "chosen-name") {
    for (const label of ["one", "two", "last"]) {
      got.push(await ctx.call(label === "two" ? "echo.a" : "echo.b", { label }));
    }
  } else if (shape === "loops") {
    for (let outer = 0; outer < 2; outer++) {
      let inner = 0;
      while (inner < 2) {
        got.push(await ctx.call("echo", { label: outer && inner ? "last" : `${outer} ${inner}` }));
        inner++;
      }
    }
  } else if (shape === "parallel") {
    got.push(await ctx.parallel([() => shared(ctx, "one"), () => nested(ctx, "two")]));
    got.push(await ctx.parallel({
      done: () => ctx.call("echo", { label: "three" }),
      x: () => ctx.call("echo", { label: "last x" }),
      y: () => shared(ctx, "last y"),
    }));
  } else if (shape === "map") {
    const row = (labels) => ctx.map(labels, (label) => shared(ctx, label));
    got.push(await ctx.map(["one", "two", "three"], (it) => nested(ctx, it), { limit: 2 }));
    got.push(await ctx.map([["four", "last x"], ["last y", "five"]], row));
  } else if (shape === "race") {
    for (const label of ["one", "last"]) {
      got.push(await ctx.race([() => ctx.wait_signal("never"), () => ctx.call("echo", { label })]));
    }
  } else if (shape === "native") {
    got.push(await Promise.all(["one", "two"].map((label) => nested(ctx, label))));
    got.push(await Promise.all([shared(ctx, "last x"), ctx.call("echo", { label: "last y" })]));
  } else if (shape === "lock") {
    const tally = [["Tally", ctx.run_id]];
    got.push(await ctx.lock(tally, () => ctx.call_entity("Tally", ctx.run_id, "add")));
    got.push(await ctx.lock(tally, async () => {
      return [await ctx.call_entity("Tally", ctx.run_id, "add"), await shared(ctx, "last")];
    }));
  } else if (shape === "key") {
    got.push(await ctx.call("echo", { label: "one" }, { key: "first" }));
    for (const label of ["two", "last"]) {
      got.push(await ctx.call("echo", { label }, { key: `item ${label}` }));
    }
  }
  return got;
}

export async function run(ctx) {
  const got = await steps(ctx, ctx.params.shape);
  if (ctx.run_id.endsWith("parked")) await ctx.wait_signal("go");
  return got;
}
"""
JAVASCRIPT_HELPERS = """
export async function echo(ctx, label) {
  return await ctx.call("echo", { label });
}
"""
FILES = {
    "python": {"main.py": PYTHON, "helpers.py": PYTHON_HELPERS},
    "javascript": {"main.js": JAVASCRIPT, "helpers.js": JAVASCRIPT_HELPERS},
}
SHAPES = (
    *("inline", "one-caller", "many-callers", "imported", "method", "recursion", "name-argument"),
    *("computed-name", "chosen-name", "loops", "parallel", "map", "race", "native", "lock", "key"),
)
# "native" is asyncio and Promise, which only the async style has.
CASES = [
    (language, style, shape)
    for language, style, shape in product(FILES, ("async", "blocking"), SHAPES)
    if (style, shape) != ("blocking", "native")
]


def is_held(run_id, label):
    return run_id.endswith("cut") and label.startswith("last")


def build_app(effects, hold):
    """Each call is noted in `effects`, as its run, its label and its idempotency key."""
    app = App()

    async def echo(step: StepContext, label: str):
        effects.append([step.run_id, label, step.idempotency_key])
        if is_held(step.run_id, label):
            await hold()
        return label

    for name in ("echo", "echo.a", "echo.b"):
        app.capability(name)(echo)

    @app.entity
    @dataclass
    class Tally:
        count: int = 0

        def add(self):
            self.count += 1
            return self.count

    return app


def _as_blocking(text):
    lines = text.replace("async ", "").replace("await ", "").splitlines(keepends=True)
    native = ("asyncio", "Promise")
    kept = "".join(line for line in lines if not any(word in line for word in native))
    return kept.replace('    elif shape == "native":\n', "")


async def fill(rt):
    for language, style, shape in CASES:
        files = FILES[language]
        if style == "blocking":
            files = {name: _as_blocking(text) for name, text in files.items()}
        source = Source(language=language, entry=next(iter(files)), files=files)
        params, id = {"shape": shape, "ends": ["a", "b", "a"]}, f"{language}-{style}-{shape}"
        await rt.run(source, params, id=f"{id}-whole")
        for point in ("parked", "cut"):
            await rt.start(source, params, id=f"{id}-{point}")
    await die_when_still(rt)
