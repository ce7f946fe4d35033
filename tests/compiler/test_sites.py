import os
import subprocess
import sys

from support.compiling import javascript, python, site_ids

PYTHON = """
class Orders:
    def get(self, ctx): return ctx.call("orders.get")
def run(ctx):
    pause = lambda: ctx.sleep(1)
    ctx.call("orders.get"); ctx.call("pay")
    ctx.parallel([lambda: ctx.call("orders.get"), pause, lambda: Orders().get(ctx)])
"""
JAVASCRIPT = """
class Orders { get(ctx) { return ctx.call("orders.get"); } }
function run(ctx) {
  const pause = () => ctx.sleep(1);
  ctx.call("orders.get"); ctx.call("pay");
  ctx.parallel([() => ctx.call("orders.get"), pause, () => new Orders().get(ctx)]);
}
"""
IDS = [
    "Orders.get/call:orders.get",
    "run.pause/sleep",
    "run/call:orders.get",
    "run/call:pay",
    "run/parallel",
    "run/call:orders.get~2",
]


def test_both_languages_name_their_sites_alike():
    assert site_ids(python(PYTHON)) == site_ids(javascript(JAVASCRIPT)) == IDS


def test_comments_layout_and_other_calls_change_no_id():
    edited = PYTHON.replace("; ", "  # né\n\n    ctx.call('new')\n    ").replace("(", "(\n ")
    assert [each for each in site_ids(python(edited)) if each != "run/call:new"] == IDS
    edited = JAVASCRIPT.replace("(", "( /* é */\n").replace('"', "'")
    assert site_ids(javascript(edited)) == IDS


def test_ids_are_unique_whatever_the_targets():
    names = ["a", "a", "a~2", "a_2", "a/b", "a#b", "x" * 150, "x" * 151]
    ids = site_ids(python("def run(ctx):" + "".join(f"\n ctx.call({name!r})" for name in names)))
    assert len(set(ids)) == len(names)


def test_ids_do_not_depend_on_the_process():
    script = (
        "import sys; from ripresa.compiler import *\n"
        "made = compile_source(source_from_text(sys.argv[1], 'python'))\n"
        "print(made.sites, made.manifest)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script, PYTHON], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1
