"""How to write a program, as `discover` tells it."""

from collections.abc import Collection
from typing import NamedTuple

from ripresa.compiler.javascript.rules import available_globals
from ripresa.protocol import python
from ripresa.protocol.artifact import SourceLanguage

# The type that a signature shows for the result of an MCP tool that declares none.
UNDECLARED_RESULT = "TextOrBlocks"
_FEW_NAMES = 5
_TYPESCRIPT = """\
TypeScript is the same, with types, which are stripped and not checked. Write `ctx: any`.
Enums and parameter properties work. Use no decorator, `accessor`, or namespace with values."""
_NO_LOCALES = """\
It has no Intl, toLocaleString, toLocaleDateString or toLocaleTimeString: format with toFixed,
padStart and toISOString. localeCompare works. For setTimeout, use ctx.sleep."""


class _Part(NamedTuple):
    """A paragraph, and what follows it in each language."""

    text: str
    python: str = ""
    javascript: str = ""
    needs: str = ""  # It is left out unless something of this kind is exposed.


_PARTS = [
    _Part(
        """\
A program is one file that defines run(ctx) and returns JSON. It has no files or network, and
reaches the world only through ctx. ctx.params is what you give the tool `run` as `params`.""",
        """\
    def run(ctx):
        orders = ctx.map(ctx.params["ids"], lambda id: ctx.call("orders.get", {"id": id}), limit=8)
        return sum(order["cents"] for order in orders)""",
        """\
    function run(ctx) {
      const orders = ctx.map(ctx.params.ids, (id) => ctx.call("orders.get", { id }), { limit: 8 });
      return orders.reduce((sum, order) => sum + order.cents, 0);
    }""",
    ),
    _Part(
        """\
There each operation blocks. If run is async, await each one, except now, uuid, random and log.
Do not mix the two styles.""",
        """\
    import asyncio
    async def run(ctx):
        calls = [ctx.call("orders.get", {"id": id}) for id in ctx.params["ids"]]
        return sum(order["cents"] for order in await asyncio.gather(*calls))""",
        """\
    async function run(ctx) {
      const orders = await Promise.all(ctx.params.ids.map((id) => ctx.call("orders.get", { id })));
      return orders.reduce((sum, order) => sum + order.cents, 0);
    }""",
    ),
    _Part(
        """\
Options, in {braces} below, are a last object, or in Python keywords. A duration is seconds, or
text such as "90s" or "1h30m".

    ctx.call(name, args, {retry: {attempts, backoff}, timeout})   write the name as a literal
    ctx.map(items, fn, {limit, settle})    calls fn(item) on all at once; gives results in order
    ctx.parallel(fns, {limit, settle})     fns: a list or a mapping of functions of no arguments
    ctx.race(fns)                          gives the first to end, and cancels the others
    ctx.sleep(duration), ctx.log(text)
    ctx.now(), ctx.uuid(), ctx.random()    epoch seconds; text; from 0 to 1. Use no other source.

`args` is one object, and is checked strictly: "5" is not an integer, an unknown key is refused,
and an optional key is left out, not null. Results are plain JSON, and a string is never parsed for
you. Branches overlap, so use a plain loop for calls that change the same thing.""",
        """\
In Python write order["id"], not order.id. Return no set, and no dict whose keys are not str.""",
        """\
In JavaScript return no Map, Set or NaN. A blocking operation works in loops, helpers, and the
callbacks of map, filter, forEach and reduce; not in sort, replace, a getter or a generator.""",
    ),
    _Part(
        f"""\
An MCP tool with no result type (`{UNDECLARED_RESULT}`, or `mcp_tool` with no `returns`) gives
a string: its text blocks, joined by newlines. JSON in it is still text. If any block is not text,
as for an image or a resource, it gives the list of all blocks instead. Each is one of
{{type: "text", text}}, {{type: "image" or "audio", data (base64), mimeType}},
{{type: "resource", resource: {{uri, text or blob}}}} and {{type: "resource_link", uri, name}}.
The rare tool that sends undeclared structured content gives that. An error that a tool reports is
never a result: it is a StepError of the type ToolError.""",
        needs="mcp_tools",
    ),
    _Part(
        """\
A step that fails raises StepError, with type, message and data. One that times out raises
TimeoutError. Either ends the run unless it is caught. With `settle`, a branch gives its error in
place of its result. An error is not JSON, so return its message. Only `retry` repeats a call.""",
        """\
    from ripresa.program import Rejected, StepError
    def run(ctx):
        found = ctx.map(["a", 7], lambda id: ctx.call("orders.get", {"id": id}), settle=True)
        return [each.type for each in found if isinstance(each, StepError)]""",
        """\
    function run(ctx) {
      const found = ctx.map(["a", 7], (id) => ctx.call("orders.get", { id }), { settle: true });
      return found.filter((each) => each instanceof StepError).map((each) => each.type);
    }""",
    ),
    _Part(
        """\
A run is transient by default, and may last a few minutes. Give `run` the profile "durable" to last
longer, survive crashes, call what needs approval (the call itself waits for a person), or use:

    ctx.wait_signal(name, {timeout})    gives the payload that the tool `signal` sends
    ctx.wait_approval({reason})         only a person can answer; a rejection raises Rejected"""
    ),
    _Part(
        "    ctx.spawn(workflow, params)         durable only; gives the workflow's result",
        needs="workflows",
    ),
    _Part(
        """\
    ctx.call_entity(name, key, operation, args)   a key is text or an integer; each exists already
    ctx.lock([[name, key]], fn)                   durable only; holds entities while fn() runs""",
        needs="entities",
    ),
    _Part(
        "    ctx.agent({role, prompt})           gives {output}; with repo and branch, commits its"
        " edits",
        needs="roles",
    ),
    _Part(
        """\
    ctx.agent({repo, branch, file, content})   commits one file; gives {sha, changed}
    ctx.check({repo, branch})                  gives {passed, sha, checks}
    ctx.review({repo, branch, role})           gives {approved, sha, findings}; role is optional
    ctx.integrate({repo, branch})              durable only; lands it on the base; gives {sha}""",
        needs="repos",
    ),
    _Part(
        """\
    ctx.knowledge({source, query, limit})   searches one of `knowledge`; a folder of files gives a
                                            list of {file, line, text, score}""",
        needs="knowledge",
    ),
]


