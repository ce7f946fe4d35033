"""Finds syntax that the grammar accepts anywhere, but an engine only in certain places or forms."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ripresa.compiler.javascript.lower.calls import is_optional_access
from ripresa.compiler.javascript.lower.parameters import may_throw
from ripresa.compiler.javascript.lower.survey import (
    ACCESSES,
    FUNCTION_DECLARATIONS,
    FUNCTIONS,
    File,
    Part,
    is_given_a_value,
    kind_of,
    string_value,
)

# The place, what is wrong, and what to write instead.
Mistake = tuple[Part, str, str]

_DECLARATIONS = (
    *FUNCTION_DECLARATIONS,
    "class_declaration",
    "lexical_declaration",
    "using_declaration",
)
_SHORTHANDS = ("shorthand_property_identifier", "shorthand_property_identifier_pattern")
_INITIALIZERS = ("field_definition", "class_static_block")
_NO_OPERAND = re.compile(rb"\s*[;:,=)\]}]")
_ESCAPE = re.compile(r"\\(?:(0\d|[1-9])|u\{([0-9a-fA-F]+)\}|.)", re.DOTALL)


def misplaced(file: File) -> Iterator[Mistake]:
    yield from _directives(file)
    finders = (_statements, _targets, _rests, _supers, _members, _arguments, _pauses, _literals)
    for find in finders:
        yield from find(file)


def may_run_anyway(mistake: Part) -> bool:
    """Whether it is at the start of a function, which lowering may write anew.

    The engine then never sees the mistake, so there may be stored runs of such a program.
    """
    if mistake.type in ("arrow_function", "expression_statement"):
        return True
    owner = mistake.enclosing
    is_in_head = kind_of(owner) == "an async function" and mistake.start < owner["body"].start
    return (
        is_in_head and not owner.has("*") and mistake.type in ("rest_pattern", "await_expression")
    )


def _directives(file: File) -> Iterator[Mistake]:
    for function in file.of_type(*FUNCTIONS):
        body, parameters = function["body"], function.get("parameters")
        first = body.children[0] if body.type == "statement_block" and body.children else None
        if first is None or first.type != "expression_statement" or parameters is None:
            continue
        value = first.children[0]
        if value.type == "string" and string_value(value) == "use strict" and may_throw(parameters):
            message = '"use strict" cannot follow a default value, a pattern or a rest parameter'
            yield first, message, "drop it, as programs are always strict"


def _statements(file: File) -> Iterator[Mistake]:
    for each in file.of_type(*_DECLARATIONS):
        is_in_case = each.parent.type in ("switch_case", "switch_default")
        is_body = each.role in ("body", "consequence") or each.parent.type == "else_clause"
        if (each.type == "using_declaration") if is_in_case else is_body:
            yield each, "this declaration needs a block around it", "put it in braces"
    for each in file.of_type("variable_declarator"):
        needs_value = each.parent.type == "using_declaration" or each["name"].type != "identifier"
        if needs_value and each.get("value") is None:
            yield each, "this declaration needs a value", "give it one"
    for loop in file.of_type("for_in_statement"):
        if (value := loop.get("value")) is not None:
            yield value, "the variable of this loop cannot have a first value", "drop it"
        if loop.has("of") and loop["right"].type == "sequence_expression":
            yield loop["right"], "for...of takes one value", "put the list in brackets"
    for each in file.of_type("labeled_statement"):
        label = each["label"]
        around = (part for part in each.outwards() if part.index > each.enclosing.index)
        if any(part.type == each.type and part["label"].text == label.text for part in around):
            yield label, f"the label {label.text} is already in use", "rename it"
    for body in file.of_type("switch_body"):
        for extra in [each for each in body.children if each.type == "switch_default"][1:]:
            yield extra, "a switch has one default", "merge the two"
    for each in file.of_type("return_statement"):
        if each.enclosing.type == "class_static_block":
            yield each, "a static block cannot return", "use if and else"
    for arrow in file.of_type("arrow_function"):
        parameters = arrow.get("parameters") or arrow["parameter"]
        if re.match(rb"[ \t\r]*\n", file.plan.data[parameters.end : arrow["body"].start]):
            yield arrow, "a line cannot start with =>", "put it at the end of the line before"


def _targets(file: File) -> Iterator[Mistake]:
    holders = ("assignment_expression", "augmented_assignment_expression", "for_in_statement")
    targets = [each["left"] for each in file.of_type(*holders, "assignment_pattern")]
    targets += (each["value"] for each in file.of_type("pair_pattern"))
    targets += (part for each in file.of_type("array_pattern") for part in each.children)
    targets += (each.children[0] for each in file.of_type("rest_pattern"))
    targets += (each["argument"] for each in file.of_type("update_expression"))
    for target in targets:
        bare = target.bare()
        if is_optional_access(bare):
            yield target, "what follows ?. cannot be assigned to", "test the object with if"
        elif bare is not target and bare.type not in ("identifier", "undefined", *ACCESSES):
            yield target, "this cannot be assigned to", "assign to a variable or a property"
    for each in file.of_type("unary_expression"):
        member = each["argument"].bare()
        if each.has("delete") and member.type == "member_expression" and _is_private(member):
            yield each, "a private member cannot be deleted", "set it to undefined"


def _is_private(member: Part) -> bool:
    return member["property"].type == "private_property_identifier"


def _rests(file: File) -> Iterator[Mistake]:
    for rest in file.of_type("rest_pattern"):
        holder = rest.parent
        is_last = rest is holder.children[-1]
        if not is_last or file.plan.data[rest.end : holder.end].lstrip().startswith(b","):
            yield rest, "nothing can follow a rest element", "put it last, with no comma after"


def _supers(file: File) -> Iterator[Mistake]:
    for word in file.of_type("super"):
        *_, owner = word.enclosing_chain()
        if word.role == "function":
            parts = owner.parent.parent.children
            extends = any(each.type == "class_heritage" for each in parts)
            if not (extends and kind_of(owner) == "a constructor"):
                message = "super() is allowed only in the constructor of a class that extends"
                yield word, message, "add extends, or call super.method()"
        elif word.role != "object" or owner.type not in ("method_definition", *_INITIALIZERS):
            yield word, "super.name is allowed only in a method", "use a method or an arrow"
        elif word.parent.type == "member_expression" and _is_private(word.parent):
            yield word, "super has no private members", "use this"


def _members(file: File) -> Iterator[Mistake]:
    private: defaultdict[tuple[Part, str], list[tuple[bool, str]]] = defaultdict(list)
    for member in file.of_type("method_definition", "field_definition"):
        key, kind = member.get("name") or member["property"], kind_of(member)
        if kind in ("a getter", "a setter"):
            given = [each.type for each in member["parameters"].children]
            if len(given) != (kind == "a setter") or "rest_pattern" in given:
                yield key, "a getter has no parameter, and a setter has one", "use a method"
        if member.parent.type != "class_body":
            continue
        name, is_static = string_value(key), member.has("static") or member.has("static get")
        if is_static and name == "prototype":
            yield key, "a static member cannot be named prototype", "rename it"
        is_static_method = is_static and member.type == "method_definition"
        is_special = name == "constructor" and kind != "a constructor" and not is_static_method
        if is_special or key.text == "#constructor":
            fix = "for one that is async, write a static async method that calls new"
            yield key, "only a plain method can be named constructor", fix
        if key.type == "private_property_identifier":
            forms = private[member.parent, name]
            forms.append((is_static, kind))
            if len(forms) > 1 and sorted(forms) != [
                (is_static, "a getter"),
                (is_static, "a setter"),
            ]:
                yield key, f"{name} is already declared", "rename one of the two"


def _arguments(file: File) -> Iterator[Mistake]:
    for name in file.of_type("identifier", *_SHORTHANDS):
        if name.text not in ("arguments", "eval"):
            continue
        is_imported = name.parent.type == "import_specifier" and name is name.parent.children[-1]
        is_bound = is_given_a_value(name) and name.parent.type != "import_specifier"
        if is_bound or is_imported or name.parent.type == "update_expression":
            yield name, f"{name.text} cannot be declared or assigned to", "use another name"
        elif name.text == "arguments" and [*name.enclosing_chain()][-1].type in _INITIALIZERS:
            yield name, "a class field or static block has no arguments", "use (...args) =>"


def _pauses(file: File) -> Iterator[Mistake]:
    """The uses of `await` and `yield` as names, or where their function cannot pause."""
    for word in file.of_type("identifier", "statement_identifier", *_SHORTHANDS):
        if word.text == "await" and _NO_OPERAND.match(file.plan.data, word.end):
            owner = word.enclosing
            if owner.has("async") or owner.type == "class_static_block":
                yield word, "await is a reserved word", "give it a value to wait for, or rename it"
    for each in file.of_type("await_expression", "yield_expression"):
        keyword, owner = each.tokens[0], each.enclosing
        if owner.type in FUNCTIONS and each.start < owner["body"].start:
            yield each, f"a default value cannot {keyword}", "move it into the body"
        is_operand = each.parent.type in ("binary_expression", "unary_expression")
        if keyword == "yield" and is_operand and each.role != "left":
            yield each, "yield cannot follow an operator", "put it in parentheses"


def _literals(file: File) -> Iterator[Mistake]:
    for literal in file.of_type("string", "template_string"):
        if literal.role == "arguments":
            # A tag gets the raw text, so any escape will do.
            if is_optional_access(literal.parent["function"]):
                yield literal, "a template cannot follow ?.", "test the object with if"
            continue
        for escape in (each for each in literal.children if each.type == "escape_sequence"):
            text = file.plan.data[escape.start : escape.end + 1].decode(errors="ignore")
            found = _ESCAPE.match(text)
            if found and (found[1] or int(found[2] or "0", 16) > 0x10FFFF):
                fix = r"write \\ for a backslash, or \x01 for a character by its code"
                yield escape, f"{found[0]:.20} is not a valid escape", fix
    for each in file.of_type("object"):
        keys = (pair["key"] for pair in each.children if pair.type == "pair")
        for extra in [key for key in keys if string_value(key) == "__proto__"][1:]:
            yield extra, "an object has one __proto__", "drop one"
