import pytest
from support.blame import blamed
from support.compiling import javascript, project, python

PYTHON_HELPERS = """
import asyncio
async def get(ctx): return await ctx.call("a")
async def outer(ctx): return await get(ctx)
def passes(ctx): return ctx.call("a")
async def pure(): return 1
class Shop:
    def __init__(self, ctx): self.ctx = ctx
    async def buy(self): await self.ctx.call("a")
"""
JAVASCRIPT_HELPERS = """
async function get(ctx) { return await ctx.call("a"); }
const passes = (ctx) => ctx.call("a");
async function pure() { return 1; }
"""


def async_python(body, head="async def run(ctx):"):
    return python(f"{PYTHON_HELPERS}{head}\n    " + body.replace("\n", "\n    "))


def async_javascript(body):
    return javascript(f"{JAVASCRIPT_HELPERS}async function run(ctx) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("ctx.sleep(1)", "ctx.sleep(1)"),
        ("ctx.map([], print)", "ctx.map([], print)"),
        ("asyncio.sleep(1)", "asyncio.sleep(1)"),
        ("asyncio.gather(get(ctx))", "asyncio.gather(get(ctx))"),
        ("outer(ctx)", "outer(ctx)"),
        ("passes(ctx)", "passes(ctx)"),
        ("Shop(ctx).buy()", "Shop(ctx).buy()"),
        ("return get(ctx)", "get(ctx)"),
        ("return {'a': get(ctx)}", "get(ctx)"),
        ("return [get(ctx) for _ in 'ab']", "get(ctx)"),
        ("await get(ctx)['id']", "get(ctx)"),
        ("x = get(ctx)", "get(ctx)"),
        ("x = get(ctx)\nprint(x)\nreturn x['id'] * 2", "get(ctx)"),
        ("a, b = get(ctx)", "get(ctx)"),
        ("if get(ctx): pass", "get(ctx)"),
        ("x = get(ctx)\nif not x: pass", "get(ctx)"),
        ("for x in get(ctx): pass", "get(ctx)"),
        ("return f'{get(ctx)}'", "get(ctx)"),
        ("await ctx.call('b', {'x': get(ctx)})", "get(ctx)"),
        ("with ctx.lock(ctx.params): pass", "ctx.lock(ctx.params)"),
    ],
)
def test_a_missing_await_in_python(body, culprit):
    assert blamed(async_python(body), "missing-await") == culprit


@pytest.mark.parametrize(
    "body",
    [
        "return await asyncio.gather(get(ctx), *[ctx.sleep(n) for n in (1, 2)])",
        "x = get(ctx)\nif x: return await x",
        "x = get(ctx)\nx = await x\nreturn x['id']",
        "xs = [get(ctx)]\nxs += [get(ctx)]\nfor x in xs: await x",
        "xs = {'a': get(ctx)}\nreturn await xs['a']",
        "xs = []\nxs.append(get(ctx))\nawait asyncio.wait(xs)",
        "asyncio.create_task(get(ctx))",
        "x = asyncio.gather(get(ctx))\nx.cancel()",
        "get(ctx).close()",
        "await (get(ctx) if ctx.params else ctx.sleep(1))",
        "await (ctx.params.get('x') or get(ctx))",
        "await ctx.parallel([lambda: get(ctx), lambda: ctx.sleep(1)])",
        "await ctx.map([ctx], get)",
        "await ctx.map([get(ctx)], lambda pending: pending)",
        "await asyncio.gather(*map(get, [ctx]))",
        "async with ctx.lock([['A', 1]]): ctx.log(ctx.now())",
        "x = None\nasync def later(): return await x\nx = get(ctx)\nawait later()",
        "pure()",
    ],
)
def test_what_python_may_await_passes(body):
    assert async_python(body).errors("durable") == []


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("ctx.sleep(1);", "ctx.sleep(1)"),
        ("get(ctx);", "get(ctx)"),
        ("passes(ctx);", "passes(ctx)"),
        ("ctx.params.x && get(ctx);", "get(ctx)"),
        ("Promise.all([get(ctx)]);", "Promise.all([get(ctx)])"),
        ("const x = get(ctx); String(x); return x.id;", "get(ctx)"),
        ("const { id } = get(ctx);", "get(ctx)"),
        ("const x = get(ctx); if (x > 1) return 1;", "get(ctx)"),
        ("return { a: get(ctx) };", "get(ctx)"),
        ("await [get(ctx)];", "get(ctx)"),
        ("return `${get(ctx)}`;", "get(ctx)"),
        ("ctx.params.forEach(async () => { await get(ctx); });", "async () => { await get(ctx); }"),
        ("[ctx].forEach(get);", "get"),
        ("return [ctx].filter(passes);", "passes"),
        ("await ctx.params.map(() => get(ctx));", "() => get(ctx)"),
    ],
)
def test_a_missing_await_in_javascript(body, culprit):
    assert blamed(async_javascript(body), "missing-await") == culprit


@pytest.mark.parametrize(
    "body",
    [
        "return get(ctx);",
        "void get(ctx);",
        "await ctx.now();",
        "get(ctx).catch(() => {});",
        "await (get(ctx));",
        "return await Promise.all(ctx.params.map(async () => get(ctx)));",
        "const all = [ctx].map(get); for await (const x of all) ctx.log(x);",
        "for await (const x of [get(ctx)]) ctx.log(x);",
        "const all = []; ctx.params.forEach(() => all.push(get(ctx))); await Promise.race(all);",
        "let p; if (!p) p = get(ctx); await p;",
        "const p = get(ctx); p.label = 'a'; ctx.log(p.label); await p;",
        "return get(ctx) instanceof Promise;",
        "const own = { async forEach(f) { await f(ctx); } }; await own.forEach(get);",
        "await ctx.map([ctx], get);",
        "[1].forEach(pure); pure();",
    ],
)
def test_what_javascript_may_await_passes(body):
    assert async_javascript(body).errors("durable") == []


def test_python_cannot_await_what_answers_at_once():
    assert blamed(async_python("await ctx.now()"), "needless-await") == "ctx.now()"


@pytest.mark.parametrize("call", ["outer(ctx)", "ctx.map([ctx], get)"])
def test_a_blocking_run_cannot_use_an_async_helper(call):
    assert blamed(async_python(call, "def run(ctx):"), "async-in-blocking") == call


def test_a_plain_run_may_hand_over_to_an_async_helper():
    assert async_python("return outer(ctx)", "def run(ctx):").errors("durable") == []


def test_a_helper_in_another_file(tmp_path):
    files = {
        "main.py": "from . import util\nasync def run(ctx):\n    util.get(ctx)",
        "util.py": "async def get(ctx): await ctx.sleep(1)",
    }
    assert blamed(project(tmp_path, files), "missing-await") == "util.get(ctx)"
