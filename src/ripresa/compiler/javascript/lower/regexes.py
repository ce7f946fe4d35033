"""Finds what is wrong with a regular expression, and never reports one that an engine accepts.

QuickJS could tell, but its C code may be given a program's text only inside the sandbox.
"""

import re
from typing import NamedTuple

_FLAGS = "dgimsuvy"
_TOKEN = re.compile(
    r"""(?P<escape> \\. )
      | (?P<members> \[ (?: \\. | [^\]\\] )* \]? )
      | (?P<look> \( \? <? [=!] )
      | (?P<group> \( (?: \? (?: [ims]* (?: -[ims]* )? : | <(?P<name> [^>(]* )> ) | (?!\?) ) )
      | (?P<repeat> (?: [*+?] | \{ (?P<least>[0-9]+) (?: , (?P<most>[0-9]*) )? \} ) \?? )
      | .""",
    re.VERBOSE | re.DOTALL,
)
_BRACED_ESCAPE = re.compile(r"\\[pP]\{[\w=]*\}|(\\u\{[0-9a-fA-F]+\})|(\\.)", re.DOTALL)
_MEMBER = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[a-zA-Z0-9_]|[0-7]{1,3}|.)|."
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
_STRICT_ESCAPES = frozenset(r"^$\.*+?()[]{}|/bBcdDfknrsStuvwWx0123456789")
_CLASSES = frozenset("\\" + letter for letter in "dDsSwW")
_REFERENCE = re.compile(r"\\(?:k(?:<(?P<name>[^>]*)>)?|(?P<number>[1-9][0-9]*))")
_ESCAPE_IT = "for the character itself, put a backslash before it"


class Flaw(NamedTuple):
    problem: str
    fix: str


def flaw_in(pattern: str, flags: str) -> Flaw | None:
    if len(set(flags) & set(_FLAGS)) < len(flags) or {"u", "v"} <= set(flags):
        return Flaw(f"the flags {flags:.20} are not valid", f"use each of {_FLAGS} once at most")
    if "v" in flags:
        return None  # With this flag, character classes have another grammar, which is not checked.
    strict = "u" in flags
    if strict:
        pattern = _BRACED_ESCAPE.sub(_without_braces, pattern)
    tokens = list(_TOKEN.finditer(pattern))
    flaws = (_of_token(token, strict) for token in tokens)
    return (
        next(filter(None, flaws), None)
        or _of_structure(tokens, strict)
        or _of_names(tokens)
        or _of_references(tokens, strict)
    )


def _without_braces(escape: re.Match[str]) -> str:
    """Stands one character in for a code point, and a class for a property."""
    return escape[2] or (r"\u0041" if escape[1] else r"\w")


def _of_token(token: re.Match[str], strict: bool) -> Flaw | None:
    text = token[0]
    if text == "(" and not token["group"]:
        return Flaw("(? starts no kind of group", "write (?:...), (?<name>...) or flags at the end")
    if token["most"] and float(token["least"]) > float(token["most"]):
        return Flaw(f"the counts in {text:.30} are out of order", "put the smaller first")
    if token["members"]:
        for first, last in _RANGE.findall(text[1:-1].removeprefix("^")):
            if len(first) == len(last) == 1 and last < first <= "\uffff":
                return Flaw(f"the range {first}-{last} is out of order", r"for a hyphen, write \-")
            if strict and last and not _CLASSES.isdisjoint((first, last)):
                problem = "a range cannot start or end with a class under the flag u"
                return Flaw(problem, r"for a hyphen, write \-")
    if strict and token["escape"] and text[1] not in _STRICT_ESCAPES:
        return Flaw(f"{text} is no escape under the flag u", "drop the backslash")
    if strict and text in ("{", "}", "]"):
        return Flaw(f"a lone {text} is not allowed under the flag u", _ESCAPE_IT)
    return None


def _of_structure(tokens: list[re.Match[str]], strict: bool) -> Flaw | None:
    open_groups: list[bool] = []  # whether each can be repeated
    repeatable = False
    for token in tokens:
        text = token[0]
        if token["repeat"] and not repeatable:
            return Flaw(f"{text:.30} has nothing to repeat", _ESCAPE_IT)
        if text == ")":
            if not open_groups:
                return Flaw("a ) closes no group", _ESCAPE_IT)
            repeatable = open_groups.pop()
        elif token["group"] or token["look"]:
            open_groups.append(not token["look"] or not (strict or "<" in text))
            repeatable = False
        else:
            repeatable = not token["repeat"] and text not in ("|", "^", "$", r"\b", r"\B")
    return Flaw("a ( is not closed", f"close it or, {_ESCAPE_IT}") if open_groups else None


def _of_names(tokens: list[re.Match[str]]) -> Flaw | None:
    has_choice = any(token[0] == "|" for token in tokens)  # alternatives may share a name
    seen = set()
    for name in (token["name"] for token in tokens if token["name"] is not None):
        if "\\" in name:
            continue  # A name with escapes is not checked.
        if name.isascii() and not name.replace("$", "_").isidentifier():
            return Flaw(f"<{name:.30}> is no name for a group", "name it like a variable")
        if name in seen and not has_choice:
            return Flaw(f"two groups are named {name:.30}", "rename one")
        seen.add(name)
    return None


def _of_references(tokens: list[re.Match[str]], strict: bool) -> Flaw | None:
    """Without the flag u, a reference to no group may stand for plain characters."""
    names = {token["name"] for token in tokens} - {None}
    if any("\\" in name for name in names):
        return None
    count = sum(token[0] == "(" or token["name"] is not None for token in tokens)
    escapes = (_REFERENCE.match(each.string, each.start()) for each in tokens if each["escape"])
    for reference in filter(None, escapes):
        if reference["number"]:
            dangles = strict and float(reference["number"]) > count
        else:
            name = reference["name"] or ""
            dangles = bool(strict or names) and name not in names and "\\" not in name
        if dangles:
            return Flaw(f"{reference[0]:.30} refers to no group", "refer to one that exists")
    return None
