"""Parses TypeScript, and makes up for what the grammar of tree-sitter lacks or misreads.

The parser is given a copy of the file in which such places are respelled, at the same length. Only
the tree comes from that copy, so a respelling that hits a string or a comment does no harm.
"""

import re
from collections.abc import Iterator

import tree_sitter_typescript
from msgspec.structs import replace
from tree_sitter import Language, Node, Parser, Tree

from ripresa.compiler.javascript.syntax import syntax_errors
from ripresa.compiler.mapper import Unreadable
from ripresa.compiler.text import SourceFile
from ripresa.compiler.typescript.edits import blanked
from ripresa.protocol.artifact import Diagnostic

_LANGUAGE = Language(tree_sitter_typescript.language_typescript())
_MOST_ROUNDS = 8  # One error can hide the next from a repair.

# The first group of each pattern is filled with the character.
_RESPELLINGS = [
    (re.compile(pattern), filler)
    for pattern, filler in (
        (rb"\bexport\s+(type)\s*\*", b" "),
        (rb"\babstract +(override) +[\w#\[\x80-\xff]", b" "),
        (rb"""\b(import\((["'])[\w@./:-]*\2\))""", b"_"),
        (rb"\b(abstract|accessor|declare|override|readonly)\s*[?!:=;,.)\]}]", b"_"),  # as names
        (rb"\b(?:let|const|var) +(as|satisfies) *[=:;]", b"_"),
        (rb"(\\[!-)+-~])", b"_"),  # The type of a template can hold no escape.
        (rb"\((any|string|number|boolean|symbol|object|unknown|never)\)\s*=>", b"_"),
    )
]
_LETTER = rb"[\w$\x80-\xff]"  # A byte of a name. In a pattern of bytes, \w is only ASCII.
_VARIANCE = re.compile(rb"\b(?:in +out|in|out)(?= +%b+\s*(?:[,>=]|extends\b))" % _LETTER)
_LATER_DOTS = re.compile(rb"\.%b+((?:\.%b+)+)" % (_LETTER, _LETTER))
_LINE_OPENER = re.compile(rb"^[ \t]*(\[|<(?=%b|\n)|in(?:stanceof)?\??:)" % _LETTER, re.MULTILINE)
_ANGLE_BRACKET = re.compile(rb"<|(?<!=)>")
_ARGUMENTS = re.compile(rb"\s*([(`\n])")
_CLOSERS = (">", ">>", ">>>")
_ENDS_A_TYPE = re.compile(_LETTER + rb"""|[>\])}"'`]""")
_GOES_ON = (b"=>", b"return", b"yield", b"await", b"default", b"extends")
_INDEXED_TYPES = ("lookup_type", "array_type")
_JSX = re.compile(r"</[\w.]*>|/>")


def parse(file: SourceFile) -> tuple[bytes, Tree]:
    """Gives the bytes to edit, in which misread type arguments are blank, and their tree."""
    copy = _Copy(file.data)
    for _ in range(_MOST_ROUNDS):
        if not copy.repair():
            break
    if copy.tree.root_node.has_error:
        errors = syntax_errors(file, copy.tree.root_node)
        raise Unreadable(*(_explained(error, file) for error in errors))
    return bytes(copy.data), copy.tree


def _explained(error: Diagnostic, file: SourceFile) -> Diagnostic:
    if not _JSX.search(file.text.split("\n")[error.line - 1]):
        return error
    fix = "write calls, or build the markup in a template string"
    return replace(error, code="unsupported-syntax", message="programs have no JSX", fix=fix)


