"""Evaluates annotations that are written as text, with the names that a type checker would see.

Beside the module's own, those are the imports under `if TYPE_CHECKING:`, and the local names of the
functions that the definition is in.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache, partial
from types import FrameType, SimpleNamespace
from typing import Any, ForwardRef, get_type_hints

from ripresa.protocol.values.adapter import BadDefinition

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

# From Python 3.14 on, reading annotations evaluates them. This leaves an unknown name as text.
_UNEVALUATED: dict[str, Any] = {}
_own_annotations: Callable[..., dict[str, Any]] = inspect.get_annotations
if sys.version_info >= (3, 14):
    import annotationlib

    _UNEVALUATED = {"annotation_format": annotationlib.Format.FORWARDREF}
    _own_annotations = partial(
        annotationlib.get_annotations, format=annotationlib.Format.FORWARDREF
    )


class Scope:
    """The names around one function or class. Make it while the code that defines that runs."""

    def __init__(self, definition: Any) -> None:
        module = sys.modules.get(getattr(definition, "__module__", None) or "")
        self._globals = getattr(definition, "__globals__", vars(module) if module else {})
        self._names: dict[str, Any] = {}
        path = getattr(definition, "__qualname__", "")
        frame: FrameType | None = sys._getframe()
        while frame is not None and "." in path:
            name = frame.f_code.co_qualname
            if frame.f_globals is self._globals and path.startswith(f"{name}."):
                self._names = {**frame.f_locals, **self._names}
            frame = frame.f_back
        self._names |= {each.__name__: each for each in getattr(definition, "__type_params__", ())}

    def evaluate(self, annotation: Any, place: str, owner: type | None = None) -> Any:
        """Raises `BadDefinition`. It may also name what the body of the class `owner` defines."""
        holder = SimpleNamespace(__annotations__={"it": annotation})
        names = self._names.copy()
        while True:
            try:
                return get_type_hints(holder, self._globals, names, include_extras=True)["it"]
            except NameError as error:
                missing = error.name or ""
                if missing in names:  # The name is missing from some other module.
                    raise _unreadable(place, error) from None
                names[missing] = self._find(missing, place, owner, error)
            except Exception as error:
                raise _unreadable(place, error) from None

    def _find(self, name: str, place: str, owner: type | None, error: NameError) -> Any:
        if owner is not None and hasattr(owner, name):
            return getattr(owner, name)
        found = {key: self._globals.get(key) for key in ("__name__", "__package__")}
        file = self._globals.get("__file__", "")
        for statement in _guarded_imports("".join(linecache.getlines(file, self._globals)), name):
            try:
                exec(compile(ast.Module([statement], []), file, "exec"), found)
            except Exception as problem:
                raise _unreadable(place, problem) from None
        if name not in found:
            raise _unreadable(place, f"{error}; define or import it at the top of its module")
        return found[name]


class ClassHints:
    """The annotations of a class and its bases, each read where it was written."""

    def __init__(self, name: str, kind: type) -> None:
        self._name = name
        self._scopes = {base: Scope(base) for base in reversed(kind.__mro__[:-1])}

    def evaluate(self) -> dict[str, Any]:
        return {
            field: scope.evaluate(_as_field(annotation), f"{self._name}.{field}", base)
            for base, scope in self._scopes.items()
            for field, annotation in _own_annotations(base).items()
        }


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A wrapper that spells out its parameters takes those, whatever the wrapped function takes."""
    if inspect.isfunction(function) and not function.__code__.co_flags & _VARIADIC:
        return inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    return inspect.signature(function, **_UNEVALUATED)


def layers(function: Any) -> Iterator[Any]:
    """A callable, and all that is inside it, down to the function whose annotations it has."""
    while True:
        yield function
        if inspect.ismethod(function):
            function = function.__func__
        elif isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or inspect.isclass(function):
            return
        else:
            function = type(function).__call__


def _as_field(annotation: Any) -> Any:
    """Text may say `ClassVar` or `Final` only if it is marked as the annotation of a class."""
    if isinstance(annotation, str):
        return ForwardRef(annotation, is_argument=False, is_class=True)
    return annotation


def _guarded_imports(source: str, name: str) -> Iterator[ast.stmt]:
    """The imports of this name under `if TYPE_CHECKING:`, each without the names beside it."""
    for node in _imports_for_checkers(source):
        for each in node.names:
            if (each.asname or each.name.partition(".")[0]) in (name, "*"):
                alone = copy(node)
                alone.names = [each]
                yield alone


@lru_cache(maxsize=16)
def _imports_for_checkers(source: str) -> list[ast.Import | ast.ImportFrom]:
    return [
        node
        for guard in ast.walk(ast.parse(source))
        if isinstance(guard, ast.If) and ast.unparse(guard.test).endswith("TYPE_CHECKING")
        for statement in guard.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def _unreadable(place: str, why: object) -> BadDefinition:
    return BadDefinition(f"{place}: cannot read its annotation: {why}")
