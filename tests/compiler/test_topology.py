"""The shape of the topology, construct by construct. `shape` says how one is spelt."""

import re

import pytest
from support.compiling import shape, views_in

# Python, JavaScript, and the shape of both. `A()` stands for `ctx.call("a")`.
BLOCKING = [
    ("x = [n for n in range(3) if n]\nfor n in x: break\nA()", "for (n of x) break; A()", "a"),
    ("if x: return\nA()\nif x: return 1", "if (x) return; A(); if (x) return 1", "if(return) a"),
    (
        "if x: A()\nelif B(): C()\nelse: raise E",
        "if (x) A(); else if (B()) C(); else throw E",
        "if(a|[b]c|else raise)",
    ),
    ("x and A() or B()", "x && A() || B()", "if(a) if(b)"),
    (
        "match x:\n case 1 | 2: A()\n case _: B()",
        "switch (x) { case 1: case 2: A(); break; default: B() }",
        "if(a|else b)",
    ),
    ("while A():\n if x: break\n B()", "while (A()) { if (x) break; B() }", "loop(a|if(break) b)"),
    ("[A() for n in ctx.params]", "ctx.params.map(n => A())", "loop(a)"),
    ("any(A() for n in x)", "x.some(n => A())", "loop(a)"),
    (
        "try: A()\nexcept E: B()\nfinally: C()",
        "try { A() } catch { B() } finally { C() }",
        "try(a|b||c)",
    ),
    (
        "ctx.race([lambda: A(), lambda: 1])",
        "ctx.race([() => A(), () => 1])",
        "first(a|)",
    ),
    (
        "ctx.parallel([lambda: A() for n in x], settle=True)",
        "ctx.parallel([...x].map(n => () => A()), {settle: true})",
        "all!(*a)",
    ),
    (
        'with ctx.lock([["E", 1]]): A()',
        'ctx.lock([["E", 1]], () => { A() })',
        "section(a)",
    ),
    (
        "def f(n):\n A()\n if n: f(n - 1)\nf(1); f(2)",
        "function f(n) { A(); if (n) f(n - 1) } f(1); f(2)",
        "run.f() run.f(); run.f: a if(run.f())",
    ),
    (
        "class K:\n def m(self): B()\nK().m()",
        "class K { m() { B() } } new K().m()",
        "run.K.m(); run.K.m: b",
    ),
    (
        "def f(): A()\ndef g(): pass\n(f if x else g)()",
        "function f() { A() } function g() {} (x ? f : g)()",
        "if(run.f()); run.f: a",
    ),
    ("x.later(lambda: A())", "x.later(() => A())", "callback?(a)"),
    ("x.keep(ctx)", "x.keep(ctx)", "context-escapes?()"),
    ("def f(n=A()): pass", "function f(n = A()) {}", "; unordered?(a)"),
    ("def unused(): A()", "function unused() { A() }", ""),
]
ASYNC = [
    ("await asyncio.gather(A(), B())", "await Promise.all([A(), B()])", "all(a|b)"),
    (
        "await asyncio.gather(*[A() for n in x], return_exceptions=True)",
        "await Promise.allSettled(x.map(async n => { await A() }))",
        "all!(*a)",
    ),
    (
        "p = asyncio.create_task(A())\nawait B()\nawait p",
        "const p = A(); await B(); await p",
        "start#1(a) b join#1",
    ),
    (
        "ps = [A() for n in x]\nawait asyncio.gather(*ps)",
        "const ps = x.map(n => A()); await Promise.all(ps)",
        "loop(start#1(a)) join#1",
    ),
    # Not proven: the variable is bound again, the list changes, or only the last pass is awaited.
    ("p = A()\nif x: p = x\nawait p", "let p = A(); if (x) p = x; await p", "start#1(a)"),
    (
        "ps = [A()]\nps.pop()\nawait asyncio.gather(*ps)",
        "const ps = [A()]; ps.pop(); await Promise.all(ps)",
        "start#1(a)",
    ),
    ("for n in x: p = A()\nawait p", "for (n of x) var p = A(); await p", "loop(start#1(a))"),
    (
        "def f(): return A()\nawait f()",
        "const f = () => A(); await f()",
        "run.f(); run.f: a",
    ),
]
PYTHON = [
    ("for n in x:\n if A(): break\nelse: B()", "loop(a if(break)||b)"),
    ("steps = (A() for n in x)", "lazy?(loop(a))"),
    ("steps = map(lambda n: A(), x)", "lazy?(a)"),
    ("list(map(lambda n: A(), x))", "loop(a)"),
    ("with x: A()", "within(a)"),
    ('ctx.map(["a"], ctx.call)', "all(*) indirect?(a)"),
    ("class K:\n @property\n def p(self): A()", "; run.K.p: a; callback?(run.K.p())"),
    ("await asyncio.wait_for(A(), 5)", "first(a|sleep)"),
    ("async with asyncio.TaskGroup() as g: g.create_task(A())", "within(start#1(a)) join#1"),
]
JAVASCRIPT = [
    ("switch (x) { case 1: A(); case 2: B() }", "if(a…|b)"),
    ("switch (x) { case 1: if (y) break; A() }", "block(if(if(break) a))"),
    (
        "out: for (a of x) { for (b of a) { if (b) continue out; A() } B() }",
        "loop(loop(if(continue) a) b)",
    ),
    ("x?.y(A())", "if(a)"),
    ("do A(); while (B())", "loop(a|b)"),
    ("x.forEach(n => { if (n) return; A() })", "loop(block(if(return) a))"),
    ("x.forEach(async n => { await A() })", "loop(start#1(a))"),
    ("await A().catch(() => B())", "try(a) callback?(b)"),
    ("const own = { map(f) { x.f = f } }; x.map(() => A())", "callback?(a)"),
]


def shape_of(language, body, is_async=False):
    body = re.sub(r"\b([ABC])\(\)", lambda found: f'ctx.call("{found[1].lower()}")', body)
    lead = "async " if is_async or "await" in body or "async" in body else ""
    if language == "python":
        text = f"import asyncio\n{lead}def run(ctx):\n x = ctx.params\n " + body.replace(
            "\n", "\n "
        )
    else:
        text = f"{lead}function run(ctx) {{ const x = ctx.params; {body} }}"
    return shape(views_in(language, text).topology)


@pytest.mark.parametrize(("python", "javascript", "expected"), BLOCKING + ASYNC)
def test_in_both_languages(python, javascript, expected):
    assert shape_of("python", python) == shape_of("javascript", javascript) == expected


@pytest.mark.parametrize(("body", "expected"), PYTHON)
def test_in_python(body, expected):
    assert shape_of("python", body) == expected


@pytest.mark.parametrize(("body", "expected"), JAVASCRIPT)
def test_in_javascript(body, expected):
    assert shape_of("javascript", body) == expected


def test_a_helper_is_described_once():
    text = 'def f0(ctx): ctx.call("a")\n'
    text += "".join(f"def f{n + 1}(ctx): f{n}(ctx); f{n}(ctx)\n" for n in range(2000))
    functions = views_in("python", text + "run = f2000").topology.functions
    assert sum(len(function.body) for function in functions) == 2 * 2000 + 1


@pytest.mark.parametrize(
    "head",
    [
        "export default function (ctx)",
        "export default (ctx) =>",
        "export default function main(ctx)",
        "export { main as default }; function main(ctx)",
    ],
)
def test_a_default_export_is_the_run(head):
    assert shape(views_in("javascript", head + ' { ctx.call("a") }').topology) == "a"
