"""A step's key depends neither on what the analysis proves nor on code that has not run."""

import pytest
from support.generated import Program
from support.other_analysis import ANALYSES, analysis
from support.paths import engine_of, trace_of

from ripresa import App, Runtime, Source
from ripresa.compiler import compile_source

FETCH = {
    "python": """
from . import other
async def fetch(ctx, name):
    if ctx.params == "never": pass #UNREACHED
    return await ctx.call(name)
async def run(ctx):
    if ctx.params == "never": pass #UNREACHED
    await fetch(ctx, "a.x")
    await ctx.map([1], lambda n: fetch(ctx, "a.x"))
    await ctx.wait_signal("go")
    return "old"
""",
    "javascript": """
import * as other from "./other.js";
async function fetch(ctx, name) {
  if (ctx.params === "never") { #UNREACHED }
  return await ctx.call(name);
}
export async function run(ctx) {
  if (ctx.params === "never") { #UNREACHED }
  await fetch(ctx, "a.x");
  await ctx.map([1], () => fetch(ctx, "a.x"));
  await ctx.wait_signal("go");
  return "old";
}
""",
}
OTHER = {
    "python": 'async def fetch(ctx): await ctx.call("a.x")',
    "javascript": 'export async function fetch(ctx) { await ctx.call("a.x"); }',
}
FORMS_OF_FUNCTION = """
async function declared(ctx) { await ctx.call("a"); }
const arrow = async (ctx) => await ctx.call("a");
const expression = async function (ctx) { await ctx.call("a"); };
const outer = async function inner(ctx) { await ctx.call("a"); };
const bracketed = (async (ctx) => await ctx.call("a"));
const $dollar = async (ctx) => await ctx.call("a");
const città = async (ctx) => await ctx.call("a");
let late; late = async (ctx) => await ctx.call("a");
const { fallback = async (ctx) => await ctx.call("a") } = {};
const table = {
  async method(ctx) { await ctx.call("a"); },
  pair: async (ctx) => await ctx.call("a"),
  "a/b#0": async (ctx) => await ctx.call("a"),
  ["com" + "puted"]: async (ctx) => await ctx.call("a"),
};
table.member = async (ctx) => await ctx.call("a");
class Client {
  field = async (ctx) => await ctx.call("a");
  static async shared(ctx) { await ctx.call("a"); }
  async #hidden(ctx) { await ctx.call("a"); }
  async send(ctx) { await this.#hidden(ctx); await this.field(ctx); await ctx.call("a"); }
}
const made = () => async (ctx) => await ctx.call("a");
async function defaulted(ctx, x = ctx.call("a")) { await x; await ctx.call("a"); }
function changing(ctx, n = 0, set = () => (n = 1)) { return ctx.call("a"); }
export async function run(ctx) {
  const all = [declared, arrow, expression, outer, bracketed, $dollar, città, late, fallback];
  all.push(...Object.values(table), Client.shared, made(), defaulted, changing);
  for (const fn of all) await fn(ctx);
  await new Client().send(ctx);
  await ctx.parallel([async () => await ctx.call("a"), async function () { await ctx.call("a"); }]);
  await ctx.map([1], async () => await ctx.call("a"));
}
"""


def source_of(language, style, text, other=""):
    if style == "blocking":
        text, other = (each.replace("async ", "").replace("await ", "") for each in (text, other))
    suffix = {"python": "py", "javascript": "js"}[language]
    return Source(language, f"main.{suffix}", {f"main.{suffix}": text, f"other.{suffix}": other})


def keys_of(source, name="today", runs=1):
    """The keys of the last of some runs, and the sites that the analysis of that name finds."""
    with analysis(name):
        artifact = compile_source(source)
    assert not artifact.errors("durable")
    engine = engine_of(artifact)
    traces = [trace_of(engine, artifact.sites, seed=0) for _ in range(runs)]
    return [step.request.key for step in traces[-1].steps], artifact.sites


def test_a_key_is_the_scope_function_operation_target_and_occurrence(language, style):
    keys, _ = keys_of(source_of(language, style, FETCH[language].replace("#UNREACHED", "")))
    assert keys == ["fetch/call:a.x#0", "run/map#0[0]/fetch/call:a.x#0", "run/wait_signal:go#0"]


@pytest.mark.parametrize(
    "code",
    [
        'await ctx.call("a.x")',
        'await ctx.wait_signal("go")',
        "await ctx.map([], fetch)",
        'await fetch(ctx, "a.y")',
        "await other.fetch(ctx)",
    ],
)
def test_code_that_is_not_reached_renames_nothing(language, style, code):
    before = source_of(language, style, FETCH[language].replace("#UNREACHED", ""))
    edited = FETCH[language].replace("#UNREACHED", f"; {code}")
    assert keys_of(source_of(language, style, edited, OTHER[language]))[0] == keys_of(before)[0]


@pytest.mark.parametrize("name", [name for name in ANALYSES if name != "today"])
def test_another_analysis_renames_nothing(language, style, name):
    for seed in range(3):
        source = source_of(language, "as written", Program(seed, language, style).text)
        (keys, sites), (other_keys, other_sites) = keys_of(source), keys_of(source, name)
        assert keys == other_keys
        assert sites != other_sites


@pytest.mark.parametrize("runs", [1, 10], ids=["own-realm", "shared-realm"])
def test_the_compiler_and_the_stack_agree_on_the_name_of_a_javascript_function(style, runs):
    source = source_of("javascript", style, FORMS_OF_FUNCTION)
    announced, _ = keys_of(source)
    assert announced == keys_of(source, "no-sites", runs)[0]
    assert announced[:2] == ["declared/call:a#0", "arrow/call:a#0"]
    assert len(announced) == 25


def test_an_upgrade_may_append_a_call_of_a_helper(language, style, tmp_path):
    app = App()
    app.capability("a.x")(lambda: "x")
    app.capability("a.y")(lambda: "y")
    text = FETCH[language].replace("#UNREACHED", "")
    with Runtime(app, tmp_path / "state.db") as rt:
        run = rt.start(source_of(language, style, text))
        assert run.drive().status == "waiting"
        run.upgrade(source_of(language, style, text.replace('"old"', 'await fetch(ctx, "a.y")')))
        run.signal("go")
        assert run.result() == "y"
