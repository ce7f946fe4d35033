"""Cost against size: of a history, a fan-out, a value, a program and a store."""

import asyncio
import re
import time
from statistics import median

from msgspec.structs import replace

from benchmarks.check import program as long_program
from benchmarks.wide.common import (
    LANGUAGES,
    PROGRAMS,
    app,
    moments,
    python,
    stored_bytes,
    timed,
    triangle,
)
from ripresa import Runtime, source_from_text
from ripresa.store.contract import ABSENT, Commit
from ripresa.store.sqlite import SqliteStore


async def history(folder):
    for suffix in LANGUAGES:
        async with Runtime(app, folder / "s.db") as rt:
            for n in (1_000, 10_000, 100_000):
                moments.clear()
                run = await rt.start(PROGRAMS / f"chain{suffix}", {"n": n})
                await timed(run.result(), triangle(n))
                began = time.perf_counter()
                assert (await run.replay()).matches
                yield (
                    f"replay of {n:,} steps, {suffix}",
                    f"{(time.perf_counter() - began) * 1e6 / n:.1f} µs a step",
                )
            for start in (100, 99_000):
                gaps = [moments[i + 1] - moments[i] for i in range(start, start + 900)]
                yield f"a step near number {start:,}, {suffix}", f"{median(gaps) * 1e6:.0f} µs"


async def fanout(folder):
    async with Runtime(app, folder / "s.db") as rt:
        for suffix in LANGUAGES:
            program = PROGRAMS / f"fanout{suffix}"
            await rt.run(program, {"n": 3})
            for n in (500, 5_000, 50_000):
                seconds = await timed(rt.run(program, {"n": n}), triangle(n))
                yield f"fan-out of {n:,}, {suffix}", f"{seconds * 1e6 / n:.0f} µs a step"


async def values(folder):
    programs = {
        ".py": python(
            "def run(ctx):\n    return sum(len(ctx.call('text', ctx.params)) for _ in range(10))\n"
        ),
        ".js": source_from_text(
            "const run = (ctx) => [...Array(10)].reduce("
            "(sum) => sum + ctx.call('text', ctx.params).length, 0);",
            "javascript",
        ),
    }
    async with Runtime(app, folder / "s.db") as rt:
        for suffix, program in programs.items():
            await rt.run(program, {"size": 1})
            for size in (1_000, 100_000, 10_000_000):
                times = [await timed(rt.run(program, {"size": size}), 10 * size) for _ in range(3)]
                yield f"results of {size:,} bytes, {suffix}", f"{median(times) * 100:.2f} ms a step"


async def programs(folder):
    async with Runtime(app, folder / "s.db") as rt:
        for language, ending in (
            ("python", "\ndef run(ctx):\n    return ctx.call('step', {'i': 1})['i']\n"),
            ("javascript", "\nfunction run(ctx) { return ctx.call('step', {i: 1}).i; }\n"),
        ):
            await rt.run(source_from_text(ending, language))
            helpers = long_program(language, 126).replace("run(ctx)", "unused(ctx)")
            helpers = re.sub(r"ctx\.call\(.*?\)", 'ctx.call("step", {"i": 0})', helpers)
            long = source_from_text(helpers + ending, language)
            first = await timed(rt.run(long), 1)
            later = median([await timed(rt.run(long), 1) for _ in range(50)])
            yield (
                f"2,000 lines of {language}",
                f"{first * 1e3:.0f} ms, then {later * 1e3:.2f} ms a run",
            )

            distinct = [ending.replace("1}", f"{n}}}") for n in range(1000)]
            sources = [source_from_text(text, language) for text in distinct]
            for visit in ("first", "second"):
                began = time.perf_counter()
                assert await asyncio.gather(*map(rt.run, sources)) == list(range(1000))
                took = time.perf_counter() - began
                yield f"1,000 distinct {language} programs, {visit} runs", f"{took:.2f} ms each"


async def chat(folder):
    program = python(
        "def run(ctx):\n"
        "    transcript = []\n"
        "    for _ in range(ctx.params['turns']):\n"
        "        transcript.append(ctx.call('chat', {'transcript': transcript}))\n"
        "    return len(transcript)\n"
    )
    for turns in (50, 500):
        store = folder / f"{turns}.db"
        async with Runtime(app, store) as rt:
            seconds = await timed(rt.run(program, {"turns": turns}), turns)
        yield (
            f"chat of {turns} turns of 1 KB",
            f"{stored_bytes(store) / turns:,.0f} bytes a turn, in {seconds:.2f} s",
        )


async def store(folder):
    """A million runs, made by copying a real one."""
    path = folder / "s.db"
    async with Runtime(app, path) as rt:
        await rt.run(PROGRAMS / "chain.py", {"n": 3}, id="seed")
    await _copy_seed(SqliteStore(path), 999_999)
    async with Runtime(app, path) as rt:
        for label, job in {
            "list": lambda: rt.list(),
            "list, a later page": lambda: rt.list(after="0500000"),
            "list, by a status that none has": lambda: rt.list(status="failed"),
            "list, by a wait that none has": lambda: rt.list(waiting_for="approval"),
            "list, by a workflow that none has": lambda: rt.list(workflow="other"),
            "list, by a label that one has": lambda: rt.list(labels={"order": "SO-2088"}),
            "list, by a label that a tenth have": lambda: rt.list(labels={"tenant": "3"}),
            "search, to its bound": lambda: rt.list(search="absent"),
            "show": lambda: _report(rt, "0500000"),
        }.items():
            began = time.perf_counter()
            await job()
            yield f"a million runs: {label}", f"{(time.perf_counter() - began) * 1e3:.1f} ms"
        seconds = await timed(rt.prune(0), 1_000_000)
        yield "a million runs: prune them all", f"{seconds:.1f} s"


async def _copy_seed(store, times):
    (seed,) = await store.get(["run/seed"], time.time())
    entries = [entry for _, entry in (await store.read(seed.key)).rows]
    for first in range(0, times, 10_000):
        numbers = range(first, min(first + 10_000, times))
        heads = {
            n: replace(
                seed.head,
                created_at=seed.head.created_at - times + n,
                labels={"order": f"SO-{n}", "tenant": str(n % 10)},
            )
            for n in numbers
        }
        await store.commit([Commit(f"run/{n:07}", ABSENT, 1, heads[n], entries) for n in numbers])
    await store.close()


async def _report(rt, id):
    assert len((await (await rt.get(id)).report()).history.steps) == 3
