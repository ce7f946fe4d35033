"""Code that would fail is an error only if the program surely gets to it."""

import pytest
from support.javascript_guest import Run, compiled, in_style


def findings(body, library=None, path="lib.js"):
    head = f'import * as lib from "./{path}";' if library else ""
    artifact = compiled(f"{head} function run(ctx) {{ {body} }}", {path: library or ""})
    return [(each.severity, each.code) for each in artifact.diagnostics]


@pytest.mark.parametrize(
    "expression",
    [
        'typeof global == "object" && global ? global.Object : 1',
        'typeof window === "undefined" ? 1 : window.innerWidth + document.title',
        '(() => { if (typeof define === "function" && define.amd) define([], other); return 1 })()',
        'typeof process < "u" && process.env.X || 1',
        'typeof globalThis.Buffer == "function" ? Buffer.from("") : 1',
        'typeof self == "object" && self || Function("return this")().Number(1)',
    ],
)
def test_a_guard_by_typeof_passes_and_runs(expression):
    assert findings(f"return {expression}") == []
    assert Run(f"function run(ctx) {{ return {expression} }}").result == 1


@pytest.mark.parametrize(
    "body",
    [
        "if (ctx.params) setTimeout(run)",
        'if (typeof ctx.params === "string") setTimeout(run)',
        "const wait = () => new Promise((done) => setTimeout(done)); wait()",
        "class A { m() { fetch() } } new A().m()",
        "[1].forEach(() => fetch())",
        "ctx.parallel([() => 1, () => fetch()])",
        "function a() {} function b() { fetch() } ctx.parallel([a, b])",
        "try { fetch() } catch {}",
    ],
)
def test_what_the_entry_leads_to_is_an_error(body):
    assert findings(body) == [("error", "absent-global")]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("function unused() { setTimeout(run); setTimeout(run) }", "absent-global"),
        ('const has = typeof window != "undefined"; if (has) window.close()', "absent-global"),
        ("const unused = () => eval(1)", "dynamic-code"),
        ('const unused = () => import("./a.js")', "dynamic-code"),
        ("const unused = () => (1).toLocaleString()", "no-locale"),
        ("const unused = () => missing", "unknown-name"),
        ('try { require("fs") } catch {}', "refused-import"),
    ],
)
def test_what_may_never_run_is_one_warning(body, code):
    assert findings(body) == [("warning", code)]


@pytest.mark.parametrize(
    ("library", "severity"),
    [
        ("export const f = () => g(); const g = () => setTimeout()", "error"),
        ("export const f = () => 1; process.env", "error"),
        ("export const f = () => 1, unused = () => setTimeout()", "warning"),
        ("export const f = (later) => later ? setTimeout() : 1", "warning"),
        ("export function f(now) { if (now) return; setTimeout() }", "warning"),
        ("const own = () => fetch(), g = Math.abs || own; export const f = () => g()", "warning"),
        ("export function f() { try { process.env } catch {} }", "warning"),
        ("export const f = (later) => later && g(); const g = () => setTimeout()", "warning"),
    ],
)
def test_another_file_may_have_branches_for_other_uses(library, severity):
    assert findings("lib.f()", library) == [(severity, "absent-global")]
    in_package = findings("lib.f()", library, "node_modules/lib/index.js")
    assert in_package == ([(severity, "absent-global")] if severity == "error" else [])


@pytest.mark.parametrize("style", ["blocking", "async"])
@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("setTimeout(f)", "use ctx.sleep"),
        ("performance.now()", "use ctx.now()"),
        ("new Date(0).toLocaleDateString()", "toISOString"),
        ('new Function("return 1")', "write the code"),
        ('import("./lib.js")', "import a sibling"),
        ("import.meta.url", "ctx.params"),
    ],
)
def test_what_does_run_fails_with_its_place_and_advice(style, expression, advice):
    main = 'import { f } from "./lib.js"; async function run(ctx) { return f(ctx.params) }'
    files = {"lib.js": f"export function f(really) {{\n  return really && {expression};\n}}"}
    assert Run(in_style(style, main), "false", files=files).result is False
    error = Run(in_style(style, main), "true", files=files).error
    assert error.place == "lib.js:2" and advice in error.message
