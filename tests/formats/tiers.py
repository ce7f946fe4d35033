"""The content of the fixture of each back end: unfinished work of every tier and kind."""

from dataclasses import dataclass, field

from formats.moment import add_token, die_when_still

from ripresa import App, Done, Policy, StepContext, source_from_text
from ripresa.protocol.messages import Operate, Signal, encode_message

PYTHON = """
def run(ctx):
    kind, got = ctx.params["kind"], None
    first = ctx.call("work", {"name": f"{ctx.run_id} {kind}", "value": ctx.uuid()})
    if kind == "step":
        got = ctx.map([1, 2], lambda n: ctx.call("hold", {"name": f"{ctx.run_id} {n}"}))
    elif kind == "once":
        got = ctx.call("hold.once", {"name": ctx.run_id})
    elif kind == "retry":
        got = ctx.call("flaky", {"name": ctx.run_id}, retry={"attempts": 2, "backoff": "1h"})
    elif kind == "signal":
        got = ctx.wait_signal("go")
    elif kind == "approval":
        got = ctx.wait_approval(reason="why not")["by"]
    elif kind == "timer":
        got = ctx.sleep("30d")
    elif kind == "lock":
        with ctx.lock([["Counter", "py"]]):
            ctx.call_entity("Counter", "py", "add", {"n": 1})
            got = ctx.call_entity("Counter", "py", "add", {"n": ctx.wait_signal("go")})
    elif kind == "parent":
        got = ctx.spawn("py", {"kind": "timer"}, id="py-child")
        for n in range(9):
            ctx.call("work", {"name": f"{ctx.run_id} spends {n}"})
    elif kind == "generation":
        ctx.continue_as_new({"kind": "signal"})
    return [len(first), got]
"""
JAVASCRIPT = """
async function run(ctx) {
  const { kind } = ctx.params, name = ctx.run_id;
  const first = await ctx.call("work", { name: `${name} ${kind}`, value: ctx.uuid() });
  let got = null;
  if (kind === "step") {
    got = await ctx.map([1, 2], (n) => ctx.call("hold", { name: `${name} ${n}` }));
  } else if (kind === "once") {
    got = await ctx.call("hold.once", { name });
  } else if (kind === "retry") {
    got = await ctx.call("flaky", { name }, { retry: { attempts: 2, backoff: "1h" } });
  } else if (kind === "signal") {
    got = await ctx.wait_signal("go");
  } else if (kind === "approval") {
    got = (await ctx.wait_approval({ reason: "why not" })).by;
  } else if (kind === "timer") {
    await ctx.sleep("30d");
  } else if (kind === "lock") {
    got = await ctx.lock([["Counter", "js"]], async () => {
      await ctx.call_entity("Counter", "js", "add", { n: 1 });
      return await ctx.call_entity("Counter", "js", "add", { n: await ctx.wait_signal("go") });
    });
  } else if (kind === "parent") {
    got = await ctx.spawn("js", { kind: "timer" }, { id: "js-child" });
    for (let n = 0; n < 9; n++) await ctx.call("work", { name: `${name} spends ${n}` });
  } else if (kind === "generation") {
    await ctx.continue_as_new({ kind: "signal" });
  }
  return [first.length, got];
}
"""
QUEUED = "def run(ctx):\n    return ctx.wait_signal('go')\n"
TRANSIENT = "def run(ctx):\n    return ctx.call('hold', {'name': 'transient'})\n"
KINDS = ("step", "once", "retry", "signal", "approval", "timer", "lock", "parent", "generation")


def build_app(effects, hold):
    """Each effect is noted in `effects`. Those that are to be cut off then await `hold()`."""
    app = App()
    app.limit("queued", concurrency=1)

    @app.capability
    async def work(name: str, value=None):
        effects.append(name)
        return value

    @app.capability
    async def flaky(step: StepContext, name: str):
        effects.append(name)
        if step.attempt == 1:
            raise OSError("not yet")
        return step.attempt

    async def held(step: StepContext, name: str):
        effects.append(name)
        await hold()
        return step.attempt

    app.capability("hold")(held)
    app.capability("hold.once", at_most_once=True)(held)

    @app.entity
    @dataclass
    class Counter:
        total: int = 0

        async def add(self, n: int, slowly: bool = False):
            if slowly:
                await hold()
            self.total += n
            return self.total

    @app.machine("machine", phases=["first", "second"])
    @dataclass
    class Machine:
        seen: list[str] = field(default_factory=list)

        async def first(self):
            self.seen.append(await work("machine first", "first"))
            return "second"

        async def second(self, step: StepContext):
            return Done([*self.seen, await held(step, "machine second")])

    return app


async def fill(rt):
    for name, text, language in [("py", PYTHON, "python"), ("js", JAVASCRIPT, "javascript")]:
        await rt.publish(source_from_text(text, language), name)
        for kind in KINDS:
            policy = Policy(max_steps=6) if kind == "parent" else None
            await rt.start(name, {"kind": kind}, id=f"{name}-{kind}", policy=policy)
    await rt.publish(source_from_text(QUEUED, "python"), "queued")
    await rt.start("queued", id="queued-first")
    await rt.start("queued", id="queued-second")
    await rt.start("machine", id="machine")
    await rt.start(source_from_text(TRANSIENT, "python"), id="transient", profile="transient")
    await rt.schedule("yearly", "py", "0 0 1 1 *", params={"kind": "nothing"})
    await rt.entity("Counter", "busy").call("add", {"n": 1})
    await rt.entity("Counter", "busy").signal("add", {"n": 10, "slowly": True})
    await add_token(rt)
    await die_when_still(rt)
    unread = {
        "run/queued-first": Signal("go", '"unread"'),
        "entity/Counter/busy": Operate("unread", "add", '{"n":100}'),
    }
    for key, message in unread.items():
        await rt.worker.store.post(key, [encode_message(message)])
