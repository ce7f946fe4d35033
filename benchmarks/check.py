"""Time `check` with all views, in process, from 1,000 lines up to the limit on a source's size."""

import time
from statistics import median

from ripresa.compiler import examine, source_from_text
from ripresa.protocol.artifact import Language
from ripresa.protocol.limits import DEFAULT_LIMITS

# A helper, and its line in `run`. Almost every line is code, and one in three is an operation.
UNITS: dict[Language, tuple[str, str, str]] = {
    "python": (
        """\
def handle_NUMBER(ctx, order):
    total = sum(line["cents"] for line in order["lines"])
    if total > 50_000:
        ctx.wait_approval(reason="large order NUMBER")
    try:
        for line in order["lines"]:
            if not line["in_stock"]:
                continue
            ctx.call("stock.reserve_NUMBER", {"sku": line["sku"]})
    except Exception as error:
        ctx.log(f"order NUMBER failed: {error}")
        raise
    ctx.parallel([lambda: ctx.call("mail.send"), lambda: ctx.sleep(1)])
    return {"id": order["id"], "total": total}

""",
        "    handle_NUMBER(ctx, ctx.params)\n",
        "def run(ctx):\nCALLS",
    ),
    "javascript": (
        """\
function handle_NUMBER(ctx, order) {
  const total = order.lines.reduce((sum, line) => sum + line.cents, 0);
  if (total > 50000) ctx.wait_approval({ reason: "large order NUMBER" });
  try {
    for (const line of order.lines) {
      if (!line.in_stock) continue;
      ctx.call("stock.reserve_NUMBER", { sku: line.sku });
    }
  } catch (error) {
    ctx.log(`order NUMBER failed: ${error}`);
    throw error;
  }
  ctx.parallel([() => ctx.call("mail.send"), () => ctx.sleep(1)]);
  return { id: order.id, total };
}
""",
        "  handle_NUMBER(ctx, ctx.params);\n",
        "function run(ctx) {\nCALLS}\n",
    ),
}


def program(language: Language, units: int) -> str:
    helper, call, run = UNITS[language]
    numbers = [f"{number:04}" for number in range(units)]
    helpers, calls = ("".join(t.replace("NUMBER", n) for n in numbers) for t in (helper, call))
    return helpers + run.replace("CALLS", calls)


def milliseconds(text: str, language: Language) -> float:
    began = time.perf_counter()
    artifact, views = examine(source_from_text(text, language))
    elapsed = time.perf_counter() - began
    if artifact.errors("durable") or not views.topology:
        raise SystemExit(f"the {language} program does not pass: {artifact.diagnostics[:3]}")
    return elapsed * 1000


def main() -> None:
    print("| Language | Lines | KiB | Median, ms | ms per 1,000 lines |\n|---|--:|--:|--:|--:|")
    for language in UNITS:
        empty = len(program(language, 0))
        most = (DEFAULT_LIMITS.source_bytes - empty) // (len(program(language, 1)) - empty)
        milliseconds(program(language, 1), language)  # imports the front end
        for units, samples in ((63, 15), (250, 5), (1000, 3), (most, 3)):
            text = program(language, units)
            taken = median(milliseconds(text, language) for _ in range(samples))
            lines = text.count("\n")
            figures = (lines, len(text) / 1024, taken, taken / lines * 1000)
            print(f"| {language} | " + " | ".join(f"{each:,.0f}" for each in figures) + " |")


if __name__ == "__main__":
    main()
