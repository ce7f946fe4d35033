from typing import Any, ClassVar

import pytest
from support.compiling import codes, javascript, python, site_ids

from ripresa.protocol.artifact import Manifest
from ripresa.protocol.operations import OPERATIONS, Operation


@pytest.mark.parametrize("name", ['"*"', '"orders." + "*"', '""', r'"a\ud800"'])
def test_a_literal_name_is_never_a_pattern(name):
    artifact = python(f"def run(ctx): ctx.call({name})")
    assert (codes(artifact), artifact.manifest.capabilities) == (["bad-capability-name"], ())


@pytest.mark.parametrize(
    "value", ['"a.*"', '["a", 1]', "[str(1)]", '["a"]; CAPABILITIES.append("b")']
)
def test_capabilities_must_be_a_constant_list(value):
    artifact = python(f"CAPABILITIES = {value}\ndef run(ctx): pass")
    assert (codes(artifact), artifact.manifest.capabilities) == (["bad-capabilities"], ())


def test_declared_patterns_join_the_proven_names():
    artifact = javascript("""
        export const CAPABILITIES = ["b.*"];
        export function run(ctx) { ctx.call("a"); ctx.call(ctx.params.name); }
    """)
    assert (codes(artifact), artifact.manifest.capabilities) == ([], ("a", "b.*"))


@pytest.mark.parametrize(
    ("compile_", "text"),
    [
        (python, 'def run(ctx):\n ctx.params.keep([ctx]).call("a")'),
        (python, 'def run(ctx):\n getattr(ctx, ctx.params)("a")'),
        (python, 'def run(ctx):\n ctx.params["c"] = ctx'),
        (python, "def run(ctx):\n return vars(ctx)"),
        (python, "def run(ctx):\n raise Exception(lambda: ctx)"),
        (javascript, 'function run(ctx) {\n ctx[ctx.params.op]("a") }'),
        (javascript, 'function run(ctx) {\n ({...ctx}).call("a") }'),
        (javascript, 'async function run(ctx) {\n (async () => ctx)().then(c => c.call("a")) }'),
    ],
)
def test_an_escaped_ctx_may_do_anything_but_gets_only_the_names_that_are_called(compile_, text):
    artifact = compile_(text)
    assert artifact.manifest.operations == tuple(sorted(OPERATIONS))
    assert artifact.manifest.capabilities == (("a",) if '"a"' in text else ())
    assert not any(artifact.manifest.sure().values())
    found = [(each.code, each.severity, each.line) for each in artifact.diagnostics]
    assert found == [("context-escapes", "warning", 2)]


@pytest.fixture
def new_operations():
    class Visit(Operation, frozen=True):
        op = "visit"
        parks = True
        targets: ClassVar = {"repo": "repos", "role": "roles"}
        repo: str
        role: str | None = None

    class Hold(Operation, frozen=True):
        op = "hold"
        positional = 2
        targets: ClassVar = {"pairs": "entities"}
        pairs: list[tuple[str, str]]
        fn: Any = None

    yield
    del OPERATIONS[Visit.op], OPERATIONS[Hold.op]


def test_a_new_operation_needs_only_its_row_in_the_table(new_operations):
    both = (
        python("""
            def run(ctx):
                ctx.visit(repo="shop")
                ctx.visit({**{"repo": ctx.params["repo"]}, "role": "critic"})
                ctx.hold([["Account", key] for key in ctx.params], lambda: ctx.call("a"))
        """),
        javascript("""
            function run(ctx) {
              ctx.visit({repo: "shop"});
              ctx.visit({...{repo: ctx.params.repo}, role: "critic"});
              ctx.hold([["Account", ctx.params.key]], () => ctx.call("a"));
            }
        """),
    )
    for artifact in both:
        manifest = artifact.manifest
        assert (manifest.repos, manifest.roles) == (("*", "shop"), ("critic",))
        assert (manifest.entities, manifest.capabilities) == (("Account",), ("a",))
        assert site_ids(artifact) == [
            "run/visit:shop",
            "run/visit",
            "run/hold:Account",
            "run/call:a",
        ]
        assert artifact.errors("durable") == []
        assert [found.code for found in artifact.errors("transient")] == ["needs-durable"] * 2


def test_each_operation_fills_its_section(language):
    calls = """
        ctx.agent({"role": "coder", "repo": "shop"}); ctx.review({"repo": "docs", "branch": "b"})
        ctx.check({"repo": "ci", "branch": "b"}); ctx.integrate({"repo": "main", "branch": "b"})
        ctx.knowledge({"source": "wiki", "query": "q"}); ctx.spawn("child"); ctx.spawn(ctx.run_id)
        ctx.call_entity("A", 1, "op"); ctx.signal_entity("B", 1, "op")
        ctx.lock([["C", 1], ["D", ctx.run_id]], ctx.now)
        ctx.wait_signal("go"); ctx.wait_request("ask"); ctx.signal("r-1", "stop")
    """
    artifact = program(language, calls)
    assert artifact.manifest == Manifest(
        artifact.manifest.operations,
        roles=("coder",),
        repos=("ci", "docs", "main", "shop"),
        knowledge=("wiki",),
        entities=("A", "B", "C", "D"),
        workflows=("*", "child"),
        signals=("ask", "go", "stop"),
    )


def test_an_omitted_optional_target_grants_nothing(language):
    assert program(language, 'ctx.agent({"prompt": "p"})').manifest == Manifest(("agent",))
    manifest = program(language, "ctx.agent(ctx.params)").manifest
    assert manifest == Manifest(("agent",), roles=("*",), repos=("*",))


def program(language, body):
    body = "; ".join(body.strip().split("\n"))
    if language == "python":
        return python(f"def run(ctx): {body}")
    return javascript(f"function run(ctx) {{ {body} }}")


@pytest.mark.parametrize(
    ("name", "granted"),
    [
        ('"{}.{}".format(A, "b")', ("a.b",)),
        ('"{1}.{x}{0}".format(2, A, x="v")', ("a.v2",)),
        ('"%s.b" % A', ("a.b",)),
        ('"%s.%s" % (A, "b" if ctx.params else "c")', ("a.b", "a.c")),
        ('"a.{}".format(ctx.params)', ()),
        ('"{!r}".format(A)', ()),
        ('"{:>3}".format(A)', ()),
        ('"a%%s" % A', ()),
        ('"%s" % [A]', ()),
    ],
)
def test_formatted_constants(name, granted):
    artifact = python(f'A = "a"\ndef run(ctx): ctx.call({name})')
    assert artifact.manifest.capabilities == granted
    assert ("computed-capability" in codes(artifact)) == (not granted)


def test_a_run_behind_an_unknown_decorator_is_flagged():
    artifact = python("""
        import functools
        @functools.singledispatch
        def run(ctx): ctx.call("a")
    """)
    assert (codes(artifact), artifact.manifest.capabilities) == (["context-escapes"], ("a",))


def test_tangled_code_does_not_hide_plain_calls():
    methods = "".join(f"m{n}(x) {{ return this[x.key](this[x], {{n: x}}); }}" for n in range(100))
    artifact = javascript(f"""
        class Tangle {{ {methods} }}
        function run(ctx) {{ new Tangle().m0(ctx.params); ctx.call("a"); }}
    """)
    assert (codes(artifact), artifact.manifest.capabilities) == ([], ("a",))
