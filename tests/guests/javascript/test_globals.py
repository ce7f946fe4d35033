"""The globals that Node cannot vouch for. `corpus/library.txt` compares the others with it."""

import pytest
from support.javascript_guest import Run, engine_for, in_style

from ripresa.guests.javascript.engine import RUNS_BEFORE_SHARING
from ripresa.protocol.errors import Failure

CLASSES = ["StepError", "TimeoutError", "Rejected", "OutcomeUnknown", "Cancelled"]


@pytest.mark.parametrize("style", ["blocking", "async"])
@pytest.mark.parametrize("kind", [*CLASSES, "Error"])
def test_an_operation_throws_an_instance_of_its_kind(kind, style):
    program = f"""async function run(ctx) {{
      try {{ await ctx.call("a"); }} catch (error) {{
        const classes = [{", ".join(CLASSES)}, OperationError, Error];
        return [error.name, classes.filter((each) => error instanceof each).map((c) => c.name)];
      }}
    }}"""
    run = Run(in_style(style, program))
    run.answer("a", error=Failure(kind, "Boom", "it broke"))
    own = [] if kind == "Error" else [kind]
    assert run.result == [kind, [*own, "OperationError", "Error"]]


def test_a_durable_run_reads_the_time_of_its_latest_event():
    run = Run("""function run(ctx) {
      const now = Date.now, before = now();
      ctx.call("a");
      return [before, now(), new Date(), Date() === new Date().toString()];
    }""")
    run.answer("a", at=160.2505)
    assert run.result == [100_000, 160_250, "1970-01-01T00:02:40.250Z", True]
    run.replay()


def test_runs_that_share_built_ins_have_lazy_globals_of_their_own():
    engine = engine_for("""function run(ctx) {
      const classes = [URL, URLSearchParams, TextEncoder, TextDecoder, StepError];
      const seen = classes.map((each) => (each.prototype.count = (each.prototype.count ?? 0) + 1));
      try { ctx.call("fail"); } catch (error) { seen.push(error.count); }
      return [seen, URL.canParse("no"), new URL("a:b?c=%41").searchParams.get("c"),
              "é".localeCompare("F")];
    }""")
    for _ in range(RUNS_BEFORE_SHARING + 3):
        run = Run(engine).finish()
        assert (run.result, run.evictions) == ([[1] * 6, False, "A", -1], 0)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ('"ä".localeCompare("z", "sv")', 'no rules for the locale "sv"; leave it out'),
        ('"a".localeCompare("b", "en", { sensitivity: "all" })', "one of variant, base"),
        ('new TextDecoder("big5")', "use utf-8"),
        ('ctx.call("a", { q: new URLSearchParams("a=1") })', "use its toString()"),
        ('(1000)["toLocale" + "String"]()', "toFixed"),
        ('globalThis["Func" + "tion"]("return 1")', "write the code"),
    ],
)
def test_what_cannot_be_done_fails_with_advice(body, advice):
    assert advice in Run(f"function run(ctx) {{ {body} }}").error.message


def test_the_log_shows_a_url():
    run = Run('function run(ctx) { console.log([new URL("http://a.io")]) }')
    assert run.logs == ["[ URL 'http://a.io/' ]"]
