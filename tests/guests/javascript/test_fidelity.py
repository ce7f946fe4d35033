"""Lowered code behaves as the same code does untouched, with a `ctx` that answers by itself."""

# ruff: noqa: E501 (each snippet is one line)

import json

import pytest
import quickjs
from support.javascript_guest import Run

from ripresa.protocol.hostapi import Request

BLOCKING = r"""
return [1, 2, 3].map(get).filter((x) => get(x) > 1).reduce((a, b) => a + get(b), 0);
return [[1, , 3].map(get), [3, 4].reduceRight((a, b) => get(a - b))].map(String);
const l = [1, 2, 3]; return [l.some((x) => get(x) == 2), l.every((x) => get(x) < 2), l.find((x) => get(x) > 1)];
const l = [1, 2, 3]; return [l.findIndex((x) => get(x) > 5), l.findLast(get), l.findLastIndex(get)];
return [[1, 2].flatMap((x) => [get(x), [x]]), Array.from({ length: 2 }, (_, i) => get(i)), Array.from(new Set("ab"), get)];
const seen = []; new Map([[1, 2]]).forEach((v, k) => seen.push(get(v + k))); new Set([5]).forEach((v) => seen.push(get(v))); return seen;
return [Object.groupBy([1, 2, 3], (x) => get(x % 2)), [...Map.groupBy([1, 2], (x) => get(x > 1))]];
const out = []; [1].forEach(function (x, i, all) { out.push(get(this.n), i, all); }, { n: 4 }); return out;
return Array.prototype.map.call("ab", get);
function fact(n) { return n < 2 ? get(1) : n * fact(n - 1); } return fact(12);
return even(5); function even(n) { return n ? odd(n - 1) : get(true); } function odd(n) { return n ? even(n - 1) : get(false); }
const make = (n) => () => get(n++); const next = make(1); return [next(), next()];
const add = a => b => get(a + b); return add(1)(2);
class A { #n = 2; constructor(c) { this.c = c; } m(x) { return this.#p(x) * this.#n; } #p(x) { return this.c.call("echo", { v: x }); } static s() { return get(9); } } return [new A(ctx).m(4), A.s()];
class A { m(x) { return get(x + this.k); } get g() { return this.k; } } class B extends A { k = 1; m(x) { return super.m(x) + [1].map((y) => super.m(y))[0] + super.g; } } return new B().m(2);
class A { f = (x) => get(x + this.n); n = 3; ["a" + "b"]() { return get(1); } } return [new A().f(1), new A().ab()];
class A { m() { return this.n; } } class B extends A { m() { super.n = get(3); return [1].map(() => super.m()); } } return new B().m();
class A { f = () => { return get(1) }⏎ g() { return 2 } } return [new A().f(), new A().g()];
const o = { c: ctx, n: 1, m() { return this.c.call("echo", { v: this.n }); }, [get("k")]() { return get(2); } }; return [o.m(), o.k(), o["m"](), (o.m)()];
const api = {}; for (const verb of ["get", "push"]) api[verb] = (x) => get(verb + x); return [api.get(1), api.push(2)];
const api = new Proxy({}, { get: (_, k) => (x) => get(k + x) }); return api.slice(1);
const { call, sleep } = ctx; sleep(1); return call("echo", { v: 3 });
function f(a, b = get(a + 1), { c = get(b + 1) } = {}, ...r) { const get2 = 1; return [a, b, c, r, arguments.length]; } return [f(1), f(1, 5, {}, 7), f.length, f.name];
const f = (a, b = get(2)) => a + b; return [f(1), f.length, f.name, typeof f];
const o = { m(x) { return get([this.n, x]); }, n: 1, z: null }; return [o?.m(1), o.m?.(2), o.q?.(get(3)), o.z?.a.b(get(4)).c, o?.["m"]?.(5)?.[1], get?.(6)].map((x) => x ?? "none");
const o = { a: { b: 1 } }; const f = () => get(1) && o; return [delete f()?.a.b, o, delete f().z?.b];
function f(a, b) { return get([this.n, a, b]); } const t = { n: 1 }; return [f.call(t, 2, 3), f.apply(t, [4, 5]), f.bind(t, 6)(7), Reflect.apply(f, t, [8, 9]), ctx.call.bind(ctx, "echo")({ v: 1 })];
const out = []; outer: for (const a of [1, 2, 3]) { for (const b of [1, 2]) { if (get(b) == 2) continue outer; if (get(a) == 3) break outer; out.push([a, b]); } } return out;
const out = []; try { try { fail(); } finally { out.push(get("finally")); } } catch ({ type, data }) { out.push(type, data); } return out;
function f() { try { return get(1); } catch { return 0; } finally { get(2); } } return f();
let a = 1⏎get(2)⏎const b = a⏎get(3)⏎if (a) get(4)⏎else get(5)⏎return b
switch (get(2)) { case get(1): return "a"; case get(2): get(0); default: return "c"; }
const tag = (s, ...v) => get(s.raw.join("|") + v); return tag`a${get(1)}b\n` + `${get(2)}`;
function f() { return [1].map(() => get(arguments[0])); } return f(8);
function F(x) { this.x = x && get(x); this.made = !!new.target; } const G = [F][0]; return new G(0);
const cmp = (a, b, loud) => (loud ? get(0) : a - b); return [3, 1, 2].map((x) => x).sort((a, b) => [cmp][0](a, b));
function* count() { yield 1; yield 2; } const out = []; for (const n of count()) out.push(get(n)); return out;
const [a = get(1), ...r] = []; const { b = get(2) } = {}; return [a, b, r, ...get([3]), { ...get({ c: 4 }) }];
const o = { n: 1 }; const f = () => get(1) && o; f().n += get(2); f().n++; o.m ??= get(5); return o;
return (() => get(1))() + (function () { return get(2); })() + -get(3) + get(2) ** get(2);
return new (class { constructor(x) { this.x = x; } })(get(1));
return get("é✓") /* get( */⏎  // a comment⏎  .concat(get("x"))⏎  .toUpperCase();
const steps = [() => get(1), () => get(2)]; const table = new Map([["k", get]]); return [steps.map((s) => s()), table.get("k")(3)];
const retry = (fn, n) => { for (;;) try { return fn(); } catch (e) { if (!n--) return e.name; } }; return retry(fail, 2);
try { throw null; } catch (e) { return [e, get(1)]; }
const d = structuredClone({ m: new Map([[1, { a: get(2) }]]), d: new Date(5) }); return [[...d.m], d.d];
"""

