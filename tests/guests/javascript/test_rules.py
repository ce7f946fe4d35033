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
    ],
)
def test_refused_with_a_replacement(body, code, fix):
    (found,) = (each for each in diagnostics(body) if each.code == code)
    assert (found.line, found.severity, found.profile) == (2, "error", None)
    assert fix in found.fix


@pytest.mark.parametrize(
    "call", ["Date.now()", "new Date()", "new Date", "Date()", "Math.random()", "performance.now()"]
)
def test_only_durable_runs_refuse_ambient_values(call):
    (found,) = diagnostics(call)
    assert found.profile == "durable" and "ctx." in found.fix


@pytest.mark.parametrize(
    "body",
    [
        "const process = (x) => x; process(1); [1].map((fetch) => fetch)",
        'typeof window; new Date(0); run instanceof Function; "eval"; ({ eval: 1 }).eval',
        "class A { copy() { return new this.constructor() } get at() { return ctx.now() } }",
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
