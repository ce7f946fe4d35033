"""What `check` refuses, and what it lets be."""

import pytest
from support.javascript_guest import compiled


def diagnostics(body):
    return compiled(f"function run(ctx) {{\n{body}\n}}").diagnostics


@pytest.mark.parametrize(
    ("body", "code", "fix"),
    [
        ('eval("1")', "dynamic-code", "source"),
        ('new Function("1")', "dynamic-code", "source"),
        ('(() => {}).constructor("1")', "dynamic-code", "source"),
        ('import("./a.js")', "dynamic-code", "import {"),
        ('require("fs")', "absent-global", "import {"),
        ("new WeakRef({})", "absent-global", "Map"),
        ("setTimeout(() => {}, 1)", "absent-global", "ctx.sleep"),
        ('fetch("x")', "absent-global", "ctx.call"),
        ("process.env.HOME", "absent-global", "ctx.params"),
        ("(1).toLocaleString()", "no-locale", "toFixed"),
        ('await ctx.call("a")', "stray-await", "async"),
        ("$ripresa.at", "reserved-name", "rename"),
        ('[1].sort(() => ctx.call("a"))', "cannot-block", "first"),
        ('const f = () => ctx.call("a"); "x".replace(/x/, () => f())', "cannot-block", "first"),
        ('({ get a() { return ctx.call("a") } })', "cannot-block", "method"),
        ('class A { constructor() { ctx.call("a") } }', "cannot-block", "method"),
        ('class A { x = ctx.call("a") }', "cannot-block", "method"),
        ('function* g() { yield ctx.call("a") }', "cannot-block", "array"),
        ('async function f() { await ctx.call("a") }', "cannot-block", "run async"),
        ('ctx.call("a").then(() => 1)', "cannot-block", "run async"),
        ("Promise.reject(1)", "cannot-block", "throw"),
        ("await (ctx.params).x", "stray-await", "async"),
        ("await [1].at(0)", "stray-await", "async"),
        ("const f = () => {}(1)", "syntax-error", "parentheses"),
        ("(ctx.params?.f)()", "unsupported-syntax", "parentheses"),
        ("let a; let a", "syntax-error", "rename"),
        ("let ctx", "syntax-error", "rename"),
        ("let a; { var a }", "syntax-error", "rename"),
        ("{ var a } class a {}", "syntax-error", "rename"),
        ("switch (1) { case 1: let a; case 2: let a }", "syntax-error", "rename"),
        ("{ function g() {} function g() {} }", "syntax-error", "rename"),
        ("const a = 1; a = 2", "assigns-constant", "let"),
        ("for (const a of []) a++", "assigns-constant", "let"),
        ("const a = 1; ({ a } = {})", "assigns-constant", "let"),
        ("const a", "syntax-error", "let"),
        ("break", "syntax-error", "for...of"),
        ("for (;;) [1].forEach(() => { continue })", "syntax-error", "return"),
        ("for (;;) break outer", "syntax-error", "outer:"),
        ("JSOM.parse(1)", "unknown-name", "JSON"),
        ("{ let total } total = 1", "unknown-name", ""),
        ("for (item of []);", "unknown-name", ""),
        ("const package = 1", "syntax-error", "rename"),
        ("0755", "syntax-error", "0o"),
        ("(a, a) => 1", "syntax-error", "rename"),
        ("function f() { yield 1 }", "syntax-error", "function*"),
        ("1 ?? 2 || 3", "syntax-error", "parentheses"),
        ("-1 ** 2", "syntax-error", "parentheses"),
        ("delete run", "syntax-error", "undefined"),
        ("class A { m() { this.#n } }", "syntax-error", "#n;"),
        ("class A { constructor() {} constructor() {} }", "syntax-error", "merge"),
    ],
)
def test_refused_with_a_replacement(body, code, fix):
    (found,) = (each for each in diagnostics(body) if each.code == code)
    assert (found.line, found.severity, found.profile) == (2, "error", None)
    assert fix in found.fix


@pytest.mark.parametrize("call", ["Math.random()", "performance.now()"])
def test_only_durable_runs_refuse_ambient_values(call):
    (found,) = diagnostics(call)
    assert found.profile == "durable" and "ctx." in found.fix


@pytest.mark.parametrize(
    "body",
    [
        "const process = (x) => x; process(1); [1].map((fetch) => fetch)",
        'typeof window; new Date(0); run instanceof Function; "eval"; ({ eval: 1 }).eval',
        "class A { copy() { return new this.constructor() } get at() { return ctx.now() } }",
        "var a; var a; function a() {} { let a } for (let a; ; ) { let a; break }",
        "const f = function f(f) { f = 1 }, g = function g() { let g }; (x) => x",
        "const a = 1; (a) => a++; a => { a = 2 }; { let a; a = 1 } ({ [a]: a.b = a } = {})",
        "try {} catch (e) { var e } try {} catch ({ a, b = a }) { b } for (var i in {}); i",
        'globalThis.mine = 1; mine; typeof other == "function" && other(); undefined; NaN',
        'Date.now(); new Date(); "a".localeCompare("b"); new URL("a:b"); TextEncoder; Rejected',
        "[2, 1].sort((a, b) => (ctx.log(a), a - b))",
    ],
)
def test_ordinary_code_passes(body):
    assert diagnostics(body) == ()


def test_imports_must_exist():
    text = 'import fs from "node:fs";\nimport { b } from "./a.js";\nfunction run(ctx) {}'
    found = compiled(text, {"a.js": "export const a = 1"}).diagnostics
    assert [(each.code, each.line) for each in found] == [
        ("refused-import", 1),
        ("missing-export", 2),
    ]
