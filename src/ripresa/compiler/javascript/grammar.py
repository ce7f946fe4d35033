"""Parses with tree-sitter, and makes up for the valid JavaScript that its grammar gets wrong.

The grammar takes no reserved word as the name of an export. Nor does it end a statement at a line
break if the next line starts with a bracket or an operator, even where nothing could continue. So
the parser is given a patched copy of the text, in which each byte keeps its place. All later passes
must read the file's own text and lines, and take only byte positions from the tree.
"""

import re
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Tree

_LANGUAGE = Language(tree_sitter_javascript.language())
_MOST_PARSES = 8  # One misread line break can hide another from the search.

_SPECIFIERS = re.compile(rb"\b(?:import|export)\s*(?:(?:[\w$]+\s*,\s*)?\{[^{}]*\}|\*\s*as\s+\w+)")
_RESERVED = re.compile(
    rb"(?!^)\b(?:break|case|catch|class|const|continue|debugger|delete|do|else|export|extends|false"
    rb"|finally|for|function|if|import|in|instanceof|new|null|return|super|switch|this|throw|true"
    rb"|try|typeof|var|void|while|with)\b"
)
# The grammar reads `let [a]` here as an element of a variable named "let".
_LET_IN_FOR_AWAIT = re.compile(rb"(\bfor\s+await\s*\(\s*)let(?=\s*\[)")
# The end of a line that has no semicolon, and the start of one that the grammar joins to it.
_OPEN_BREAK = re.compile(rb"(?<=[\w$'\"}+\-\x80-\xff])[ \t]*+(?://.*+)?\n")
_COMMENTS = re.compile(rb"(?:\s|//.*|/\*(?s:.*?)(?:\*/|\Z))*+")
_CONTINUING = (b"(", b"[", b"`", b"+", b"-", b"*", b"/")
_ENDS_AT_LINE_BREAK = re.compile(
    rb"(?<![\w$.#])(?:(?:let|var|break|continue) +[\w$]+|break|continue|debugger)\Z"
)
_LONGEST_ENDING = 200
_LISTS_OF_NAMES = ("lexical_declaration", "variable_declaration", "class_body")
_FUNCTIONS_AND_CLASSES = ("function_expression", "generator_function", "class")


def parse_tree(data: bytes) -> Tree:
    parser = Parser(_LANGUAGE)
    tree = parser.parse(data := _LET_IN_FOR_AWAIT.sub(rb"\1var", data))
    if tree.root_node.has_error and (masked := _SPECIFIERS.sub(_as_plain_names, data)) != data:
        tree = parser.parse(data := masked)
    for _ in range(_MOST_PARSES):
        if not (gaps := list(_missed_line_breaks(data, tree.root_node))):
            break
        patched = bytearray(data)
        for start, end in gaps:
            patched[start:end] = b";".rjust(end - start)
        tree = parser.parse(data := bytes(patched))
    return tree


def _as_plain_names(specifiers: re.Match[bytes]) -> bytes:
    return _RESERVED.sub(lambda word: b"_" * len(word[0]), specifiers[0])


def _missed_line_breaks(data: bytes, root: Node) -> Iterator[tuple[int, int]]:
    """The line breaks that end a statement, but not in this tree, each with any comment before."""
    next_code = 0
    for gap in _OPEN_BREAK.finditer(data):
        end = gap.start()
        if end < next_code:
            continue  # This is in the comments that were just skipped.
        next_code = _COMMENTS.match(data, gap.end()).end()  # type: ignore[union-attr]
        if data[next_code : next_code + 1] not in _CONTINUING:
            continue
        token = root.descendant_for_byte_range(end - 1, end)
        if token and token.end_byte == end and not token.is_extra and _must_end(token, data):
            yield gap.span()


def _must_end(token: Node, data: bytes) -> bool:
    """Whether nothing in a later line can continue the statement that has come as far as this."""
    parent = token.parent
    if parent is None or token.type == "string_fragment":
        return False
    if token.type in ("return", "yield"):
        return token.next_named_sibling is not None
    if token.type in ("++", "--"):
        is_postfix = parent.type == "update_expression" and parent.end_byte == token.end_byte
        return is_postfix and _is_called_or_indexed(parent)
    if token.type == "}" and (parent.type == "export_clause" or _closes_for_good(parent)):
        return True
    start = max(token.end_byte - _LONGEST_ENDING, 0)
    return (
        bool(_ENDS_AT_LINE_BREAK.search(data, start, token.end_byte))
        or _lacks_semicolon(token)
        or _has_no_value(token, parent)
    )


def _has_no_value(name: Node, parent: Node) -> bool:
    """Whether this is a field or variable with no value, which the parser may have skipped."""
    if parent.type == "field_definition":
        return name == parent.child_by_field_name("property")
    is_first = parent.is_error and parent.start_byte == name.start_byte
    return is_first and name.type.endswith("identifier") and _type(parent.parent) in _LISTS_OF_NAMES


def _closes_for_good(body: Node) -> bool:
    """Whether the grammar reads on after an arrow's block, or after a default export's body."""
    owner = body.parent
    if owner is None or body != owner.child_by_field_name("body"):
        return False
    top = owner
    while top.parent and top.parent.start_byte == owner.start_byte:
        top = top.parent
    if owner.type in _FUNCTIONS_AND_CLASSES:
        return top != owner and _type(top.parent) == "export_statement"
    is_arrow = owner.type == "arrow_function" and body.type == "statement_block"
    return is_arrow and _is_continued(owner)


def _is_continued(node: Node) -> bool:
    """Whether the expression that ends with this node is the left side of another."""
    while node.parent and node.parent.end_byte == node.end_byte:
        node = node.parent
    return _is_called_or_indexed(node) or _type(node.parent) == "binary_expression"


def _is_called_or_indexed(node: Node) -> bool:
    is_link = _type(node.parent) in ("call_expression", "subscript_expression")
    return is_link and node.prev_sibling is None


def _lacks_semicolon(token: Node) -> bool:
    node = token
    while node.parent and node.parent.end_byte == token.end_byte:
        node = node.parent
        last = node.child(node.child_count - 1)
        if last and last.is_missing and last.type == ";":
            return True
    return False


def _type(node: Node | None) -> str:
    return node.type if node else ""
