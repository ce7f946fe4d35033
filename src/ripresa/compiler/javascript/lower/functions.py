"""Turns a function that may block into an ordinary one around a generator.

The outer function keeps the name, the length, the hoisting and the place in its class or object.
A generator has its own `arguments` and no `super` or `new.target`, so the outer one passes them in.
"""

from collections import defaultdict

from ripresa.compiler.javascript.lower.calls import Calls
from ripresa.compiler.javascript.lower.may_block import MayBlock
from ripresa.compiler.javascript.lower.parameters import (
    copied_parameters,
    length_of,
    shares_a_changing_parameter,
)
from ripresa.compiler.javascript.lower.survey import (
    FUNCTION_VALUES,
    RUNTIME,
    File,
    Part,
    kind_of,
    name_of,
)
from ripresa.compiler.javascript.lower.writer import Piece, in_place_of, inside, within

# The guest recognises a lowered function by the end of its text. The second mark says that the
# generator function takes nothing from the outer one, so the guest may call it directly.
_MARK = f"/*{RUNTIME}*/}}"
_MARK_OF_DIRECT = f"/*{RUNTIME}!*/}}"

_HANDED_DOWN = {
    "arguments": f"const {RUNTIME}Arguments=arguments;",
    "new.target": f"const {RUNTIME}Target=new.target;",
    "super": f"const {RUNTIME}Super={RUNTIME}.home(()=>this,k=>super[k],(k,v)=>super[k]=v);",
    "super()": f"const {RUNTIME}Construct=(...a)=>super(...a);",
    "late this": f"const {RUNTIME}This=()=>this;",
}


class Functions:
    def __init__(self, file: File, may_block: MayBlock, calls: Calls) -> None:
        self._may_block = may_block
        self._calls = calls
        self._needs: defaultdict[Part, set[str]] = defaultdict(set)
        self._renamed: dict[Part, str] = {}
        for part in file.of_type("this"):
            enclosing_chain = list(part.enclosing_chain())
            if kind_of(enclosing_chain[-1]) == "a constructor":
                # An arrow may be called before `super()`, when reading `this` would throw.
                self._hand_down(part, "late this", f"{RUNTIME}This()")
            else:
                for enclosing in enclosing_chain:
                    self._needs[enclosing].add("this")
        for part in file.of_type("super"):
            if part.role == "function":
                self._hand_down(part, "super()", f"{RUNTIME}Construct")
            else:
                is_callee = part.parent.with_parentheses().role == "function"
                self._hand_down(part, "super", f"{RUNTIME}Super({str(is_callee).lower()})")
        for part in file.of_type("meta_property"):
            self._hand_down(part, "new.target", f"{RUNTIME}Target")
        for part in file.of_type("identifier", "shorthand_property_identifier"):
            if part.text == "arguments":
                self._hand_down(part, "arguments", f"{RUNTIME}Arguments")

    def _hand_down(self, use: Part, what: str, new_name: str) -> None:
        lowered = [enclosing for enclosing in use.enclosing_chain() if enclosing in self._may_block]
        if lowered:
            self._needs[lowered[-1]].add(what)
            self._renamed[use] = new_name

    def renamed(self, part: Part) -> list[Piece] | None:
        return in_place_of(part, self._renamed[part]) if part in self._renamed else None

    def lowered(self, function: Part) -> list[Piece] | None:
        if function not in self._may_block:
            return None
        parameters = function.get("parameters") or function["parameter"]
        names = [f"{RUNTIME}{n}" for n in range(length_of(parameters))]
        needs = self._needs[function]
        handed_down = "".join(text for what, text in _HANDED_DOWN.items() if what in needs)
        opening: list[Piece] = [
            f"{{{handed_down}return {RUNTIME}.body(function*{RUNTIME}_{name_of(function)}",
            *self._generator(function, parameters),
        ]
        if function.type == "arrow_function":
            head: list[Piece] = [f"({''.join(f'{name},' for name in names)}...{RUNTIME}Rest)=>"]
            this = "this" if "this" in needs else "void 0"
            given = f"{this},[{','.join(names)}],{RUNTIME}Rest"
        else:
            head = [*within(function, end=parameters.start), f"({','.join(names)})"]
            given = "this,arguments"
        keeps_this = function.type == "arrow_function" and "this" in needs
        mark = _MARK if handed_down or keeps_this else _MARK_OF_DIRECT
        pieces: list[Piece] = [*head, *opening, f",{given}){mark}"]
        # The parentheses keep the mark from also ending the text of an arrow around this one.
        return ["(", *pieces, ")"] if function.type in FUNCTION_VALUES else pieces

    def _generator(self, function: Part, parameters: Part) -> list[Piece]:
        listed = inside(parameters) if parameters.type == "formal_parameters" else [parameters]
        body = function["body"]
        block: list[Piece] = [body] if body.type == "statement_block" else ["{return(", body, ")}"]
        calls = (part for part in parameters.descendants() if part.type == "call_expression")
        blocks = any(call.enclosing is function and self._calls.blocks(call) for call in calls)
        if not blocks and not shares_a_changing_parameter(function, parameters):
            return ["(", *listed, ")", *block]
        # A generator cannot yield among its parameters, but it can in a pattern. The body gets a
        # generator of its own, because default values must not see its variables.
        copied = copied_parameters(function, parameters)
        inner = f"function*{RUNTIME}Body_{name_of(function)}({copied})"
        return [
            *("(){let[", *listed, "]=arguments;"),
            *(f"return yield*{RUNTIME}.apply({inner}", *block, f",this,[{copied}])}}"),
        ]
