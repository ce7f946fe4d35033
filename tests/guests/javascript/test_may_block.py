"""A call of an unknown function is lowered only if something that blocks could be that function."""

import pytest
from support.javascript_guest import Run, compiled

LIBRARY = "export const invoke = (f, ...rest) => f(...rest), send = (o, k, v) => o[k](v);"
STEP = 'ctx.call("echo", { v: 7 })'
STEPS = f"export function step(ctx) {{ return {STEP} }} export default (ctx) => {STEP};"


def program(text):
    main = f'import {{ invoke, send }} from "./library.js";\n{text}'.replace("STEP", STEP)
    return main, {"library.js": LIBRARY, "steps.js": STEPS}


def lowers_library(text):
    code = compiled(*program(text)).code
    assert code
    return b"$ripresa_invoke" in code


@pytest.mark.parametrize(
    "text",
    [
        "function run(ctx) { return invoke((x) => x, STEP) }",
        "export default (ctx) => (ctx.log(ctx.params + ctx.run_id), STEP)",
        "const run = ctx => STEP; export default run",
        "const f = () => invoke(() => 7), run = (ctx) => f(ctx)",
        "function f(n, ctx) { return n ? f(n - 1, ctx) : STEP } const run = (c) => f(2, c)",
        'import { step as s } from "./steps.js"; function run(ctx) { return s(ctx) }',
        "function run(ctx) { const f = () => STEP; return [1].map(f)[0] }",
        "function run(ctx) { return ctx.map([1], () => STEP)[0] }",
        "function run(ctx) { const b = () => STEP; return ctx.parallel({ a: () => b(), b }).a }",
        'function run(ctx) { return ctx.lock([["a", "k"]], () => ctx.parallel([() => STEP])[0]) }',
    ],
)
def test_a_library_stays_as_written_when_nothing_escapes(text):
    main, files = program(text)
    assert Run(main, files=files).finish().result == 7
    assert not lowers_library(text)


@pytest.mark.parametrize(
    "body",
    [
        "return invoke(() => STEP)",
        "function f() { return STEP } return invoke(f)",
        "const f = function g(n) { return n ? STEP : invoke(g, 1) }; return f(0)",
        "let f; return invoke(f = () => STEP)",
        'return send({ m() { return STEP } }, "m")',
        "const make = () => () => STEP; return invoke(make())",
        'return invoke(ctx.call, "echo", { v: 7 })',
        "return invoke((c) => c.call('echo', { v: 7 }), ctx)",
        'const { call } = ctx; return invoke(call, "echo", { v: 7 })',
        'return invoke(arguments[0].call, "echo", { v: 7 })',
        'return invoke(ctx.valueOf().call, "echo", { v: 7 })',
        'const f = (...a) => invoke(a[1].call, "echo", { v: 7 }); return f(0, ctx)',
        'const f = ({ call }) => invoke(call, "echo", { v: 7 }); return f(ctx)',
        'let f = () => 0; f = (c) => invoke(c.call, "echo", { v: 7 }); return f(ctx)',
        'const f = (a, c) => invoke(c.call, "echo", { v: 7 }); return f(...[0], ctx)',
        "return ctx.map([() => STEP], (f) => invoke(f))[0]",
        "return [0].reduce((f) => invoke(f), () => STEP)",
        "const list = { map: (f) => invoke(f) }; return list.map(() => STEP)",
        'const o = {}; for (const k of "a map".split(" ")) o[k] = invoke; return o.map(() => STEP)',
        "return new Proxy({}, { get: () => invoke }).map(() => STEP)",
        "const f = (c) => c.lock(() => STEP); if (ctx.params) f(ctx); return f({ lock: invoke })",
        "const f = () => STEP; { const ctx = { lock: invoke }; return ctx.lock(f) }",
    ],
)
def test_a_step_can_block_under_a_library_once_it_escapes(body):
    main, files = program(f"function run(ctx) {{ {body} }}")
    assert Run(main, files=files).finish().result == 7


@pytest.mark.parametrize(
    "text",
    [
        'import * as all from "./steps.js"; const run = (ctx) => send(all, "step", ctx)',
        'import step from "./steps.js"; const run = (ctx) => step(ctx)',
        'import * as me from "./main.js"; export const f = () => g(); let g;'
        'export function run(ctx) { g = () => STEP; return send(me, "f") }',
    ],
)
def test_a_step_can_block_through_any_kind_of_import(text):
    main, files = program(text)
    assert Run(main, files=files).finish().result == 7
