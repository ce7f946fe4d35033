"""Programs near real ones: whole nodes are swapped so that most still parse, or tokens are."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from random import Random
from textwrap import indent

from ripresa.compiler.javascript.grammar import parse_tree
from ripresa.protocol.artifact import Language
from ripresa.protocol.operations import OPERATIONS

_ROOT = Path(__file__).parents[2]
_SUFFIXES = {"python": "py", "javascript": "js"}
_TOKEN = re.compile(r"\w+|\s+|.", re.S)
_SHAPES = ("(%s)", "[%s]", "f(%s)", "%s.a", "%s + 1", "-%s", "{'k': %s}", "ctx.call('a', %s)")

_ODD_TOKENS = (
    *"()[]{}'\"`\\/#@$*.,:;=<>\0\t\f\v\r\n\x1b\x85\xa0\u2028\u202e\ufeff\ud800é𝒳",  # noqa: RUF001
    *("await ", "async ", "yield ", "return ", "export ", "import ", "class ", "ctx", "run"),
    *("=>", "?.", "...", "${", "/*", "//", "**", ":=", "lambda ", "new ", "super", "this"),
)
_ODD_VALUES = (
    *("ctx", "ctx.call", "ctx.params", "run", "[]", "{}", "''", "'*'", "'a'", "'3d'", "-1", "0"),
    *("1e999", "9" * 400, "9" * 5000, "0x" + "f" * 5000, "1_0", ".5", "0o7", "[[]]", "[['A']]"),
    *(r"'\ud800'", r"'\0'", r"{'\udc00': 1}", r"'\x1b[2J'", "'" + "x" * 3000 + "'", "'{0.a}'"),
    *("{'retry': {'attempts': 1e99}}", "{'timeout': '1e999d'}", "{'until': '9999-99-99'}"),
)
_ODD_VALUES_OF = {
    "python": (
        *("None", "...", "1j", "b'a'", "{1}", "{1: 2}", "(lambda: ctx)", "(yield)", "(x := ctx)"),
        *("f'{ctx!r:{ctx}}'", "f'{1:999999999999}'", "'%999999999999d' % 1", "'a' * 10**12"),
        *("'{} {'.format(1)", "'%(a)s %' % {}", "[*ctx]", "{**ctx}", "'a'.split('')", "[1][::0]"),
        *("getattr(ctx, 'call')", "(x for x in ctx)", "'a'.join([1])", "-'a'", "[1][9]", "1 / 0"),
    ),
    "javascript": (
        *("null", "undefined", "NaN", "1n", "0x1n", "017", "09", "1e-999", "/(/", "/a/gg", "this"),
        *(r"'\u{110000}'", r"'\u{10FFFF}'", r"'\8'", "`${ctx}`", r"`\u`", "f`a`", "[, ...ctx]"),
        *("({...ctx})", "({__proto__: ctx})", "({get a() { return ctx.now() }})", "arguments"),
        *("(() => ctx)", "(function* () { yield ctx })", "ctx?.['call']", "(class { a = ctx })"),
        *("import('./a.js')", "new.target", "import.meta", "({1e999: 1, 1n: 2})", "(0, ctx.call)"),
    ),
}


def mutant(language: Language, random: Random) -> str:
    text = random.choice(_seeds(language))
    for _ in range(random.choice([1, 1, 2, 4])):
        change = random.choices([_swap_a_node, _swap_tokens], [5, 1])[0]
        text = change(text, language, random)
    return text


@cache
def _seeds(language: Language) -> list[str]:
    pattern = f"*.{_SUFFIXES[language]}"
    folders = [_ROOT / "benchmarks/programs", _ROOT / "evidence/crashes/programs"]
    programs = [path.read_text("utf-8") for each in folders for path in sorted(each.glob(pattern))]
    return programs * 10 + list(_snippets(language))


def _snippets(language: Language) -> Iterator[str]:
    """The corpora that hold the guests to CPython and Node use most of each language."""
    for path in sorted(_ROOT.glob(f"tests/guests/{language}/corpus/*.txt")):
        text = path.read_text("utf-8")
        if language == "python":
            for snippet in re.split(r"(?m)^## .*\n", text)[1:]:
                yield f"{'async ' * ('await' in snippet)}def run(ctx):\n{indent(snippet, '    ')}"
            continue
        for line in text.replace("⏎", "\r").split("\n"):
            head = f"{'async ' * ('await' in line)}function run(ctx)"
            program = f"{head} {{ const get = (v) => ctx.call('echo', {{ v }});\n{line}\n}}"
            yield (line.partition("§")[0] if path.stem == "modules" else program).replace(
                "\r", "\n"
            )


def _nodes(data: bytes, language: Language) -> list[tuple[bool, int, int]]:
    """Each statement and expression: whether it is a statement, and its bytes."""
    if language == "javascript":
        nodes = [parse_tree(data).root_node]
        for node in nodes:
            nodes += node.named_children
        kinds = ("statement", "declaration")
        wanted = (*kinds, "expression", "identifier", "string", "number", "object", "array", "tion")
        return [(n.type.endswith(kinds), *n.byte_range) for n in nodes if n.type.endswith(wanted)]
    try:
        tree = ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    lines = [0, 0, *accumulate(map(len, data.splitlines(keepends=True)))]
    return [
        (
            isinstance(n, ast.stmt),
            lines[n.lineno] + n.col_offset,
            lines[n.end_lineno] + n.end_col_offset,
        )
        for n in ast.walk(tree)
        if isinstance(n, ast.stmt | ast.expr) and n.end_lineno and n.end_col_offset
    ]


def _swap_a_node(text: str, language: Language, random: Random) -> str:
    data = text.encode(errors="ignore")
    if not (nodes := _nodes(data, language)):
        return text
    is_statement, start, end = random.choice(nodes)
    donor = random.choice([data, random.choice(_seeds(language)).encode()])
    parts = [donor[a:b] for kind, a, b in _nodes(donor, language) if kind == is_statement]
    if parts and random.random() < 0.4:
        new = random.choice(parts)
    elif random.random() < 0.1:
        new, shape = data[start:end], random.choice(_SHAPES).encode()
        for _ in range(random.choice([1, 3, 90, 190, 1500])):
            new = shape % new
    else:
        new = _expression(language, random).encode()
    return (data[:start] + new + data[end:]).decode(errors="ignore")


def _expression(language: Language, random: Random) -> str:
    if random.random() < 0.6:
        return random.choice(_ODD_VALUES + _ODD_VALUES_OF[language])
    arguments = ", ".join(_expression(language, random) for _ in range(random.randrange(4)))
    return f"ctx.{random.choice(['call'] * 5 + sorted(OPERATIONS))}({arguments})"


def _swap_tokens(text: str, _: Language, random: Random) -> str:
    tokens = _TOKEN.findall(text) or [""]
    start = random.randrange(len(tokens))
    new = random.choice([[], [random.choice(tokens)], [random.choice(_ODD_TOKENS)]])
    tokens[start : start + random.choice([0, 1, 1, 3, len(tokens)])] = new
    return "".join(tokens)
