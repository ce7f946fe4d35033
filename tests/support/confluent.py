"""Random programs whose outcome does not depend on the order in which their steps finish.

Each branch has a tag, keeps its own trace, and is waited for. It tosses its own coins, which run
out so that every loop ends. No two calls have the same value, so a step that runs twice shows.
"""

import json
import os

from support.generated import JAVASCRIPT_HEAD, PYTHON_HEAD, Program

SEEDS = range(int(os.environ.get("RIPRESA_TEST_SEEDS", 8)))

PYTHON = """import asyncio, json
TRACES, COUNTS = {}, {}
def tick(t):
    COUNTS[t] = COUNTS.get(t, 0) + 1
    return COUNTS[t]
def flip(t):
    return tick(t) < 60 and COINS[(COUNTS[t] + len(t)) % len(COINS)]
def fresh(t):
    return t + "." + str(tick(t))
def keep(t, value):
    TRACES.setdefault(t, []).append(value)
    return value
async def branch(t, work):
    try:
        return keep(t, await work(t))
    except Exception as error:
        return keep(t, getattr(error, "type", "raised"))
async def run(ctx):
    await branch("t0", lambda t: main(ctx))
    print(json.dumps(TRACES))
    return TRACES
"""
JAVASCRIPT = """const TRACES = {}, COUNTS = {};
function tick(t) { return (COUNTS[t] = (COUNTS[t] ?? 0) + 1); }
function flip(t) { return tick(t) < 60 && COINS[(COUNTS[t] + t.length) % COINS.length]; }
function fresh(t) { return t + "." + tick(t); }
function keep(t, value) { (TRACES[t] ??= []).push(value ?? null); return value ?? null; }
async function branch(t, work) {
    try { return keep(t, await work(t)); }
    catch (error) { return keep(t, error.type ?? "raised"); }
}
export async function run(ctx) {
    await branch("t0", (t) => main(ctx));
    return TRACES;
}
"""


class Confluent(Program):
    """It calls `echo`, which gives its value back, and `fail`, as the reference contexts have."""

    def __init__(self, seed, language, style):
        super().__init__(seed, language, style)
        coins = [self.random.random() < 0.4 for _ in range(13)]
        body = self.text.removeprefix(self.either(PYTHON_HEAD, JAVASCRIPT_HEAD))
        for old, new in {
            "run(ctx)": "main(ctx)",
            "flip()": "flip(t)",
            'ctx.call("hidden")': self.call("echo"),
            self.either("COINS.extend(ctx.params)", "COINS.push(...ctx.params)"): "tick(0)",
        }.items():
            body = body.replace(old, new)
        head = self.either(PYTHON, JAVASCRIPT)
        if not self.is_async:
            head = head.replace("async ", "").replace("await ", "")
        self.text = f"{head}{self.let('COINS', self.either(coins, json.dumps(coins)))}\n{body}"

    def call(self, name):
        return f'ctx.call("{name}", {{"{self.either("value", "v")}": fresh(t)}})'

    def operation(self, tag):
        return self.call("fail" if self.random.random() < 0.07 else "echo")

    def work(self, tag):
        work = super().work("t")
        return work if tag == "t" else f"branch({tag}, {self.function(work, 't')})"

    def plain(self, depth, in_loop):
        return [f"keep(t, {self.wait}{self.work('t')})"]

    # A transient run takes no locks.
    locking = plain

    def forking(self, depth, in_loop):
        a, b = self.work("fresh(t)"), self.work("fresh(t)")
        forms = [
            f"parallel([{self.function(a)}, {self.function(b)}])",
            f'parallel({{"a": {self.function(a)}, "b": {self.function(b)}}})',
            f"map([1, 2], {self.function(a, 'x')})",
        ]
        return [f"keep(t, {self.wait}ctx.{self.random.choice(forms)})"]

    def starting(self, depth, in_loop):
        start, *meanwhile, join = super().starting(depth, in_loop)
        return [
            start,
            *self.suite("try", "try", meanwhile),
            *self.suite("finally", "finally", [join]),
        ]
