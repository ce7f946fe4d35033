"""Steps, keys, values and errors, in both styles."""

import json
import uuid

import pytest
from support.javascript_guest import BOOM, Run, engine_for

from ripresa.guests.javascript import prelude
from ripresa.protocol import operations
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Completion, Note, Request, Return, Unexpected
from ripresa.protocol.limits import Limits


def test_arguments_are_bound_to_fields(start):
    run = start("""const { call, sleep } = ctx;
        await call("a", { n: 1, gone: undefined }, { timeout: "3s", key: "k" });
        await sleep({ until: 5 }); await ctx.sleep("1m"); await ctx.call("b");""").finish()
    assert [(json.loads(r.input), r.place) for r in run.of(Request)] == [
        ({"name": "a", "args": {"n": 1}, "timeout": "3s", "key": "k"}, "main.js:2"),
        ({"until": 5}, "main.js:3"),
        ({"duration": "1m"}, "main.js:3"),
        ({"name": "b"}, "main.js:3"),
    ]
    assert run.of(Request)[0].key == "@k"
    assert run.result is None


def test_a_new_row_in_the_table_is_a_new_method(start, monkeypatch):
    class Poke(operations.Operation, frozen=True):
        positional = 2
        name: str
        key: str
        loudly: bool = False

    monkeypatch.setattr(Poke, "op", "poke", raising=False)
    monkeypatch.setitem(operations.OPERATIONS, "poke", Poke)
    monkeypatch.setattr(prelude, "EAGER", {style: prelude.build(style) for style in prelude.EAGER})
    run = start('for (const n of [1, 2]) await ctx.poke("a", "k", { loudly: true });').finish()
    assert [r.input for r in run.of(Request)] == ['{"name":"a","key":"k","loudly":true}'] * 2


def test_calls_that_share_a_line_keep_their_own_keys(start):
    run = start(
        'async function other() { await ctx.call("a"); }'
        'for (const name of ["a", "b", "b", "a"]) await ctx.call(name);'
        'await other(); await ctx.wait_signal("a"); await ctx.call("a");'
    ).finish()
    assert [request.key for request in run.of(Request)] == [
        *("run/call:a#0", "run/call:b#0", "run/call:b#1", "run/call:a#1"),
        *("other/call:a#0", "run/wait_signal:a#0", "run/call:a#2"),
    ]


def test_occurrences_count_and_a_chosen_key_is_unique(start):
    run = start("""for (const n of [1, 2]) await ctx.call("a");
        for (const n of [1, 2]) await ctx.call("b", {}, { key: "k" });""").finish()
    first, second, _ = (request.key for request in run.of(Request))
    assert (first[-2:], second) == ("#0", first[:-1] + "1")
    assert (run.error.place, run.error.message) == (
        "main.js:2",
        'the key "k" was already used in this run',
    )


def test_an_unseen_call_has_its_key_and_place(start):
    run = start('\nawait ctx[ctx.params]("a");', '"call"')
    assert [(r.key, r.place) for r in run.of(Request)] == [("run/call:a#0", "main.js:2")]


def test_an_unknown_key_changes_nothing(start):
    run = start('await ctx.call("a"); return ctx.now();')
    assert run.feed(Completion("other", 900.0)) == [Unexpected("other")]
    assert run.answer("a", at=50.0) == [Return("100")]


def test_values_stay_exact(start):
    big = '{"__proto__":{"a":1},"n":[9007199254740993,-9007199254740992,9007199254740991,1e+300]}'
    run = start(
        """const v = await ctx.call("a");
        return [v, v.n.map((n) => typeof n), v.a ?? 0, ctx.params,
                2 ** 60, new Date(0), "\\0é"];""",
        "12345678901234567890",
    )
    run.answer("a", big)
    types = ["bigint", "bigint", "number", "number"]
    date = "1970-01-01T00:00:00.000Z"
    assert run.result == [json.loads(big), types, 0, 12345678901234567890, 2.0**60, date, "\0é"]
    assert type(run.result[4]) is float


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[1, 2, NaN]", "args.items[2] cannot be carried: JSON has no NaN"),
        ("{ 'a b': -Infinity }", "args.items['a b'] cannot be carried: JSON has no -Infinity"),
        ("[undefined]", "args.items[0] cannot be carried: JSON has no undefined"),
        ("() => 1", "JSON has no function"),
        ("Symbol()", "JSON has no symbol"),
        ("new Map()", "JSON has no Map"),
        ("new Set()", "JSON has no Set"),
        ("new (class extends Map { toJSON() { return this; } })()", "JSON has no Map"),
        ("new (class extends Set { [Symbol.toStringTag] = 'Object'; })()", "JSON has no Set"),
        ("Promise.resolve()", "JSON has no Promise"),
        ("new Date(NaN)", "the date is invalid"),
        ("'\\ud800'", "half a surrogate pair"),
        ("{ '\\ud800': 1 }", "half a surrogate pair"),
        ("10n ** 4000n", "4,000 digits"),
        ("((a) => (a.push(a), a))([])", "holds itself"),
        ("'é'.repeat(6000)", "value_bytes"),
        ("Array(60).fill().reduce((a) => [a, a], 1)", "value_bytes"),
    ],
)
def test_a_misfit_is_a_catchable_error_at_its_line(start, value, message):
    body = f"""try {{
        await ctx.call("a", {{ items: {value} }});
    }} catch (error) {{ ctx.log("caught"); throw error; }}"""
    run = start(body, limits=Limits(value_bytes=10_000))
    assert message in run.error.message
    assert (run.error.place, run.logs, run.of(Request)) == ("main.js:2", ["caught"], [])


