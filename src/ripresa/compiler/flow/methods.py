"""Models of the methods of lists and dicts. Any other method lets its container escape."""

from collections.abc import Callable

from ripresa.compiler.flow.calls import Calls, Models
from ripresa.compiler.flow.cells import UNKNOWN, Cell, Value
from ripresa.compiler.flow.values import Invocation, Object

METHODS: Models[Callable[[Calls, Invocation, Object], None]] = Models()


@METHODS.model("join includes index indexOf lastIndexOf count has")
def _read_container(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.add(call.result, UNKNOWN)


@METHODS.model("get")
def _get(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give(call, flow.lookup(obj, flow.literal_argument(call, 0)), flow.argument(call, 1))


@METHODS.model("at")
def _at(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give(call, flow.lookup(obj, None))


@METHODS.model("send")
def _send(flow: Calls, call: Invocation, generator: Object) -> None:
    flow.escape(flow.first(call), call.where)
    _at(flow, call, generator)


@METHODS.model("keys")
def _keys(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_list(call, flow.keys_in(flow.holding(obj)))


@METHODS.model("values toReversed")
def _values(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_list(call, flow.lookup(obj, None))


@METHODS.model("slice")
def _slice(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_list(call, flow.some_of(flow.lookup(obj, None)))


@METHODS.model("items entries")
def _items(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_rows(call, flow.keys_in(flow.holding(obj)), flow.lookup(obj, None))


@METHODS.model("copy")
def _copy_container(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.add(flow.parents(flow.made_by(call, obj.kind)), obj)


@METHODS.model("concat")
def _concat(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_list(call, flow.lookup(obj, None))
    for cell in flow.arguments_from(call, 0):
        _flatten(flow, call, cell)


def _flatten(flow: Calls, call: Invocation, cell: Cell) -> None:
    items = flow.field(flow.made_by(call, "list"), None)

    def read(value: Value) -> None:
        if isinstance(value, Object) and value.kind == "list":
            flow.link(flow.lookup(value, None), items)
        else:
            flow.carry(cell, value, items)

    flow.watch(cell, read)


def _visit(flow: Calls, call: Invocation, obj: Object) -> Cell:
    """Calls the first argument on each item, as JavaScript's array methods do."""
    items = flow.lookup(obj, None)
    if (this := flow.argument(call, 1)) is not flow.nothing:
        flow.watch(flow.first(call), lambda function: flow.give_this(function, this))
    keys = flow.keys(obj) if obj.is_map else flow.unknown
    return flow.apply(call, flow.first(call), items, keys, flow.holding(obj))


@METHODS.model("forEach some every findIndex findLastIndex")
def _for_each(flow: Calls, call: Invocation, obj: Object) -> None:
    _visit(flow, call, obj)
    flow.add(call.result, UNKNOWN)


@METHODS.model("map")
def _map_items(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.give_list(call, _visit(flow, call, obj))


@METHODS.model("flatMap")
def _flat_map(flow: Calls, call: Invocation, obj: Object) -> None:
    _flatten(flow, call, _visit(flow, call, obj))


@METHODS.model("filter")
def _filter_items(flow: Calls, call: Invocation, obj: Object) -> None:
    _visit(flow, call, obj)
    _slice(flow, call, obj)


@METHODS.model("find findLast")
def _find(flow: Calls, call: Invocation, obj: Object) -> None:
    _visit(flow, call, obj)
    _at(flow, call, obj)


@METHODS.model("reduce reduceRight")
def _reduce(flow: Calls, call: Invocation, obj: Object) -> None:
    items, start = flow.lookup(obj, None), flow.argument(call, 1)
    total = flow.either(start if call.given.positional[1:] else items)
    step = flow.apply(call, flow.first(call), total, items, flow.unknown, flow.holding(obj))
    flow.link(step, total)
    flow.give(call, total)


@METHODS.model("sort toSorted reverse")
def _sort(flow: Calls, call: Invocation, obj: Object) -> None:
    items = flow.lookup(obj, None)
    flow.apply(call, flow.first(call), items, items)
    flow.apply(call, flow.argument(call, None, "key"), items)
    flow.put(obj, None, items)
    flow.add(call.result, obj)


@METHODS.model("append push add")
def _append(flow: Calls, call: Invocation, obj: Object) -> None:
    for cell in flow.arguments_from(call, 0):
        flow.change(obj, None, cell)
    flow.add(call.result, UNKNOWN)


@METHODS.model("extend")
def _extend(flow: Calls, call: Invocation, obj: Object) -> None:
    flow.change(obj, None, flow.elements(flow.first(call)))


@METHODS.model("set setdefault")
def _set(flow: Calls, call: Invocation, obj: Object) -> None:
    key = flow.literal_argument(call, 0)
    flow.change(obj, key, flow.argument(call, 1), flow.first(call))
    is_chained = obj.is_map
    flow.give(call, flow.holding(obj) if is_chained else flow.lookup(obj, key))


@METHODS.model("pop shift unshift insert remove delete discard")
def _rearrange(flow: Calls, call: Invocation, obj: Object) -> None:
    """One model for all of these: the method may add any argument, and move or return any item."""
    if obj.kind == "dict":
        flow.change(obj, None, flow.nothing, flow.nothing)
        _get(flow, call, obj)
        return
    items = flow.lookup(obj, None)
    flow.change(obj, None, flow.either(items, *flow.arguments_from(call, 0)))
    flow.give(call, items)
