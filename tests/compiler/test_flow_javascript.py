"""Each program is also run under plain QuickJS, so that the manifest is compared with the truth."""

import json

import pytest
import quickjs
from support.compiling import codes, javascript

PROVEN = {
    "destructuring": """
        function run({call, params: {flags}}) { for (const f of flags) call(f ? "a" : "b"); }
    """,
    "aliases": """
        const run = (ctx) => {
          const [, c] = [0, ctx], {call: go} = c, bound = ctx.call.bind(ctx, "b");
          go("a"); bound(); ctx?.["call"]?.("c"); ctx.call.apply(ctx, ["d"]);
        };
    """,
    "texts": r"""
        const P = "or\x64ers", V = 2;
        function run(ctx) { ctx.call(`${P}.v${V}`); ctx.call(P /* why */ + '.\u{67}et'); }
    """,
    "block scope and hoisting": """
        function run(ctx) {
          const name = "a";
          { const name = "unused"; var hoisted = "b"; }
          step(name); step(hoisted); step();
          function step(n = "c") { ctx.call(n); }
        }
    """,
    "array methods": """
        const STEPS = Object.freeze([{name: "a"}, {name: "b"}]);
        function run(ctx) {
          STEPS.filter(s => s.name).map(({name}) => name).forEach(n => ctx.call(n));
          ["c"].concat(["d"], "e").sort().reduce((all, n) => [...all, ctx.call(n)], []);
          return STEPS.length;
        }
    """,
    "tables": """
        const TABLE = {x: "a", y: "b"}, KEY = "w", WIDER = {...TABLE, z: "unused", w: "c"};
        function run(ctx) {
          for (const key of ctx.params.keys) ctx.call(TABLE[key] ?? "a");
          for (const [key, name] of Object.entries(TABLE)) ctx.call(name);
          for (const key in TABLE) ctx.call(key);
          ctx.call(WIDER[KEY]); ctx.call(new Map([["k", "d"]]).get("k"));
        }
    """,
    "classes": """
        class Base {
          #ctx; name = "unused";
          constructor(ctx) { this.#ctx = ctx; }
          get ctx() { return this.#ctx; }
          go() { this.ctx.call(this.name); }
          static make(ctx) { return new this(ctx); }
        }
        class Orders extends Base {
          name = "a";
          later = () => this.ctx.call("b");
          constructor(...given) { super(...given); }
          go() { super.go(); }
        }
        function run(ctx) { const orders = Orders.make(ctx); orders.go(); orders.later(); }
    """,
    "objects": """
        class Holder { constructor(parts) { Object.assign(this, parts); } set c(c) { this.d = c; } }
        function run(ctx) {
          ({ctx, go(name) { this.ctx.call(name); }}).go("a");
          const holder = new Holder({ctx});
          holder.ctx.call("b"); holder.c = ctx; holder.d.call("c");
        }
    """,
    "control flow": """
        function* names() { yield "a"; }
        function first() { return arguments[0]; }
        function run(ctx) {
          outer: for (let i = 0; i < 2; i++) {
            switch (i) { case 0: ctx.call("b"); continue outer; default: break; }
            try { throw 1; } catch (e) { ctx.call("c"); } finally { first(ctx).call("d"); }
            do { for (const n of names()) ctx.call(n); } while (false);
          }
          ctx.parallel({one: () => ctx.call("e")});
        }
    """,
}

RECORD = """;
const called = new Set();
run({
  params: {flags: [true, false], keys: ["x", "y"]},
  call: (name) => called.add(name),
  parallel: (fns) => Object.values(fns).map((fn) => fn()),
});
JSON.stringify([...called].sort())
"""


@pytest.mark.parametrize("case", PROVEN)
def test_the_manifest_is_exactly_what_the_program_calls(case):
    called = json.loads(quickjs.Context().eval(PROVEN[case] + RECORD))
    artifact = javascript(PROVEN[case])
    assert list(artifact.manifest.capabilities) == called
    assert not {"computed-capability", "context-escapes"} & set(codes(artifact))


@pytest.mark.parametrize(
    "body",
    [
        "ctx.call(`orders.${ctx.params.verb}`)",
        'let name = "a"; name ||= ctx.params.name; ctx.call(name)',
        'const t = {x: "a"}; Object.assign(t, ctx.params); ctx.call(t.x)',
        'const t = {x: "a", ...ctx.params}; ctx.call(t.x)',
        'const {name = "a"} = ctx.params; ctx.call(name)',
        "ctx.params.names.map((name) => ctx.call(name))",
    ],
)
def test_a_name_that_is_not_proven_grants_nothing(body):
    artifact = javascript(f"function run(ctx) {{ {body} }}")
    assert (codes(artifact), artifact.manifest.capabilities) == (["computed-capability"], ())


def test_await_before_a_bracket_is_not_a_variable():
    artifact = javascript("""
        export default async (ctx) => await ["a", "b"].map((name) => ctx.call(name))[0];
    """)
    assert (codes(artifact), artifact.manifest.capabilities) == ([], ("a", "b"))


def test_ctx_is_followed_through_a_promise():
    artifact = javascript("""
        const open = async (ctx) => ({ctx});
        export async function run(ctx) { console.log(await (await open(ctx)).ctx.call("a")); }
    """)
    assert codes(artifact) == []
    assert (artifact.manifest.operations, artifact.manifest.capabilities) == (
        ("call", "log"),
        ("a",),
    )
