"""Turns a function that may block into an ordinary one around a generator.

The outer function keeps the name, the length, the hoisting and the place in its class or object.
A generator has its own `arguments` and no `super` or `new.target`, so those are handed down.
"""

from collections import defaultdict

from ripresa.compiler.javascript.lower.calls import Calls
from ripresa.compiler.javascript.lower.reach import Reach
from ripresa.compiler.javascript.lower.survey import RUNTIME, File, Part, name_of
from ripresa.compiler.javascript.lower.writer import Piece, inside, within

_MARK = f"/*{RUNTIME}*/}}"  # the guest knows a lowered function by how its text ends

_HANDED_DOWN = {
    "arguments": f"const {RUNTIME}Arguments=arguments;",
    "new.target": f"const {RUNTIME}Target=new.target;",
    "super": f"const {RUNTIME}Super={RUNTIME}.home(this,k=>super[k],(k,v)=>super[k]=v);",
}


class Functions:
    def __init__(self, file: File, reach: Reach, calls: Calls) -> None:
        self._reach = reach
        self._calls = calls
        self._needs: defaultdict[Part, set[str]] = defaultdict(set)
        self._renamed: dict[Part, str] = {}
        for part in file.of_type("this", "super"):
            for owner in part.owners():
                self._needs[owner].add("this")
        for part in file.of_type("super"):
            is_callee = part.parent.role == "function"
            self._hand_down(part, "super", f"{RUNTIME}Super({str(is_callee).lower()})")
        for part in file.of_type("meta_property"):
            self._hand_down(part, "new.target", f"{RUNTIME}Target")
        for part in file.of_type("identifier"):
            if part.text == "arguments":
                self._hand_down(part, "arguments", f"{RUNTIME}Arguments")

    def _hand_down(self, use: Part, what: str, new_name: str) -> None:
        lowered = [owner for owner in use.owners() if owner in self._reach]
        if lowered:
            self._needs[lowered[-1]].add(what)
            self._renamed[use] = new_name

    def renamed(self, part: Part) -> list[Piece] | None:
        return [self._renamed[part]] if part in self._renamed else None

    def lowered(self, function: Part) -> list[Piece] | None:
        if function not in self._reach:
            return None
        parameters = function.get("parameters") or function["parameter"]
        names = [f"{RUNTIME}{n}" for n in range(_length(parameters))]
        needs = self._needs[function]
        handed_down = "".join(text for what, text in _HANDED_DOWN.items() if what in needs)
        opening: list[Piece] = [
            f"{{{handed_down}return {RUNTIME}.body(function*{RUNTIME}_{name_of(function)}",
            *self._generator(parameters, function["body"]),
        ]
        if function.type != "arrow_function":
            head = within(function, end=parameters.start)
            return [*head, f"({','.join(names)})", *opening, f",this,arguments){_MARK}"]
        head = [f"(({''.join(f'{name},' for name in names)}...{RUNTIME}Rest)=>"]
        arguments = f"[{','.join(names)}],{RUNTIME}Rest"
        this = "this" if "this" in needs else "void 0"
        # The parentheses keep the mark from also ending the text of an arrow around this one.
        return [*head, *opening, f",{this},{arguments}){_MARK})"]

    def _generator(self, parameters: Part, body: Part) -> list[Piece]:
        listed = inside(parameters) if parameters.type == "formal_parameters" else [parameters]
        is_block = body.type == "statement_block"
        block: list[Piece] = [body] if is_block else ["{return(", body, ")}"]
        parts = parameters.file.parts[parameters.index : parameters.after]
        if any(part.type == "call_expression" and self._calls.blocks(part) for part in parts):
            # A generator cannot yield among its parameters, but it can in a pattern.
            return ["(){var[", *listed, "]=arguments;", *block, "}"]
        return ["(", *listed, ")", *block]


def _length(parameters: Part) -> int:
    if parameters.type != "formal_parameters":
        return 1
    types = [parameter.type for parameter in parameters.children]
    optional = (n for n, each in enumerate(types) if each in ("assignment_pattern", "rest_pattern"))
    return next(optional, len(types))
