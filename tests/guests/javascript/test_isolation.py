"""What a program cannot reach, break or survive."""

import time

import pytest
from support.javascript_guest import Run, engine_for

from ripresa.protocol.limits import MIB, Limits


def test_nothing_reaches_the_next_run():
    engine = engine_for("""let n = 0;
        function run(ctx) {
          const seen = [n++, [].mark ?? 0, globalThis.mark ?? 0];
          Array.prototype.mark = globalThis.mark = 1;
          return seen;
        }""")
    assert Run(engine).result == Run(engine).result == [0, 0, 0]


def test_patched_built_ins_do_not_break_the_prelude(start):
    run = start("""const broken = () => { throw new Error("patched"); };
        Object.prototype.toJSON = Object.prototype.get = Object.prototype.limit = broken;
        JSON.stringify = JSON.parse = Object.keys = Reflect.apply = broken;
        Array.prototype.push = Array.prototype.map = Array.prototype[Symbol.iterator] = broken;
        Map.prototype.get = Map.prototype.set = WeakMap.prototype.get = broken;
        Function.prototype.call = Function.prototype.apply = String.prototype.slice = broken;
        console.log({ a: [1] });
        try { await ctx.call("fail"); } catch (e) { ctx.log(e.type); }
        return await ctx.parallel({ a: () => ctx.call("a", { v: [{ b: 1 }] }) });""").finish()
    assert (run.result, run.logs) == ({"a": [{"b": 1}]}, ["{ a: [ 1 ] }", "Boom"])


def test_the_prelude_has_no_names_in_reach(start):
    run = start("return [typeof shared, typeof host, typeof WeakRef, Object.keys(globalThis)];")
    assert run.result[:3] == ["undefined"] * 3
    assert set(run.result[3]) <= {"console", "structuredClone", "performance"}


@pytest.mark.parametrize(
    "maker", ['globalThis["ev" + "al"]', "[run][0].constructor", "[function* () {}][0].constructor"]
)
def test_text_never_becomes_code(start, maker):
    assert "cannot evaluate text" in start(f'const make = {maker}; make("1");').error.message


@pytest.mark.parametrize(
    "reading", ["D.now()", "+new D()", "D.parse(D())", "+new (new D(0).constructor)()"]
)
def test_the_real_clock_is_for_transient_runs(start, reading):
    body = f"const D = Date; return {reading};"
    assert start(body).result == 100_000  # the time at which the run began
    assert start(body, transient=True).result / 1000 == pytest.approx(time.time(), abs=600)


def test_ambient_randomness_is_for_transient_runs(start):
    body = "const { random } = Math; return random();"
    assert start(body).result == start("return ctx.random();").result
    assert start(body, transient=True).result != start(body).result


def test_dates_work_in_a_durable_run(start):
    run = start("""class Day extends Date {}
        return [new Date(ctx.now() * 1000), new Day(0) instanceof Date, Date.UTC(1970, 0, 2)];""")
    assert run.result == ["1970-01-01T00:01:40.000Z", True, 86_400_000]


def test_close_runs_no_finally_block(start):
    run = start('try { await ctx.call("a"); } finally { for (;;); }')
    run.execution.close()  # it would never return
    assert run.waiting() == ["a"]


@pytest.mark.parametrize("base", ["0", 'ctx.call("a")'])
def test_deep_recursion_fails_the_run(start, base):
    down = f"\nconst down = (n) => (n ? down(n - 1) : {base});"
    assert start(f"{down} await down(1000);").finish().result is None
    error = start(f"{down} await down(1e6);").error
    assert (error.type, error.place) == ("RangeError", "main.js:2")


@pytest.mark.parametrize(
    "bomb", ["let a = null; for (;;) a = { a };", "const a = []; for (;;) a.push(1);"]
)
@pytest.mark.parametrize(
    "guard",
    [
        "BOMB",
        "try { BOMB } catch { return 1; }",
        "try { BOMB } finally { return 1; }",
        "new Promise(() => { BOMB });",
        "await ctx.parallel([async () => { BOMB }], { settle: true });",
    ],
)
def test_running_out_of_memory_cannot_be_caught(start, bomb, guard):
    body = guard.replace("BOMB", f"(() => {{ {bomb} }})();")
    with pytest.raises(MemoryError):
        start(body, limits=Limits(guest_memory_bytes=8 * MIB))


def test_an_unseen_operation_where_nothing_can_block_ends_the_run():
    run = Run("""function run(ctx) {
        const orders = [(a, b) => ctx.call("a")];
        try { return [2, 1].sort(orders[0]); } catch { return "swallowed"; }
    }""")
    assert "cannot block here" in run.error.message
    assert run.error.trace == ("main.js:3 in run", "main.js:2 in <anonymous>")


def test_a_syntax_error_that_only_the_engine_sees_has_its_line():
    error = Run("function run(ctx) {\n\n3in []; }").error
    assert (error.type, error.place) == ("SyntaxError", "main.js:3")


def test_a_bad_regular_expression_names_its_file():
    error = Run("function run(ctx) { /\\p{Nothing}/u; }").error
    assert (error.place, "regular expression" in error.message) == ("main.js", True)


def test_an_error_in_a_microtask_fails_the_run(start):
    error = start("queueMicrotask(() => {\nctx.params.x; }); await ctx.sleep(1);").error
    assert (error.type, error.place) == ("TypeError", "main.js:2")


def test_a_string_too_long_fails_the_run(start):
    error = start("\nfor (let s = 'x'; ; ) s += s;").error
    assert (error.message, error.place) == ("string too long", "main.js:2")
