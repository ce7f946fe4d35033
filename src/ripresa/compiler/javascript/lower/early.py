"""Finds the errors that an engine reports before it runs a file, or is sure to meet as it runs.

The grammar accepts all of these. The engine cannot be asked, because its C code may be given a
program only inside the sandbox.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from ripresa.compiler.javascript.lower.may_block import built_ins
from ripresa.compiler.javascript.lower.placement import may_run_anyway, misplaced
from ripresa.compiler.javascript.lower.regexes import flaw_in
from ripresa.compiler.javascript.lower.scopes import Scopes
from ripresa.compiler.javascript.lower.survey import File, Part, kind_of, names_in
from ripresa.protocol.artifact import Diagnostic
from ripresa.util.spelling import closest

# This reports a part that fails if it runs, given a code, a message and a fix.
Failure = Callable[[Part, str, str, str], Iterator[Diagnostic]]

_LOOPS = {"for_statement", "for_in_statement", "while_statement", "do_statement"}
_ASSIGNMENTS = ("assignment_expression", "augmented_assignment_expression")
_RESERVED = {
    *("enum", "implements", "interface", "let", "package", "private", "protected", "public"),
    *("static", "yield"),
}
_LEGACY_NUMBER = re.compile(r"0[\d_]")
_MOST_SUGGESTIONS = 20  # each one compares a name with all the others


def early_errors(file: File, known: set[str] | None, failure: Failure) -> Iterator[Diagnostic]:
    """`known` has the globals that are not built in, or is None if they cannot be listed."""
    scopes = Scopes(file)
    for name in scopes.clashes:
        yield _syntax_error(name, f"{name.text} is already declared", "rename one of the two")
    yield from _constants(file, scopes, failure)
    if known is not None:
        known = known | built_ins()[0] | {"arguments", "await"}
        yield from _unknown_names(file, scopes, known, failure)
    yield from (*_jumps(file), *_strict_mode(file), *_operators(file), *_classes(file))
    yield from _regexes(file)
    for part, message, fix in misplaced(file):
        severity = "warning" if may_run_anyway(part) else "error"
        yield part.diagnostic("syntax-error", message, fix, severity=severity)


def _syntax_error(part: Part, message: str, fix: str) -> Diagnostic:
    return part.diagnostic("syntax-error", message, fix)


def _constants(file: File, scopes: Scopes, failure: Failure) -> Iterator[Diagnostic]:
    targets = [each["left"] for each in file.of_type(*_ASSIGNMENTS)]
    targets += (each["argument"] for each in file.of_type("update_expression"))
    for loop in file.of_type("for_in_statement"):
        if loop.node.child_by_field_name("kind") is None:
            targets.append(loop["left"])
    for name in (name for target in targets for name in names_in(target)):
        if (kind := scopes.kind_of(name)) in ("const", "import"):
            fix = "declare it with let" if kind == "const" else "copy it into a variable"
            problem = ("assigns-constant", f"{name.text} is a constant", fix)
            # An import is read through a call, so an assignment to one could not be lowered.
            yield from failure(name, *problem) if kind == "const" else [name.diagnostic(*problem)]
    for each in file.of_type("variable_declarator"):
        if each.get("value") is None and each.parent.has("const"):
            yield _syntax_error(each, "a const needs a value", "give it one, or use let")


def _unknown_names(
    file: File, scopes: Scopes, known: set[str], failure: Failure
) -> Iterator[Diagnostic]:
    unknown = [n for n in scopes.uses() if n.text not in known and scopes.kind_of(n) is None]
    tested = {name.text for name in unknown if name.parent.has("typeof")}
    unknown = [name for name in unknown if name.text not in tested]
    candidates = [*known, *file.variables]
    fixes = {
        text: f"did you mean `{close}`?"
        for text in islice(dict.fromkeys(name.text for name in unknown), _MOST_SUGGESTIONS)
        if (close := closest(text, (name for name in candidates if name != text)))
    }
    for name in unknown:
        fix = fixes.get(name.text, "declare it with const or let, or import it")
        yield from failure(name, "unknown-name", f"{name.text:.60} is not defined", fix)


def _jumps(file: File) -> Iterator[Diagnostic]:
    for jump in file.of_type("break_statement", "continue_statement"):
        label, word = jump.get("label"), jump.type.removesuffix("_statement")
        around = (each for each in jump.outwards() if each.index > jump.enclosing.index)
        if label is not None:
            labelled = (each for each in around if each.type == "labeled_statement")
            target = next((each for each in labelled if each["label"].text == label.text), None)
            while target is not None and target.type == "labeled_statement":
                target = target["body"]
            if target is None or (word == "continue" and target.type not in _LOOPS):
                what = "statement" if word == "break" else "loop"
                message = f"no {what} around this has the label {label.text}"
                yield _syntax_error(label, message, f"write {label.text}: before the loop")
            continue
        ends = {*_LOOPS, "switch_statement"} if word == "break" else _LOOPS
        if not any(each.type in ends for each in around):
            fix = "in a callback use return, or write the loop as for...of"
            yield _syntax_error(jump, f"{word} is not in a loop of this function", fix)


def _strict_mode(file: File) -> Iterator[Diagnostic]:
    names = ("identifier", "shorthand_property_identifier_pattern", "statement_identifier")
    for name in file.of_type(*names):
        if name.text in _RESERVED and not name.parent.type.endswith("_specifier"):
            yield _syntax_error(name, f"{name.text} is a reserved word", "rename it")
    for number in file.of_type("number"):
        if _LEGACY_NUMBER.match(number.text):
            yield _syntax_error(number, "a number cannot start with 0", "drop it, or write 0o")
    for parameters in file.of_type("formal_parameters"):
        declared = [name.text for name in names_in(parameters)]
        if len(set(declared)) < len(declared):
            yield _syntax_error(parameters, "two parameters have one name", "rename one")
    for each in file.of_type("yield_expression"):
        if each.enclosing is not file.root and not each.enclosing.has("*"):
            yield _syntax_error(each, "yield is allowed only in a generator", "write function*")


def _operators(file: File) -> Iterator[Diagnostic]:
    for each in file.of_type("binary_expression"):
        outer = each.parent
        if outer.type == "binary_expression":
            pair = {_operator(each), _operator(outer)}
            if pair in ({"??", "||"}, {"??", "&&"}):
                yield _syntax_error(each, "?? cannot be mixed with || or &&", "add parentheses")
        if each["left"].type == "unary_expression" and each.has("**"):
            yield _syntax_error(each, "a unary operator before ** is ambiguous", "add parentheses")
    for each in file.of_type("unary_expression"):
        if each["argument"].type == "identifier" and each.has("delete"):
            yield _syntax_error(each, "a variable cannot be deleted", "set it to undefined")
    for each in file.of_type("update_expression"):
        target = each["argument"]
        while target.type == "parenthesized_expression":
            target = target.children[0]
        if target.type not in ("identifier", "member_expression", "subscript_expression"):
            message = "++ and -- need a variable or a property"
            yield _syntax_error(each, message, "add or subtract 1 instead")


def _operator(binary: Part) -> str:
    return next(child.type for child in binary.node.children if not child.is_named)


def _regexes(file: File) -> Iterator[Diagnostic]:
    for literal in file.of_type("regex"):
        pattern, _, flags = literal.text[1:].rpartition("/")
        if flaw := flaw_in(pattern, flags):
            yield _syntax_error(literal, f"in this regular expression, {flaw.problem}", flaw.fix)


def _classes(file: File) -> Iterator[Diagnostic]:
    private: set[tuple[Part, str]] = set()
    for body in file.of_type("class_body"):
        keys = (each.get("name") or each.get("property") for each in body.children)
        private.update((body, key.text) for key in keys if key is not None)
        for extra in [each for each in body.children if kind_of(each) == "a constructor"][1:]:
            yield _syntax_error(extra["name"], "a class has one constructor", "merge the two")
    for name in file.of_type("private_property_identifier"):
        if not any((each, name.text) in private for each in name.outwards()):
            fix = f"declare it in the class, as in: {name.text};"
            yield _syntax_error(name, f"no class around this has {name.text}", fix)
