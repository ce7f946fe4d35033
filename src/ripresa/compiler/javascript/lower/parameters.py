"""Moves a function's parameters into a `let` at the top of its body. `bodies.py` says when."""

from ripresa.compiler.javascript.lower.survey import RUNTIME, Part, names_in, variables_of
from ripresa.compiler.javascript.lower.writer import Piece

_NAMES = ("identifier", "shorthand_property_identifier")
_TARGETS = {
    "assignment_expression": "left",
    "augmented_assignment_expression": "left",
    "for_in_statement": "left",
    "update_expression": "argument",
}


def length_of(parameters: Part) -> int:
    """The `length` of a function with these parameters, which lowering must keep."""
    if parameters.type != "formal_parameters":
        return 1
    types = [parameter.type for parameter in parameters.children]
    optional = (n for n, each in enumerate(types) if each in ("assignment_pattern", "rest_pattern"))
    return next(optional, len(types))


def mentioned_in(parameters: Part) -> set[str]:
    """The names that the parameters declare or use."""
    used = {part.text for part in parameters.descendants() if part.type in _NAMES}
    return used | {name.text for name in names_in(parameters)}


def copied_parameters(function: Part, parameters: Part) -> str:
    """The parameters that share a name with a `var` in the body.

    Such a variable starts with the parameter's value, so a body that moves into its own function
    must be passed them.
    """
    names = {name.text for name in names_in(parameters)}
    return ",".join(sorted(names & variables_of(function)))


def may_throw(parameters: Part) -> bool:
    return any(each.type != "identifier" for each in parameters.children)


def shares_a_changing_parameter(function: Part, parameters: Part) -> bool:
    """Whether a default value assigns to a parameter, or closes over one that is assigned to.

    QuickJS gives the body a copy of each parameter, so neither would see a change by the other.
    """
    if not may_throw(parameters):
        return False
    names = {name.text for name in names_in(parameters)}
    inner = (part for part in parameters.descendants() if part.enclosing is not function)
    captured = names & {part.text for part in inner if part.type in _NAMES}
    return bool(names & _assigned(parameters) or (captured and captured & _assigned(function)))


def _assigned(within: Part) -> set[str]:
    changes = (part for part in within.descendants() if part.type in _TARGETS)
    return {name.text for part in changes for name in names_in(part[_TARGETS[part.type]])}


def moved(parameters: Part) -> tuple[str, list[Piece]]:
    """Plain parameters of the same `length`, and the `let` that binds the real ones from them."""
    listed = [each for each in parameters.children if each.type != "rest_pattern"]
    names = [f"{RUNTIME}{n}" for n in range(len(listed))]
    required = length_of(parameters)
    plain = [*names[:required], *(f"{name}=void 0" for name in names[required:])]
    binding: list[Piece] = ["let{"]
    for position, parameter in enumerate(listed):
        binding += [f"{position}:", parameter, ","]
    binding.append(f"}}=[{','.join(names)}]")
    for rest in parameters.children[len(listed) :]:
        plain.append(f"...{RUNTIME}Rest")
        binding += [",", rest.children[0], f"={RUNTIME}Rest"]
    return f"({','.join(plain)})", [*binding, ";"]
