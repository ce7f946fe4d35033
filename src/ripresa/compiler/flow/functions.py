"""Models of the library functions that everyday code passes its values through.

A function without a model is unknown, which is always safe: its arguments escape.
"""

from collections.abc import Callable

from ripresa.compiler.flow.calls import Calls, Models, method_name
from ripresa.compiler.flow.cells import CONTEXT, UNKNOWN, Cell, Value
from ripresa.compiler.flow.values import (
    Arguments,
    ClassInstance,
    Descriptor,
    Invocation,
    Library,
    Method,
    Object,
    Partial,
)

FUNCTIONS: Models[Callable[[Calls, Invocation], None]] = Models()


@FUNCTIONS.model(
    "len str repr bool int float id isinstance issubclass hasattr callable any all dir enum.auto"
    " dataclasses.asdict String Number Boolean Array.isArray Object.hasOwn"
)
def _inspect(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, UNKNOWN)


@FUNCTIONS.model("sum")
def _sum(flow: Calls, call: Invocation) -> None:
    """With a start, such as `[]`, it may join containers."""
    if flow.argument(call, 1, "start") is flow.nothing:
        flow.add(call.result, UNKNOWN)
    else:
        flow.call_unmodelled(None, call)


@FUNCTIONS.model("type")
def _type(flow: Calls, call: Invocation) -> None:
    def read(value: Value) -> None:
        flow.add(
            call.result, value.of if isinstance(value, ClassInstance) and value.of else UNKNOWN
        )

    if call.given.positional[1:]:
        flow.call_unmodelled(Library("type"), call)
    else:
        flow.watch(flow.first(call), read)


@FUNCTIONS.model("str.method json.dumps JSON.stringify")
def _read(flow: Calls, call: Invocation) -> None:
    """These neither keep nor change their arguments, but may call those that are functions."""

    def visit(value: Value) -> None:
        # What looks like a text may be a member of an enum, whose own method takes `ctx`.
        if not isinstance(value, Object) and (value is not CONTEXT or not is_builtin):
            flow.lose(value, call.where)

    is_builtin = method_name(call.where.node) in (None, "format", "dumps", "stringify")

    for cell in flow.every_argument(call):
        if cell is not flow.unknown:
            flow.watch(cell, visit)
    flow.add(call.result, UNKNOWN)


@FUNCTIONS.model(
    "Object.freeze types.MappingProxyType copy.copy copy.deepcopy functools.cache"
    " contextlib.contextmanager contextlib.asynccontextmanager abc.abstractmethod enum.unique"
    " typing.final typing.override functools.total_ordering structuredClone identity"
)
def _same(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.first(call))


@FUNCTIONS.model("dataclasses.dataclass functools.lru_cache")
def _decorator_with_options(flow: Calls, call: Invocation) -> None:
    first = flow.first(call)
    has_options = first is flow.nothing or first.recipe is not None
    flow.give(call, flow.library("identity") if has_options else first)


@FUNCTIONS.model("functools.wraps")
def _wraps(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.library("identity"))


@FUNCTIONS.model("typing.cast")
def _cast(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.argument(call, 1))


@FUNCTIONS.model("property functools.cached_property")
def _property(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("property", flow.either(*flow.every_argument(call))))


@FUNCTIONS.model("staticmethod")
def _staticmethod(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("staticmethod", flow.first(call)))


@FUNCTIONS.model("classmethod")
def _classmethod(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("classmethod", flow.first(call)))


@FUNCTIONS.model("functools.partial")
def _partial(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Partial(flow.first(call), _after_first(flow, call)))


def _after_first(flow: Calls, call: Invocation) -> Arguments:
    given = call.given
    rest = Arguments(given.positional[1:], given.spread, given.keywords, given.spread_keywords)
    if given.spread and not given.positional:
        rest.spread = flow.list_of(call.where, flow.elements(given.spread))
    return rest


def call_through(flow: Calls, call: Invocation, method: Method) -> None:
    """Models JavaScript's `bind`, `call` and `apply`, whose first argument is `this`."""
    function = flow.holding(method.obj)
    flow.give_this(method.obj, flow.first(call))
    if method.name == "bind":
        flow.add(call.result, Partial(function, _after_first(flow, call)))
    elif method.name == "call":
        flow.pass_on(function, call, _after_first(flow, call))
    else:
        flow.pass_on(function, call, Arguments([], flow.argument(call, 1)))


@FUNCTIONS.model("getattr Reflect.get")
def _getattr(flow: Calls, call: Invocation) -> None:
    if (name := flow.literal_argument(call, 1)) is None:
        found = flow.computed_member(flow.first(call), flow.argument(call, 1), call.where)
    else:
        found = flow.member(flow.first(call), name, call.where)
    flow.give(call, found, flow.argument(call, 2))


@FUNCTIONS.model("setattr object.__setattr__ Reflect.set")
def _setattr(flow: Calls, call: Invocation) -> None:
    flow.store(flow.first(call), flow.literal_argument(call, 1), flow.argument(call, 2), call.where)


