"""The content of a fixture: runs whose `run` has an optional second parameter of its own.

They never read `ctx.params`, so only the journal tells that the parameter is not for the params.
"""

from formats.moment import die_when_still

from ripresa import source_from_text

PROGRAMS = {
    "python": """
def run(ctx, signal: str = "go"):
    if ctx.wait_signal(signal) == "again":
        ctx.continue_as_new({"customer": 2})
    return signal
""",
    "javascript": """
function run(ctx, signal = "go") {
  if (ctx.wait_signal(signal) === "again") ctx.continue_as_new({ customer: 2 });
  return signal;
}
""",
}


async def fill(rt):
    for language, text in PROGRAMS.items():
        await rt.start(source_from_text(text, language), {"customer": 1}, id=language)
    await die_when_still(rt)