def test_a_step_error_is_readable(start):
    run = start("""try {
        await ctx.call("fail");
    } catch (e) { return [e instanceof Error, e.name, e.type, e.message, e.data, e.stack]; }""")
    stack = "StepError: it broke\n    at run (main.js:2)"
    assert run.finish().result == [True, "StepError", "Boom", "it broke", {"code": 7}, stack]


def test_an_uncaught_step_error_keeps_its_step(start):
    run = start('\nawait ctx.call("fail");').finish()
    where = ("main.js:2", ("main.js:2 in run",), run.of(Request)[0].key)
    assert run.error == Failure(BOOM.kind, BOOM.type, BOOM.message, BOOM.data, *where)


def test_a_trace_has_the_authors_frames_and_lines():
    run = Run("""class Bad extends Error {}
        function helper(
          ctx,
        ) {
          ctx
            .call("a", {
            });
          null.x;
        }
        const run = (ctx) =>
          [1].map(() =>
            helper(ctx));""").finish()
    assert run.error.type == "TypeError"
    assert run.error.trace == (
        "main.js:11 in run",
        "main.js:12 in <anonymous>",
        "main.js:8 in helper",
    )


def test_any_value_can_be_thrown(start):
    error = start("\nthrow { code: 1 };").error
    assert (error.place, error.message) == ("main.js:2", "{ code: 1 }")


def test_draws_depend_on_seed_and_scope_alone(start):
    body = """const draw = async (name) => (await ctx.call(name), [ctx.uuid(), ctx.random()]);
        return await ctx.map(["a", "b"], draw);"""
    in_order, reversed_ = start(body).finish(), start(body)
    reversed_.answer("b")
    assert in_order.result == reversed_.finish().result != start(body, seed="x").finish().result
    (first, number), (second, _) = in_order.result
    assert first != second and uuid.UUID(first).version == 4 and 0 <= number < 1


@pytest.mark.parametrize(
    ("value", "carried"),
    [
        ("new (class extends Date { toJSON() { return 'a day'; } })(0)", "a day"),
        ("new (class extends Date {})(0)", "1970-01-01T00:00:00.000Z"),
        ("(class extends Array { toJSON() { return this.join(); } }).of(1, 2)", "1,2"),
        ("(class extends Array {}).of(1, 2)", [1, 2]),
        ("new (class { toJSON(key) { return key; } })()", "v"),
        ("new (class { n = 1; get [Symbol.toStringTag]() { return 'Mine'; } })()", {"n": 1}),
    ],
)
def test_an_instance_travels_as_its_class_says(start, value, carried):
    assert start(f"return {{ v: {value} }};").result == {"v": carried}


def test_a_key_named_proto_comes_back_beside_a_large_integer(start):
    given = {"__proto__": {"n": 2**70}, "text": "a\0b"}
    assert start("return ctx.params;", json.dumps(given)).result == given


def test_a_function_whose_default_value_blocks_is_in_the_trace_once():
    run = Run("""function run(ctx) {
        function f(a = ctx.call("a")) {
          throw new Error("late");
        }
        f();
    }""").finish()
    assert run.error.trace == ("main.js:5 in run", "main.js:3 in f")


def test_notes(start):
    run = start("""console.log("%s of", 1, { a: [1n, "x"] }, new Set([2])); ctx.log("\\ud800");
        ctx.log("x".repeat(1e6)); ctx.phase("p"); ctx.set_status({ n: 1 });""")
    assert run.logs[:2] == ["1 of { a: [ 1n, 'x' ] } Set(1) { 2 }", "\ufffd"]
    assert len(run.logs[2]) < 20_000
    assert run.of(Note)[3:] == [Note("phase", "p"), Note("set_status", '{"n":1}')]


@pytest.mark.parametrize(
    "program",
    [
        "export function run(ctx) { return ctx.call('a', { v: 1 }) }",
        "export default function run(ctx) { return ctx.call('a', { v: 1 }) }",
        "export default async function run(ctx) { return await ctx.call('a', { v: 1 }) }",
        "#!/usr/bin/env node\nconst run = (ctx) => ctx.call('a', { v: 1 }) // the end",
        "const go = async (ctx) => await ctx.call('a', { v: 1 })\nexport { go as run }",
        "async function run(ctx) { return await ctx.call('a', { v: 1 }) }\nexport default run",
    ],
)
def test_ways_to_define_run(program):
    assert Run(program).finish().result == 1


def test_imports_are_live_and_may_form_a_cycle():
    files = {
        "lib/a.js": """import { twice } from "../b.js";
            export let count = 0;
            export const { early, list: [first] } = { early: twice(2), list: [5] };
            export function get(ctx, v) { count++; return ctx.call("a", { v }); }
            export default class { name = "default" }""",
        "b.js": """export * from "./lib/a.js";
            export { default as Thing } from "./lib/a.js";
            export * as all from "./lib/a.js";
            export function twice(n) { return 2 * n }""",
    }
    program = """import { get as fetchOne, count, early, Thing, all } from "./b.js";
        import Same, * as a from "./lib/a.js";
        export const run = (ctx) =>
          [fetchOne(ctx, 1), a.get(ctx, 2), count, early, all.first, Thing === Same];"""
    assert Run(engine_for(program, files)).finish().result == [1, 2, 2, 4, 5, True]