def guide(language: SourceLanguage | None, exposed: Collection[str]) -> str:
    """For one language or all of them, and for the kinds of thing that are exposed."""
    in_python, in_javascript = language in ("python", None), language != "python"
    paragraphs = []
    for part in _PARTS:
        if not part.needs or part.needs in exposed:
            paragraphs.append(part.text)
            paragraphs += [part.python] if in_python else []
            paragraphs += [part.javascript] if in_javascript else []
    paragraphs += [_modules()] if in_python else []
    paragraphs += [_globals()] if in_javascript else []
    paragraphs += [_TYPESCRIPT] if language in ("typescript", None) else []
    return "\n\n".join(filter(None, paragraphs))


def _modules() -> str:
    partial = python.partial_modules()
    whole = python.MODULES - partial.keys()
    # A few names say more than a rule would. Hundreds would crowd out the rest of the guide.
    few = {module: names for module, names in partial.items() if len(names) <= _FEW_NAMES}
    named = {f"{module}.{name}" for module, names in few.items() for name in names}
    return (
        f"Python can import only these, and any `packages` that are listed: {_words(whole | named)}"
        "\nOf these it has the part that needs no file, network, process or environment: "
        f"{_words(partial.keys() - few.keys())}"
        "\nA package that is not listed under `packages` is refused, even pydantic."
        f"\nIt lacks the builtins: {_words(python.REFUSED_BUILTINS)}"
    )


def _globals() -> str:
    names = _words(available_globals())
    return f"JavaScript can import nothing, and has only the globals: {names}\n{_NO_LOCALES}"


def _words(names: Collection[str]) -> str:
    return " ".join(sorted(names))
