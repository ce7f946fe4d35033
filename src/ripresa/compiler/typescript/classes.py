"""The members of a class, and the fields that its constructor's parameters declare."""

from collections.abc import Iterator

from tree_sitter import Node

from ripresa.compiler.text import SourceFile
from ripresa.compiler.typescript.edits import Edit, Pieces, Problem, erase, insert, parts_of

_SIGNATURES = ("method_signature", "abstract_method_signature", "index_signature")
_PROPERTY_MARKS = ("accessibility_modifier", "override_modifier", "readonly")
_RUN_LATER = ("arrow_function", "function_expression", "generator_function", "class_body")


def members(body: Node, file: SourceFile) -> Pieces:
    constructor = next((each for each in body.children if _is_constructor(each, file)), None)
    properties = list(_parameter_properties(constructor, file)) if constructor else []
    opening, *rest = body.children
    # As in tsc's output, they are the first fields, and get their values in the constructor.
    yield insert(opening.end_byte, "".join(f"{name};" for name in properties))
    for member in rest:
        keywords = {child.type for child in member.children}
        if member.type in _SIGNATURES or keywords & {"declare", "abstract"}:
            yield erase(member)
        elif "accessor" in keywords:
            fix = "write a plain field, or a getter and a setter"
            yield Problem(member, "programs have no `accessor` fields", fix)
        elif member.type == "public_field_definition":
            # Without its type, a field such as `get: T` would join the next line.
            yield from (member, insert(member.end_byte, ";"))
            if properties and "static" not in keywords:
                yield from _early_reads(member, properties, file)
        else:
            yield member
            if properties and member == constructor:
                yield _assignments(member, body, properties)


def _is_constructor(member: Node, file: SourceFile) -> bool:
    name = member.child_by_field_name("name") if member.type == "method_definition" else None
    return name is not None and file.excerpt(name.byte_range).strip("'\"") == "constructor"


def _parameter_properties(constructor: Node, file: SourceFile) -> Iterator[str]:
    parameters = constructor.child_by_field_name("parameters")
    for parameter in parts_of(parameters) if parameters else ():
        name = parameter.child_by_field_name("pattern")
        if name and any(child.type in _PROPERTY_MARKS for child in parameter.children):
            yield file.excerpt(name.byte_range)


def _assignments(constructor: Node, body: Node, properties: list[str]) -> Edit | Problem:
    if not all(name.replace("$", "_").isidentifier() for name in properties):
        message = "a parameter that declares a field must be a plain name"
        return Problem(constructor, message, "declare the fields, and assign to them")
    text = "".join(f";this.{name} = {name}" for name in properties) + ";"
    block = parts_of(constructor)[-1]
    if not _is_derived(body):
        return insert(block.start_byte + 1, text)
    for statement in parts_of(block):
        if statement.type == "expression_statement":
            call = parts_of(statement)[0]
            if call.type == "call_expression" and call.children[0].type == "super":
                return insert(call.end_byte, text)
    message = "parameters that declare fields need super(...) as a statement of the constructor"
    return Problem(constructor, message, "move the call out of any block or expression")


def _is_derived(body: Node) -> bool:
    around = body.parent.children if body.parent else ()
    heritage = (child for child in around if child.type == "class_heritage")
    return any(clause.type == "extends_clause" for each in heritage for clause in each.children)


def _early_reads(field: Node, properties: list[str], file: SourceFile) -> Iterator[Problem]:
    """Fields get their values before the constructor runs, so this would read `undefined`."""
    pending = field.children_by_field_name("value")
    while pending:
        node = pending.pop()
        if node.type == "member_expression" and node.children[0].type == "this":
            if (name := file.excerpt(node.children[-1].byte_range)) in properties:
                message = f"this.{name} has no value until the constructor runs"
                yield Problem(node, message, "assign this field in the constructor")
        elif node.type not in (*_RUN_LATER, "method_definition"):
            pending += node.named_children
