"""Time the calls of JavaScript functions in the blocking style, against the same code uncompiled.

The guest's engine runs in this process, and no step is taken. A figure is the least CPU time of
five runs, divided by the number of calls.
"""

import time
from collections.abc import Callable

import quickjs  # type: ignore[import-untyped]

from ripresa.compiler import compile_source
from ripresa.guests.javascript.engine import Engine
from ripresa.protocol.artifact import Source
from ripresa.protocol.hostapi import Begin, Return
from ripresa.protocol.limits import DEFAULT_LIMITS

CALLS = 100_000

# Each `work` makes about CALLS calls, and returns their exact number. `hook` is never set, but the
# compiler cannot know that, so it sees a call of an unknown function in each.
SHAPES = {
    "Recursion": """
        const count = (n, hook) => (hook?.(), n < 2 ? 1 : 1 + count(n - 1) + count(n - 2));
        function work() { return count(23); }""",
    "Methods": """
        class Counter { n = 0; add(hook) { hook?.(); this.n++; } }
        function work() {
          const counter = new Counter();
          for (let i = 0; i < CALLS; i++) counter.add();
          return counter.n;
        }""",
    "Callbacks of `map`": """
        function work(hook) {
          return new Array(CALLS).fill(1).map((x) => (hook?.(), x + 1)).length;
        }""",
    "A library's higher-order functions": """
        const pipe = (f, g) => (x) => g(f(x));
        function times(n, fn) { let x = 0; while (n--) x = fn(x); return x; }
        function work() { return times(CALLS / 4, pipe((x) => x + 1, (x) => x + 2)); }""",
    "A new closure for each call": """
        const apply = (fn) => fn();
        function work(hook) {
          let n = 0;
          while (n < CALLS) n = apply(() => (hook?.(), n + 2));
          return n;
        }""",
}
RUNS = {
    "Steps only in functions called by name": "if (ctx.params) ctx.sleep(1);",
    "A step in a method": "const job = { rest() { ctx.sleep(1); } }; if (ctx.params) job.rest();",
}


def nanoseconds(work: Callable[[], int]) -> float:
    samples = []
    for _ in range(5):
        began = time.process_time()
        calls = work()
        samples.append((time.process_time() - began) / calls * 1e9)
    return min(samples)


def uncompiled(shape: str) -> float:
    context = quickjs.Context()
    return nanoseconds(lambda: context.eval(f"(() => {{ 'use strict'; {shape} return work() }})()"))


def compiled(shape: str, step: str) -> float:
    text = f"{shape}\nfunction run(ctx) {{ {step} return work(); }}"
    artifact = compile_source(Source("javascript", "main.js", {"main.js": text}))
    engine = Engine(artifact.code, DEFAULT_LIMITS, excuse_run=lambda: None)

    def run() -> int:
        execution = engine.open()
        (command,) = execution.feed(Begin("run", "null", "seed", 0.0, False))
        execution.close()
        assert isinstance(command, Return), command
        return int(command.value)

    return nanoseconds(run)


def main() -> None:
    print(f"| ns a call | Uncompiled | {' | '.join(RUNS)} |\n|---|--:|--:|--:|")
    for name, template in SHAPES.items():
        shape = template.replace("CALLS", str(CALLS))
        figures = (uncompiled(shape), *(compiled(shape, step) for step in RUNS.values()))
        print(f"| {name} | " + " | ".join(f"{each:,.0f}" for each in figures) + " |")


if __name__ == "__main__":
    main()