class _Copy:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._text = bytearray(data)
        for pattern, filler in _RESPELLINGS:
            for match in pattern.finditer(data):
                self._text[match.start(1) : match.end(1)] = filler * len(match[1])
        self._reparse()

    def _reparse(self) -> None:
        self.tree = _parse(self._text)
        self._path = [self.tree.root_node]  # down to the token that was last looked up

    def repair(self) -> bool:
        """Respells what the tree shows to be misread, and says whether there was any."""
        before = bytes(self._text)
        self._drop_variance(before)
        self._join_names(before)
        self._end_types(before)
        self._drop_type_arguments(before)
        if self._text == before:
            return False
        self._reparse()
        return True

    def _drop_variance(self, text: bytes) -> None:
        """The grammar has no `in` and `out` in `interface Box<in out T>`."""
        if self.tree.root_node.has_error:
            for match in _VARIANCE.finditer(text):
                if text.endswith((b"<", b","), 0, self._code_end(match.start())):
                    self._text[match.start() : match.end()] = blanked(match[0])

    def _join_names(self, text: bytes) -> None:
        """The grammar reads `x as A.B.C` as the property `C` of `x as A.B`."""
        for match in _LATER_DOTS.finditer(text):
            start, end = match.span(1)
            dots = (at for at in range(start, end) if text[at] == ord("."))
            if any(self._token(dot - 1).type == "type_identifier" for dot in dots):
                self._text[start:end] = match[1].replace(b".", b"_")

    def _end_types(self, text: bytes) -> None:
        """A type ends before a line that starts with `[`, `<` or `in:`, and the grammar goes on."""
        for match in _LINE_OPENER.finditer(text):
            start = match.start(1)
            token = self._token(start)
            if token.start_byte != start:
                continue  # It is in a comment or a template.
            if token.type == "[":
                ends = self._holder(start) in _INDEXED_TYPES
            else:
                ends = self.tree.root_node.has_error
            if ends and (end := self._code_end(start)) and _ends_a_type(text, end):
                self._text[end:start] = b";".ljust(start - end)

    def _drop_type_arguments(self, text: bytes) -> None:
        """The grammar reads sql<Row>`text` as two comparisons, and some long f<A, B>(x) too."""
        tried_until = 0
        for start, end in _angle_brackets(text):
            following = _ARGUMENTS.match(text, end)
            if not following or start < tried_until or self._token(end - 1).type not in _CLOSERS:
                continue
            if following[1] == b"`" or self._holder(end - 1) == "binary_expression":
                tried_until = end
                if self._token(start).type == "<" and _are_type_arguments(text[start:end]):
                    self._text[start:end] = b" " * (end - start)
                    self.data[start:end] = blanked(self.data[start:end])

    def _token(self, at: int) -> Node:
        """The innermost node at a byte. It looks from the last one, as a tree may be very deep."""
        path = self._path
        while len(path) > 1 and not path[-1].start_byte <= at < path[-1].end_byte:
            path.pop()
        while path[-1].child_count:
            child = path[-1].first_child_for_byte(at)
            if child is None or child.start_byte > at:
                break
            path.append(child)
        return path[-1]

    def _holder(self, at: int) -> str:
        """The type of the node that holds the token at a byte."""
        self._token(at)
        return self._path[-2:][0].type

    def _code_end(self, at: int) -> int:
        """Where the code before this byte ends, not counting spaces and comments."""
        while at:
            if self._text[at - 1] in b" \t\r\n":
                at -= 1
            elif (token := self._token(at - 1)).type == "comment":
                at = token.start_byte
            else:
                break
        return at


def _parse(text: bytes | bytearray) -> Tree:
    return Parser(_LANGUAGE).parse(bytes(text))


def _ends_a_type(text: bytes, end: int) -> bool:
    return bool(_ENDS_A_TYPE.match(text, end - 1)) and not text.endswith(_GOES_ON, 0, end)


def _are_type_arguments(text: bytes) -> bool:
    # The grammar would take `a || b` for a union.
    is_logical = b"||" in text or b"&&" in text
    return not is_logical and not _parse(b"let a: A" + text).root_node.has_error


def _angle_brackets(text: bytes) -> Iterator[tuple[int, int]]:
    """Each range from a `<` to the `>` that would close it, the inner ones first."""
    opened = []
    for match in _ANGLE_BRACKET.finditer(text):
        if match[0] == b"<":
            opened.append(match.start())
        elif opened:
            yield opened.pop(), match.end()
