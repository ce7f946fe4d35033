"""What stands for the app's capabilities, machines, entities and workflows inside a program."""

import sys
from collections.abc import Callable
from inspect import CO_VARKEYWORDS, unwrap
from types import FunctionType
from typing import Any, NoReturn

from ripresa.protocol.declarations import Declaration, Parameters
from ripresa.protocol.values.annotations import resolved

_ATTRIBUTE = "__declared__"


class Declared(Declaration):
    """A declaration with its annotations. Every run makes it anew, so it reads them on demand."""

    __slots__ = ("_annotations", "_globals")

    def __init__(self, kind: str, name: str, definition: Any, operation: str = "") -> None:
        if isinstance(definition, type):
            self._annotations = definition.__annotations__
            self._globals = vars(sys.modules[definition.__module__])
            parameters = Parameters.of_machine(self._annotations, vars(definition))
        else:
            function = unwrap(definition)
            self._annotations, self._globals = function.__annotations__, function.__globals__
            parameters = _parameters_of(function, is_method=bool(operation))
        super().__init__(kind, name, parameters, operation)

    def hint(self, name: str) -> Any:
        """The annotation of a parameter, or of "return". It is `Any` if there is none."""
        return resolved(self._annotations.get(name, Any), self._globals)


def declared(kind: str, name: str) -> Callable[[Any], Any]:
    """Mark a function or class as the declaration of what the app knows by this name."""

    def mark(definition: Any) -> Any:
        if kind == "entity":
            for operation, method in list(vars(definition).items()):
                if type(method) is FunctionType:
                    stand_in = _stand_in(Declared(kind, name, method, operation), method)
                    setattr(definition, operation, stand_in)
        declaration = Declared(kind, name, definition)
        if kind != "workflow" and not isinstance(definition, type):
            return _stand_in(declaration, definition)
        setattr(definition, _ATTRIBUTE, declaration)
        return definition

    return mark


def declaration_of(target: object) -> Declared | None:
    found = getattr(target, _ATTRIBUTE, None)
    return found if type(found) is Declared else None


def _stand_in(declaration: Declared, function: FunctionType) -> Callable[..., NoReturn]:
    """A declaration has no body, so calling it would do nothing and give None."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(f"{declaration} runs in the app; write {declaration.usage()}")

    refuse.__name__ = function.__name__
    vars(refuse)[_ATTRIBUTE] = declaration
    return refuse


def _parameters_of(function: FunctionType, is_method: bool) -> Parameters:
    """Reads the code object, since `inspect.signature` takes longer than a whole step."""
    code = function.__code__
    count = code.co_argcount
    positional = code.co_varnames[is_method:count]
    by_keyword = code.co_varnames[count : count + code.co_kwonlyargcount]
    with_defaults = code.co_varnames[count - len(function.__defaults__ or ()) : count]
    optional = (*with_defaults, *(function.__kwdefaults__ or ()))
    return Parameters(positional, by_keyword, optional, bool(code.co_flags & CO_VARKEYWORDS))
