"""What `check` refuses, and what it lets be."""

import pytest
from support.javascript_guest import Run, compiled


def diagnostics(body):
    return compiled(f"function run(ctx) {{\n{body}\n}}").diagnostics


@pytest.mark.parametrize(
    ("body", "code", "fix"),
    [
        ('eval("1")', "dynamic-code", "source"),
        ('new Function("1")', "dynamic-code", "source"),
        ('(() => {}).constructor("1")', "dynamic-code", "source"),
        ('import("./a.js")', "dynamic-code", "import {"),
        ('require("fs")', "refused-import", "ctx.call"),
        ('require("zod")', "refused-import", "node_modules"),
        ('require("./" + "a.js")', "dynamic-code", "string"),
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
        ("if (ctx.params) const a = 1", "syntax-error", "braces"),
        ("while (ctx.params) function f() {}", "syntax-error", "braces"),
        ("switch (1) { case 1: using a = null }", "syntax-error", "braces"),
        ("{ using a }", "syntax-error", "give it"),
        ("let [a]", "syntax-error", "give it"),
        ("for (var a = 1 of []);", "syntax-error", "drop"),
        ("for (const a of 1, 2);", "syntax-error", "brackets"),
        ("a: for (;;) a: for (;;);", "syntax-error", "rename"),
        ("a: { for (;;) continue a }", "syntax-error", "before the loop"),
        ("switch (1) { default: default: }", "syntax-error", "merge"),
        ("class A { static { return } }", "syntax-error", "else"),
        ("ctx.params?.a = 1", "syntax-error", "with if"),
        ("ctx.params?.a.b++", "syntax-error", "with if"),
        ("({ a: ctx.params?.a } = {})", "syntax-error", "with if"),
        ("(1 + 1) = 2", "syntax-error", "variable"),
        ("class A { #a; m() { delete this.#a } }", "syntax-error", "undefined"),
        ("function f(...a, b) {}", "syntax-error", "last"),
        ("const { ...a, } = {}", "syntax-error", "last"),
        ("class A { constructor() { super() } }", "syntax-error", "extends"),
        ("class A extends Map { m() { super() } }", "syntax-error", "super.method()"),
        ("({ m: function () { super.m() } })", "syntax-error", "arrow"),
        ("class A extends Map { #a; m() { super.#a } }", "syntax-error", "this"),
        ("({ get a(b) {} })", "syntax-error", "method"),
        ("({ set a() {} })", "syntax-error", "method"),
        ("class A { async constructor() {} }", "syntax-error", "static async"),
        ("class A { static prototype() {} }", "syntax-error", "rename"),
        ("class A { #a; get #a() {} }", "syntax-error", "rename"),
        ("let arguments", "syntax-error", "another name"),
        ("class A { f = () => arguments }", "syntax-error", "...args"),
        ("async function f() { let await }", "syntax-error", "rename"),
        ("async function* f(a = await 1) {}", "syntax-error", "body"),
        ("function* g() { 1 + yield 2 }", "syntax-error", "parentheses"),
        ("ctx.params?.tag`a`", "syntax-error", "with if"),
        (r'"C:\1"', "syntax-error", "backslash"),
        (r"`\u{110000}`", "syntax-error", "backslash"),
        ("({ __proto__: null, __proto__: null })", "syntax-error", "drop"),
        (r"/(?<a>.)\k<b>/", "syntax-error", "exists"),
        (r"/(.)\2/u", "syntax-error", "exists"),
        (r"/[\w-.]/u", "syntax-error", "hyphen"),
        ("await using a = null", "stray-await", "async"),
    ],
)
def test_refused_with_a_replacement(body, code, fix):
    (found,) = (each for each in diagnostics(body) if each.code == code)
    assert (found.line, found.severity, found.profile) == (2, "error", None)
    assert fix in found.fix


def test_only_durable_runs_refuse_the_real_clock():
    (found,) = diagnostics("performance.now()")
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
        'Date.now(); Math.random(); "a".localeCompare("b"); new URL("a:b"); TextEncoder; Rejected',
        "[2, 1].sort((a, b) => (ctx.log(a), a - b))",
        "class A extends Map { constructor() { (() => super())() } f = () => super.size }",
        "class A { get #a() {} set #a(v) {} static constructor() {} ['constructor']() {} }",
        "a: b: for (;;) { () => { a: for (;;); }; continue a } switch (1) { case 1: let c }",
        "let a; (a) = 1; [a, a.b] = []; (a?.b).c = 1",
        r'"\0"; "\\1"; String.raw`\1`; /\k<a>\2[\w-.]/; /\k<a>(?<a>.)\1[\w-][a-\u{1F600}]/u',
        "async function f() { for await (let [a] of []) a++; let a; await -1; await (a) }",
    ],
)
def test_ordinary_code_passes(body):
    assert diagnostics(body) == ()


def test_the_last_match_of_regexp_is_a_warning():
    (found,) = diagnostics('/(a)/.test("a"); RegExp.$1')
    assert found.severity == "warning" and "exec" in found.fix


@pytest.mark.parametrize(
    "function", ["async (a = await 1) => a", "async (...a,) => a.length + 1", "async (a = 1)\n=> a"]
)
def test_an_invalid_head_that_runs_is_only_a_warning(function):
    text = f"async function run(ctx) {{ const f = {function}; return await f() }}"
    (found,) = compiled(text).diagnostics
    assert (found.code, found.severity) == ("syntax-error", "warning")
    assert Run(text).finish().result == 1


def test_use_strict_after_a_default_value_is_a_warning():
    (found,) = diagnostics('(a) => { "use strict" }; (a = 1) => { "use strict" }')
    assert (found.severity, found.column) == ("warning", 39)


def test_imports_must_exist():
    text = 'import fs from "node:fs";\nimport { b } from "./a.js";\nfunction run(ctx) {}'
    found = compiled(text, {"a.js": "export const a = 1"}).diagnostics
    assert [(each.code, each.line) for each in found] == [
        ("refused-import", 1),
        ("missing-export", 2),
    ]