@FUNCTIONS.model("Object.defineProperty")
def _define_property(flow: Calls, call: Invocation) -> None:
    _define(flow, call, flow.literal_argument(call, 1), flow.argument(call, 2))


@FUNCTIONS.model("Object.defineProperties")
def _define_properties(flow: Calls, call: Invocation) -> None:
    _define(flow, call, None, flow.values_in(flow.argument(call, 1)))


def _define(flow: Calls, call: Invocation, key: str | None, descriptor: Cell) -> None:
    value, getter, setter = (
        flow.member(descriptor, part, call.where) for part in ("value", "get", "set")
    )
    member = flow.either(value, flow.holding(Descriptor("property", flow.either(getter, setter))))
    flow.store(flow.first(call), key, member, call.where)
    flow.give(call, flow.first(call))


@FUNCTIONS.model("functools.partialmethod")
def _partialmethod(flow: Calls, call: Invocation) -> None:
    flow.add(call.result, Descriptor("partialmethod", flow.first(call), _after_first(flow, call)))


@FUNCTIONS.model("locals globals vars")
def _namespace(flow: Calls, call: Invocation) -> None:
    if not call.given.positional:
        flow.lose(CONTEXT, call.where)
    flow.call_unknown(call)


@FUNCTIONS.model("list tuple set frozenset sorted reversed iter Set")
def _copy(flow: Calls, call: Invocation) -> None:
    items = flow.elements(flow.first(call))
    flow.apply(call, flow.argument(call, None, "key"), items)
    flow.give_list(call, items)


@FUNCTIONS.model("Array.from")
def _array_from(flow: Calls, call: Invocation) -> None:
    items, function = flow.elements(flow.first(call)), flow.argument(call, 1)
    is_mapped = function is not flow.nothing
    flow.give_list(call, flow.apply(call, function, items, flow.unknown) if is_mapped else items)


@FUNCTIONS.model("next random.choice")
def _pick(flow: Calls, call: Invocation) -> None:
    flow.give(call, flow.elements(flow.first(call)), flow.argument(call, 1))


@FUNCTIONS.model("enumerate")
def _enumerate(flow: Calls, call: Invocation) -> None:
    flow.give_rows(call, flow.unknown, flow.elements(flow.first(call)))


@FUNCTIONS.model("zip")
def _zip(flow: Calls, call: Invocation) -> None:
    if call.given.spread:
        flow.call_unknown(call)
    else:
        flow.give_rows(call, *map(flow.elements, call.given.positional))


@FUNCTIONS.model("map")
def _map(flow: Calls, call: Invocation) -> None:
    columns = map(flow.elements, flow.arguments_from(call, 1))
    flow.give_list(call, flow.apply(call, flow.first(call), *columns))


@FUNCTIONS.model("filter")
def _filter(flow: Calls, call: Invocation) -> None:
    items = flow.elements(flow.argument(call, 1))
    flow.apply(call, flow.first(call), items)
    flow.give_list(call, flow.some_of(items))


@FUNCTIONS.model("Map WeakMap")
def _new_map(flow: Calls, call: Invocation) -> None:
    flow.made_by(call, "dict").is_map = True
    _dict(flow, call)


@FUNCTIONS.model("Object.fromEntries")
def _from_entries(flow: Calls, call: Invocation) -> None:
    _put_pairs(flow, flow.made_by(call, "object"), flow.elements(flow.first(call)))


def _put_pairs(flow: Calls, made: Object, pairs: Cell) -> None:
    keys, values = (flow.member(pairs, index, made.where, item=True) for index in "01")
    flow.put(made, None, values, keys)


@FUNCTIONS.model("dict")
def _dict(flow: Calls, call: Invocation) -> None:
    made = flow.made_by(call, "dict")
    for keyword, cell in call.given.keywords.items():
        flow.put(made, keyword, cell)
    flow.link(call.given.spread_keywords or flow.nothing, flow.parents(made))

    def copy(source: Value) -> None:
        if isinstance(source, Object) and source.kind == "list":  # of pairs
            _put_pairs(flow, made, flow.lookup(source, None))
        else:
            flow.add(flow.parents(made), source)

    flow.watch(flow.first(call), copy)


@FUNCTIONS.model("Object.assign")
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


@FUNCTIONS.model("Object.keys")
def _object_keys(flow: Calls, call: Invocation) -> None:
    flow.give_list(call, flow.keys_in(flow.first(call)))


@FUNCTIONS.model("Object.values")
def _object_values(flow: Calls, call: Invocation) -> None:
    flow.give_list(call, flow.values_in(flow.first(call)))


@FUNCTIONS.model("Object.entries")
def _object_entries(flow: Calls, call: Invocation) -> None:
    flow.give_rows(call, flow.keys_in(flow.first(call)), flow.values_in(flow.first(call)))
