"""Models of the library functions that everyday code passes its values through.

A function without a model is unknown, which is always safe: its arguments escape.
"""

from collections.abc import Callable
from typing import TypeAlias

from ripresa.compiler.flow.calls import Calls
from ripresa.compiler.flow.cells import CONTEXT, UNKNOWN, Value
from ripresa.compiler.flow.values import (
    Arguments,
    Closure,
    Descriptor,
    Invocation,
    Method,
    Object,
    Partial,
)

Model: TypeAlias = Callable[[Calls, Invocation], None]

FUNCTIONS: dict[str, Model] = {}


def _function(names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        FUNCTIONS.update(dict.fromkeys(names.split(), model))
        return model

    return register


@_function(
    "len str repr bool int float type id isinstance issubclass hasattr callable any all sum"
    " str.method json.dumps dataclasses.asdict JSON.stringify String Number Boolean Array.isArray"
    " Object.hasOwn structuredClone"
)
def _read(flow: Calls, call: Invocation) -> None:
    """It keeps and changes none of its arguments, but may call those that are functions."""

    def visit(value: Value) -> None:
        if not isinstance(value, Object) and value is not CONTEXT:
            flow.lose(value, call.where)

    for cell in flow.every_argument(call):
        if cell is not flow.unknown:
            flow.watch(cell, visit)
    flow.add(call.result, UNKNOWN)


@_function(
    "Object.freeze types.MappingProxyType copy.copy copy.deepcopy functools.cache"
    " contextlib.contextmanager contextlib.asynccontextmanager abc.abstractmethod enum.unique"
    " typing.final typing.override functools.total_ordering identity"
)
def _same(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.first(call))


@_function("dataclasses.dataclass functools.lru_cache")
def _decorator_with_options(flow: Calls, call: Invocation) -> None:
    first = flow.first(call)
    has_options = first is flow.nothing or first.recipe is not None
    flow.give(call, flow.library("identity") if has_options else first)


@_function("functools.wraps")
def _wraps(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.library("identity"))


@_function("typing.cast")
def _cast(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.argument(call, 1))


@_function("property functools.cached_property")
def _property(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("property", flow.either(*flow.every_argument(call))))


@_function("staticmethod")
def _staticmethod(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("staticmethod", flow.first(call)))


@_function("classmethod")
def _classmethod(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("classmethod", flow.first(call)))


@_function("functools.partial")
def _partial(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Partial(flow.first(call), _after_first(flow, call)))


def _after_first(flow: Calls, call: Invocation) -> Arguments:
    given = call.given
    rest = Arguments(given.positional[1:], given.spread, given.keywords, given.spread_keywords)
    if given.spread and not given.positional:
        rest.spread = flow.list_of(call.where, flow.elements(given.spread))
    return rest


def call_through(flow: Calls, call: Invocation, method: Method) -> None:
    """JavaScript's `bind`, `call` and `apply`, which first take `this`."""
    function = flow.holding(method.owner)
    if isinstance(method.owner, Closure) and method.owner.this:
        flow.link(flow.first(call), method.owner.this)
    if method.name == "bind":
        flow.add(call.result, Partial(function, _after_first(flow, call)))
    elif method.name == "call":
        flow.pass_on(function, call, _after_first(flow, call))
    else:
        flow.pass_on(function, call, Arguments([], flow.argument(call, 1)))


@_function("getattr Reflect.get")
def _getattr(flow: Calls, call: Invocation) -> None:
    found = flow.member(flow.first(call), flow.literal_argument(call, 1), call.where)
    flow.give(call, found, flow.argument(call, 2))


@_function("setattr object.__setattr__")
def _setattr(flow: Calls, call: Invocation) -> None:
    flow.store(flow.first(call), flow.literal_argument(call, 1), flow.argument(call, 2), call.where)


@_function("locals globals vars")
def _namespace(flow: Calls, call: Invocation) -> None:
    if not call.given.positional:
        flow.lose(CONTEXT, call.where)
    flow.call_unknown(call)


@_function("list tuple set frozenset sorted reversed iter Set")
def _copy(flow: Calls, call: Invocation) -> None:
    items = flow.elements(flow.first(call))
    flow.apply(call, flow.argument(call, None, "key"), items)
    flow.give_list(call, items)


@_function("Array.from")
def _array_from(flow: Calls, call: Invocation) -> None:
    items, function = flow.elements(flow.first(call)), flow.argument(call, 1)
    is_mapped = function is not flow.nothing
    flow.give_list(call, flow.apply(call, function, items, flow.unknown) if is_mapped else items)


@_function("next random.choice")
def _pick(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.elements(flow.first(call)), flow.argument(call, 1))


@_function("enumerate")
def _enumerate(flow: Calls, call: Invocation) -> None:
    flow.give_rows(call, flow.unknown, flow.elements(flow.first(call)))


@_function("zip")
def _zip(flow: Calls, call: Invocation) -> None:
    if call.given.spread:
        flow.call_unknown(call)
    else:
        flow.give_rows(call, *map(flow.elements, call.given.positional))


@_function("map")
def _map(flow: Calls, call: Invocation) -> None:
    columns = map(flow.elements, flow.arguments_from(call, 1))
    flow.give_list(call, flow.apply(call, flow.first(call), *columns))


@_function("filter")
def _filter(flow: Calls, call: Invocation) -> None:
    items = flow.elements(flow.argument(call, 1))
    flow.apply(call, flow.first(call), items)
    flow.give_list(call, items)


@_function("dict Map")
def _dict(flow: Calls, call: Invocation) -> None:
    made = flow.made_by(call, "dict")
    for keyword, cell in call.given.keywords.items():
        flow.put(made, keyword, cell)
    flow.link(call.given.spread_keywords or flow.nothing, flow.parents(made))

    def copy(source: Value) -> None:
        if isinstance(source, Object) and source.kind == "list":  # of pairs
            flow.put(made, None, flow.member(flow.lookup(source, None), "1", call.where, item=True))
        else:
            flow.add(flow.parents(made), source)

    flow.watch(flow.first(call), copy)


@_function("Object.assign")
def _object_assign(flow: Calls, call: Invocation) -> None:
    sources = flow.either(*flow.arguments_from(call, 1))

    def assign(target: Value) -> None:
        if isinstance(target, Object):
            flow.link(sources, flow.parents(target))
            for key in target.fields:  # which a source may overwrite
                flow.change(target, key, flow.member(sources, key, call.where, item=True))
        else:
            flow.escape(sources, call.where)

    flow.watch(flow.first(call), assign)
    flow.give(call, flow.first(call))


@_function("Object.keys")
def _object_keys(flow: Calls, call: Invocation) -> None:
    flow.give_list(call, flow.keys_in(flow.first(call)))


@_function("Object.values")
def _object_values(flow: Calls, call: Invocation) -> None:
    flow.give_list(call, flow.values_in(flow.first(call)))


@_function("Object.entries")
def _object_entries(flow: Calls, call: Invocation) -> None:
    flow.give_rows(call, flow.keys_in(flow.first(call)), flow.values_in(flow.first(call)))
