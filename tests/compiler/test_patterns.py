"""Programs in ordinary patterns pass `check`, and then make the calls that they spell out."""

# ruff: noqa: E501

import re
from textwrap import dedent

import pytest

from ripresa.compiler import source_from_text
from ripresa.testing import Kit

NAMES = ("a", "b", "orders.get", "mail.send")

PYTHON = {
    "__class_getitem__": """
        class Step:
            def __class_getitem__(cls, name): return lambda rt: rt.call(name)
        def run(ctx): return Step["a"](ctx)
    """,
    "a registry of subclasses": """
        class Step:
            registry = {}
            def __init_subclass__(cls, key=None, **kw):
                super().__init_subclass__(**kw)
                cls.registry[key] = cls
            def __init__(self, ctx): self.ctx = ctx
        class A(Step, key="first"):
            def go(self): return self.ctx.call("a")
        def run(ctx): return Step.registry["first"](ctx).go()
    """,
    "a name from a class keyword": """
        class Tool:
            def __init_subclass__(cls, tool): cls.tool = tool
            def go(self, ctx): return ctx.call(self.tool)
        class A(Tool, tool="a"): pass
        class B(Tool, tool="b"): pass
        def run(ctx): return [A().go(ctx), B().go(ctx)]
    """,
    "__subclasses__": """
        class Step: pass
        class A(Step):
            def go(self, ctx): return ctx.call("a")
        class B(Step):
            def go(self, ctx): return ctx.call("b")
        def run(ctx): return [c().go(ctx) for c in Step.__subclasses__()]
    """,
    "a metaclass": """
        class Meta(type):
            reg = {}
            def __new__(m, name, bases, ns):
                c = super().__new__(m, name, bases, ns)
                m.reg[name] = c
                return c
        class A(metaclass=Meta):
            tool = "a"
            def go(self, ctx): return ctx.call(self.tool)
        def run(ctx): return Meta.reg["A"]().go(ctx)
    """,
    "a shared decorator": """
        import functools
        def logged(f):
            @functools.wraps(f)
            def w(*a, **k): return f(*a, **k)
            return w
        @logged
        def step(ctx, name): return ctx.call(name)
        @logged
        def say(ctx, text): ctx.log(text)
        def run(ctx):
            say(ctx, "starting")
            return step(ctx, "a")
    """,
    "prefixes of subclasses": """
        class Calls:
            def do(self, op): return self.ctx.call(f"{self.service}.{op}")
        class Base:
            def __init__(self, ctx): self.ctx = ctx
        class Orders(Calls, Base):
            service = "orders"
            def get(self): return self.do("get")
        class Mail(Calls, Base):
            service = "mail"
            def send(self): return self.do("send")
        def run(ctx): return [Orders(ctx).get(), Mail(ctx).send()]
    """,
    "a copied dataclass": """
        from dataclasses import dataclass, replace
        @dataclass(frozen=True)
        class Job:
            ctx: object
            tool: str
            def go(self): return self.ctx.call(self.tool)
        def run(ctx): return replace(Job(ctx, "a"), tool="b").go()
    """,
    "a model": """
        from pydantic import BaseModel
        class Step(BaseModel):
            tool: str
            def go(self, ctx): return ctx.call(self.tool)
        def run(ctx): return [s.go(ctx) for s in (Step(tool="a"), Step(tool="b"))]
    """,
    "typed params": """
        from pydantic import BaseModel
        class Order(BaseModel):
            keys: list[str]
            def send(self, ctx, name): return ctx.call(name)
        def run(ctx, order: Order): return order.send(ctx, "a")
    """,
    "partialmethod": """
        from functools import partialmethod
        class Api:
            def __init__(self, ctx): self.ctx = ctx
            def send(self, tool): return self.ctx.call(tool)
            first = partialmethod(send, "a")
        def run(ctx): return Api(ctx).first()
    """,
    "getattr dispatch": """
        class Flow:
            def __init__(self, ctx): self.ctx = ctx
            def send(self, tool): return self.ctx.call(tool)
            def on_x(self, data): return self.send("a")
            def on_y(self, data): return self.send("b")
        def run(ctx): return [getattr(Flow(ctx), "on_" + k)(ctx.params) for k in ctx.params["keys"]]
    """,
    "a wrapper of ctx": """
        class Traced:
            def __init__(self, ctx): self._ctx = ctx
            def __getattr__(self, name): return getattr(self._ctx, name)
        def run(ctx): return Traced(ctx).call("a")
    """,
    "names as attributes": """
        class Ns:
            def __init__(self, c, p): self.c, self.p = c, p
            def __getattr__(self, op): return lambda **a: self.c.call(f"{self.p}.{op}", a)
        def run(ctx): return [Ns(ctx, "orders").get(), Ns(ctx, "mail").send()]
    """,
    "a context variable": """
        from contextvars import ContextVar
        CURRENT = ContextVar("ctx")
        def step(name): return CURRENT.get().call(name)
        def run(ctx):
            CURRENT.set(ctx)
            return [step("a"), step("b")]
    """,
    "an enum": """
        from enum import Enum
        class Tool(str, Enum):
            A = "a"
            B = "b"
        def run(ctx): return [ctx.call(t.value) for t in Tool]
    """,
    "a rebound name": """
        def run(ctx):
            tool = "a"
            if ctx.params["keys"]: tool = "b"
            return ctx.call(tool)
    """,
    "tagged steps": """
        STEPS = [{"kind": "log", "name": "hello"}, {"kind": "call", "name": "a"}]
        def run(ctx):
            for s in STEPS:
                if s["kind"] == "call": ctx.call(s["name"])
                else: ctx.log(s["name"])
    """,
    "a table of operations": """
        def run(ctx):
            ops = {"log": ctx.log, "call": ctx.call}
            return [ops[op](arg) for op, arg in [("log", "hello"), ("call", "a")]]
    """,
    "a queue": """
        from collections import deque
        def run(ctx):
            q = deque(["a"]); q.append("b"); out = []
            while q: out.append(ctx.call(q.popleft()))
            return out
    """,
    "a descriptor": """
        class Tool:
            def __init__(self, name): self.name = name
            def __get__(self, obj, owner): return lambda: obj.ctx.call(self.name)
        class Api:
            first = Tool("a")
            def __init__(self, ctx): self.ctx = ctx
        def run(ctx): return Api(ctx).first()
    """,
    "an operator": """
        class Step:
            def __init__(self, f): self.f = f
            def __rshift__(self, o): return Step(lambda c: [self.f(c), o.f(c)])
        def run(ctx): return (Step(lambda c: c.call("a")) >> Step(lambda c: c.call("b"))).f(ctx)
    """,
    "__setitem__": """
        class Reg:
            def __init__(self): self.d = {}
            def __setitem__(self, k, v): self.d[k] = v
            def get(self, k): return self.d[k]
        def run(ctx):
            r = Reg(); r["c"] = ctx
            return r.get("c").call("a")
    """,
    "an unused default": """
        def step(ctx, name="noop"): return ctx.call(name)
        def run(ctx): return step(ctx, "a")
    """,
    "a literal beside a declared pattern": """
        CAPABILITIES = ["orders.*"]
        def step(ctx, name): return ctx.call(name)
        def run(ctx): return [step(ctx, "a"), step(ctx, "orders." + ctx.params["op"])]
    """,
    "a decorator that marks": """
        def task(f): return f
        @task
        def helper(): return 1
        @task
        async def other(ctx, a, b): return 2
        @task
        def run(ctx): return ctx.call("a") + helper()
    """,
    "a member that ctx may lack": """
        def run(ctx):
            if hasattr(ctx, "trace"): ctx.trace("x")
            return ctx.call("a")
    """,
}