ASYNC = r"""
return Promise.all([1, 2, 3].map(async (x) => (await get(x)) + (await get(x * 10))));
return (await Promise.allSettled([get(1), fail()])).map((r) => r.value ?? r.reason.type);
return [await Promise.any([fail(), get(2)]), await Promise.race([get(3), get(4)])];
return get(1).then((x) => get(x + 1)).then(fail).catch((e) => e.type).finally(() => get(0));
async function* pages() { for (let i = 0; i < 3; i++) yield get(i); } async function* all() { yield* pages(); return get(9); } const out = []; for await (const p of all()) out.push(p); return out;
const out = []; async function* g() { try { yield 1; } finally { out.push(await get("closed")); } } a: for await (const x of g()) break a; return out;
const out = []; for await (const x of [get(1), 2]) out.push(x); return out;
const out = []; const f = async (n) => { out.push(n); await null; out.push(n + 1); await 0; out.push(n + 2); }; const p = [f(10), f(20)]; Promise.resolve().then(() => out.push(1)).then(() => out.push(2)); queueMicrotask(() => out.push(3)); await Promise.all(p); return out;
class A { async m() { return get(1); } } class B extends A { async m() { return (await super.m()) + 1; } } return new B().m();
const f = async () => fail(); try { await f(); } catch (e) { return e.data; }
return new Promise((resolve, reject) => { get(1).then(resolve, reject); fail().then(resolve, reject); });
try { await Promise.all([fail(), fail(), get(1)]); } catch { return "caught"; }
try { await fail().finally(() => { throw new RangeError("x"); }); } catch (e) { return e.name; }
try { await Promise.reject(null); } catch (e) { return [e]; }
const f = async x => ({ x: await get(x) }); return [await f(1), f.constructor.name, f instanceof Function];
"""

HELPERS = """
const get = (v) => ctx.call("echo", { v });
const fail = () => ctx.call("fail");
"""

REFERENCE = """
var calls = [], outcome;
function answer(name, args) {
  calls.push([name, args?.v ?? null]);
  if (name != "fail") return JSON.parse(JSON.stringify(args.v));
  throw Object.assign(new Error("it broke"), { name: "StepError", type: "Boom", data: { code: 7 } });
}
var structuredClone = (value) => value;
var queue = [];
var later = (...args) => new Promise((resolve) => queue.push(() => resolve(Promise.try(answer, ...args))));
"""


def untouched(program, call):
    context = quickjs.Context()
    context.eval(f'"use strict";{REFERENCE}{program}')
    context.eval(f"Promise.try(run, {{ call: {call}, sleep() {{}} }}).then((r) => (outcome = r))")
    while context.execute_pending_job() or context.eval("queue.length && (queue.shift()(), true)"):
        pass
    return json.loads(context.eval("JSON.stringify([outcome, calls])"))


@pytest.mark.parametrize(
    ("keyword", "snippet"),
    [("", line) for line in BLOCKING.strip().split("\n")]
    + [("async", line) for line in ASYNC.strip().split("\n")],
)
def test_same_result_and_same_calls(keyword, snippet):
    body = snippet.replace("⏎", "\n")
    program = f"{keyword} function run(ctx) {{{HELPERS}{body}\n}}"
    run = Run(program).finish()
    inputs = [json.loads(request.input) for request in run.of(Request) if request.op == "call"]
    calls = [[given["name"], given.get("args", {}).get("v")] for given in inputs]
    assert [run.result, calls] == untouched(program, "later" if keyword else "answer")
