"""Writes the calls that an app offers as short typed signatures, for a model to read.

Each looks like the call that a program makes, with types in place of the values. An object's fields
stand where it is used, unless it is long and shared, or holds itself.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from textwrap import indent
from typing import Any, NamedTuple, get_args

from ripresa.protocol.artifact import SourceLanguage
from ripresa.protocol.values import printable
from ripresa.typegen import python, typescript
from ripresa.typegen.schema_types import Schema, SchemaTypes
from ripresa.typegen.surface import Field, Shape

_SHORT_CHARS = 72
_SUMMARY_CHARS = 160
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n")


class Call(NamedTuple):
    operation: str
    names: tuple[str, ...]  # a capability, a workflow, or an entity and its operation
    description: str
    args: Schema
    returns: Schema | str  # Text is the name of a type that the reader has been told of.
    remark: str = ""  # Unlike the description, it is never shortened.


class _Syntax(NamedTuple):
    spell: Callable[[Any], str]
    quote: Callable[[str], str]
    comment: str
    optional: str
    gives: str
    alias: str


_PYTHON = _Syntax(python.spell, repr, "#", "{}: NotRequired[{}]", " -> ", "{} = {}")
_TYPESCRIPT = _Syntax(typescript.spell, json.dumps, "//", "{}?: {}", ": ", "type {} = {}")


def signatures(calls: Sequence[Call], language: SourceLanguage, is_brief: bool = False) -> str:
    """A brief listing has one sentence for each call, and none for a field."""
    syntax = _PYTHON if language == "python" else _TYPESCRIPT
    return _Writer(syntax, is_brief).listing(calls)


def summary(description: str) -> str:
    """Its first sentence, on one line."""
    first = " ".join(_SENTENCE_END.split(description.strip(), maxsplit=1)[0].split())
    return first if len(first) <= _SUMMARY_CHARS else f"{first[:_SUMMARY_CHARS]}…"


class _Writer:
    def __init__(self, syntax: _Syntax, is_brief: bool) -> None:
        self._syntax = syntax
        self._is_brief = is_brief

    def listing(self, calls: Sequence[Call]) -> str:
        inputs, outputs = (SchemaTypes(is_input, open_shapes=True) for is_input in (True, False))
        takes, gives = [], []
        for call in calls:
            label, returns = " ".join(call.names), call.returns
            takes.append(inputs.of(call.args, label))
            gives.append(
                type(returns, (), {}) if isinstance(returns, str) else outputs.of(returns, label)
            )
        aliases = [*self._aliases(inputs, takes), *self._aliases(outputs, gives)]
        return "\n\n".join([*map(self._call, calls, takes, gives), *aliases])

    def _aliases(self, types: SchemaTypes, roots: list[Any]) -> Iterator[str]:
        """Define the shapes that keep their names, and rename the others to their own text."""
        hints = [*roots, *(field.type for shape in types.shapes for field in shape.fields)]
        uses = Counter(each for hint in hints for each in _classes_in(hint))
        used_so_far: set[type] = set()
        for shape in types.shapes:
            used_so_far.update(each for field in shape.fields for each in _classes_in(field.type))
            kind, text = types.classes[shape.name], self._shape(shape)
            holds_itself = kind in used_so_far
            if holds_itself or (uses[kind] > 1 and len(text) > _SHORT_CHARS):
                yield self._syntax.alias.format(shape.name, text)
            else:
                kind.__name__ = text  # `spell` writes a class by its name.

    def _call(self, call: Call, takes: Any, gives: Any) -> str:
        syntax = self._syntax
        description = summary(call.description) if self._is_brief else call.description
        lines = f"{description}\n{call.remark}".splitlines()
        above = "".join(f"{self._comment(line)}\n" for line in lines if line.strip())
        first, *others = map(syntax.quote, call.names)
        key = ["key"] if call.operation == "call_entity" else []
        arguments = ", ".join([first, *key, *others, syntax.spell(takes)])
        return f"{above}ctx.{call.operation}({arguments}){syntax.gives}{syntax.spell(gives)}"

    def _shape(self, shape: Shape) -> str:
        rows = [(self._field(field), field.doc) for field in shape.fields]
        rows += [("...", "")] if shape.is_open else []
        line = "{" + ", ".join(text for text, _ in rows) + "}"
        if self._is_brief:
            return line
        has_docs = shape.doc or any(doc for _, doc in rows)
        if len(line) <= _SHORT_CHARS and "\n" not in line and not has_docs:
            return line
        lines = [self._comment(shape.doc)] if shape.doc else []
        for text, doc in rows:
            if doc and "\n" in text:
                lines += [self._comment(doc), f"{text},"]
            else:
                lines.append(f"{text},  {self._comment(doc)}" if doc else f"{text},")
        return "{\n" + indent("\n".join(lines), "  ") + "\n}"

    def _field(self, field: Field) -> str:
        syntax = self._syntax
        is_bare = syntax is _TYPESCRIPT and field.name.isascii() and field.name.isidentifier()
        key = field.name if is_bare else syntax.quote(field.name)
        form = "{}: {}" if field.required else syntax.optional
        return form.format(key, syntax.spell(field.type))

    def _comment(self, text: str) -> str:
        """On one line, so that no part of the text can pass for a signature."""
        words = printable(text).replace("\0", " ").split()
        return " ".join([self._syntax.comment, *words])


def _classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, type):
        yield hint
    for part in get_args(hint):
        yield from _classes_in(part)