JAVASCRIPT = {
    "defineProperties": """
        export function run(ctx) { const api = Object.defineProperties({}, { get: { value: () => ctx.call("a") } }); return api.get(); }
    """,
    "a wrapper that is named call": """
        function A(ctx) { this.ctx = ctx; }
        A.prototype.map = function (n) { return this.ctx.call(n); };
        A.prototype.call = function (n) { return this.ctx.call("orders." + n); };
        export function run(ctx) { const a = new A(ctx); return [a.map("a"), a.call("get")]; }
    """,
    "a prototype": """
        function Base(ctx, prefix) { this.ctx = ctx; this.prefix = prefix; }
        Base.prototype.send = function (op) { return this.ctx.call(this.prefix + "." + op); };
        function Orders(ctx) { Base.call(this, ctx, "orders"); }
        Orders.prototype = Object.create(Base.prototype);
        Orders.prototype.constructor = Orders;
        export function run(ctx) { return new Orders(ctx).send("get"); }
    """,
    "a class on a prototype": """
        function A(c) { this.c = c; } A.prototype.send = function (n) { return this.c.call(n); };
        class B extends A { go() { return this.send("a"); } }
        export function run(ctx) { return new B(ctx).go(); }
    """,
    "a method under a computed key": """
        export function run(ctx) {
          const api = Object.fromEntries(Object.entries({ get: 1 }).map(([k]) => [k, () => ctx.call("a")]));
          return api.get();
        }
    """,
    "defineProperty": """
        export function run(ctx) { const api = {}; for (const k in { get: 0 }) Object.defineProperty(api, k, { value: () => ctx.call("a") }); return api.get(); }
    """,
    "a proxy": """
        const tools = (c) => new Proxy({}, { get: (_, s) => new Proxy({}, { get: (_, o) => (a) => c.call(`${s}.${o}`, a) }) });
        export function run(ctx) { const t = tools(ctx); return [t.orders.get({}), t.mail.send({})]; }
    """,
    "thisArg": """
        export function run(ctx) { return ["a"].map(function (n) { return this.call(n); }, ctx); }
    """,
    "a WeakMap": """
        const own = new WeakMap();
        class Job { constructor(ctx) { own.set(this, ctx); } send(n) { return own.get(this).call(n); } }
        export function run(ctx) { return new Job(ctx).send("a"); }
    """,
    "a Map": """
        const T = new Map([["x", "a"], ["y", "b"]]);
        export function run(ctx) { const out = []; for (const [k, n] of T) out.push(ctx.call(n)); return out; }
    """,
    "a static name": """
        class Step { go(ctx) { return ctx.call(this.constructor.tool); } }
        class A extends Step { static tool = "a"; }
        export function run(ctx) { return new A().go(ctx); }
    """,
    "a static block": """
        const all = [];
        class A { static { all.push(this); } go(ctx) { return ctx.call("a"); } }
        export function run(ctx) { return all.map((C) => new C().go(ctx)); }
    """,
    "a filter": """
        const S = [{ kind: "log", name: "hello" }, { kind: "call", name: "a" }];
        export function run(ctx) { return S.filter((s) => s.kind === "call").map((s) => ctx.call(s.name)); }
    """,
    "a promise": """
        export async function run(ctx) { return Promise.resolve("a").then((n) => ctx.call(n)); }
    """,
    "a kind and a name": """
        function step(ctx, kind, name) { switch (kind) { case "tool": return ctx.call(name); default: ctx.log(name); } }
        export function run(ctx) { step(ctx, "note", "hello"); return step(ctx, "tool", "a"); }
    """,
    "a member that ctx may lack": """
        export function run(ctx) { ctx.debug?.("x"); if (ctx.logger) ctx.logger.info("x"); return ctx.call("a"); }
    """,
}

UNUSED = {"a copied dataclass": {"a"}, "a rebound name": {"a"}}
CASES = [("python", kind) for kind in PYTHON] + [("javascript", kind) for kind in JAVASCRIPT]


@pytest.fixture(scope="module")
def kit():
    with Kit() as kit:
        yield kit


@pytest.mark.parametrize(("language", "kind"), CASES)
def test_it_passes_check_and_runs(kit, language, kind):
    text = dedent((PYTHON if language == "python" else JAVASCRIPT)[kind])
    fakes = {name: kit.fake(name, 1) for name in NAMES}
    outcome = kit.run(source_from_text(text, language), {"keys": ["x", "y"], "op": "get"})
    assert outcome.error is None
    spelt = {name for name in NAMES if re.search(rf'"{name.split(".")[0]}[".]|\.{name}\(', text)}
    assert {name for name, fake in fakes.items() if fake.calls} == spelt - UNUSED.get(kind, set())
