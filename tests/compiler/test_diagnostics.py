import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.compiling import codes, javascript, python


@pytest.mark.parametrize(
    ("compile_", "text", "code", "line", "column"),
    [
        (python, 'def run(ctx):\n\tx = "éé" + * 2', "syntax-error", 2, 13),
        (python, 'def run(ctx):\n\t"éé"; break', "syntax-error", 2, 8),
        (python, "def run(ctx): é\0", "syntax-error", 1, 16),
        (javascript, 'function run(ctx) {\n\tf("é😀", 1 2);\n}', "syntax-error", 2, 12),
        (python, "", "no-run", 1, 1),
        (python, "run = 'text'", "no-run", 1, 1),
        (javascript, "function main(ctx) {}", "no-run", 1, 1),
        (python, "x = 1\ndef run(): pass", "bad-run", 2, 1),
        (python, "def run(ctx, a, b): pass", "bad-run", 1, 17),
        (python, "def run(ctx, *, a): pass", "bad-run", 1, 17),
        (javascript, "function run(ctx, a, b) {}", "bad-run", 1, 22),
        (python, "def run(ctx): yield", "bad-run", 1, 1),
        (python, 'def run(ctx): "é😀"; ctx.slep(1)', "unknown-operation", 1, 21),
        (javascript, "function run({params, slep}) {}", "unknown-operation", 1, 23),
        (python, "def run(ctx): ctx.call()", "bad-arguments", 1, 15),
        (python, "def run(ctx): ctx.map([])", "bad-arguments", 1, 15),
        (python, "def run(ctx): ctx.now(1)", "bad-arguments", 1, 23),
        (python, 'def run(ctx): ctx.call("a", {}, 3)', "bad-arguments", 1, 33),
        (python, 'def run(ctx): ctx.call("a", name="a")', "bad-arguments", 1, 29),
        (python, 'def run(ctx): ctx.call("a", timout=1)', "unknown-option", 1, 29),
        (javascript, 'const run = c => c.call("a", {}, {retyr: {}})', "unknown-option", 1, 35),
        (python, "from . import util\ndef run(ctx): pass", "import-not-found", 1, 1),
    ],
)
def test_a_problem_has_a_code_a_place_and_a_fix(compile_, text, code, line, column):
    artifact = compile_(text)
    assert [(each.code, each.line, each.column) for each in artifact.diagnostics] == [
        (code, line, column)
    ]
    assert artifact.diagnostics[0].fix
    assert artifact.code == b""


def test_all_problems_come_at_once_with_the_nearest_names():
    artifact = python("""
        def run(ctx):
            ctx.slep(1)
            ctx.call("a", timout=1)
            ctx.call(ctx.params["x"])
    """)
    assert codes(artifact) == ["unknown-operation", "unknown-option", "computed-capability"]
    fixes = [found.fix for found in artifact.diagnostics[:2]]
    assert fixes == ["did you mean `sleep`?", "did you mean `timeout`?"]


def test_arguments_that_may_be_right_pass():
    assert not codes(
        python("""
            def first(*things): return things[len(things) - 1]
            def run(ctx):
                ctx.call("a", {}, ctx.params); ctx.call("a", **ctx.params); ctx.map(*ctx.params)
                ctx.sleep(until=1); ctx.sleep({"until": 1}); ctx.call("a", {}, {"timeout": 1})
                first(ctx, {}).items()
        """)
    )


def test_columns_are_right_far_along_a_line():
    [found] = javascript(f'const s = "{"é" * 5000}"; const run = c => c.slep();').diagnostics
    assert (found.column, found.length) == (5032, 6)


@pytest.mark.parametrize("depth", [400, 20_000])
@pytest.mark.parametrize("shape", [("[", "]"), ("", ".x"), ("", "()"), ("-  ", "")])
def test_deep_nesting_is_a_diagnostic(shape, depth):
    deep = shape[0] * depth + "ctx" + shape[1] * depth
    assert codes(javascript(f"const run = ctx => {deep}")) == ["too-deep"]
    assert codes(python(f"run = lambda ctx: {deep}")) in (["too-deep"], ["syntax-error"])


def test_long_chains_are_not_deep():
    arms = "".join(f"\n elif ctx.params == {n}: ctx.call('c{n}')" for n in range(200))
    artifact = python(f"def run(ctx):\n if 0: return {' + '.join('1' * 200)}{arms}")
    assert (codes(artifact), len(artifact.manifest.capabilities)) == ([], 200)


def test_one_helper_can_serve_many_names_and_records():
    calls = "".join(f"\n step(ctx, 'c{n}', {{'n': {n}}})" for n in range(500))
    artifact = python(f"def step(ctx, name, args): ctx.call(name, args)\ndef run(ctx):{calls}")
    assert (codes(artifact), len(artifact.manifest.capabilities)) == ([], 500)


WORDS = "ctx run .call .map ( ) ( ) [ ] { } , : ; = => * ... 'a' x x 1 + ? lambda class await \n `"


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=8).map(" ".join))
def test_any_text_gives_code_or_an_error(text):
    for artifact in python(f"def run(ctx): {text}"), javascript(f"function run(ctx) {{ {text} }}"):
        assert artifact.code or artifact.errors("transient")


@pytest.mark.parametrize(
    ("compile_", "text", "advice"),
    [
        (python, 'def run(ctx): ctx.call("a", status="open")', "`args`"),
        (python, 'def run(ctx): ctx.call("a", timout=1)', "`timeout`"),
        (javascript, "function run(ctx: Context) {}", "TypeScript"),
    ],
)
def test_a_common_slip_gets_its_own_advice(compile_, text, advice):
    (found,) = compile_(text).diagnostics
    assert advice in found.fix
