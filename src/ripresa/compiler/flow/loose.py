"""A second solver, which guesses where values go once they have escaped.

The first one gives up on what is handed to code that it has no model of. This one supposes that
such code only keeps what it is given, calls it, and gives it back, as queues, promises and
decorators do. Where even the object is not known, a member may be any member of that name. So
here `UNKNOWN` is left for what the source does not hold at all, such as the params.

It proves nothing. What it finds goes into the manifest flagged as a guess.
"""

from collections import defaultdict

from msgspec.structs import replace

from ripresa.compiler import ir
from ripresa.compiler.flow.calls import MAX_INDIRECTION, VISITING_METHODS, method_name
from ripresa.compiler.flow.cells import CONSTANT, CONTEXT, UNKNOWN, Cell, TooComplex, Value, Where
from ripresa.compiler.flow.formats import prefix_of
from ripresa.compiler.flow.library import Flow
from ripresa.compiler.flow.values import (
    Arguments,
    Class,
    ClassInstance,
    Closure,
    Descriptor,
    Invocation,
    Library,
    Method,
    Object,
    Op,
    Partial,
)
from ripresa.protocol.operations import OPERATIONS, PROPERTIES

_TEXT_METHODS = {
    *dir(str),
    *("at", "charAt", "concat", "name", "normalize", "padEnd", "padStart", "repeat", "replaceAll"),
    *("slice", "substr", "substring", "toLowerCase", "toString", "toUpperCase", "trim"),
}
# The first argument of these is a key or a label, which they do not give back.
_TAKE_A_KEY = ("get", "pop", "has", "delete", "setdefault")
_TAKE_A_LABEL = ("contextvars.ContextVar", "collections.namedtuple")
_PROTOTYPES = ("Object.create", "Object.getPrototypeOf", "Object.setPrototypeOf")
# These methods do not add their arguments to their object.
_KEEP_NOTHING = VISITING_METHODS | {"then", "catch", "finally", "next", "flat"}
# The hooks that have a model of their own, or whose result is never one of the program's values.
_PASSED_OVER = {
    f"__{name}__"
    for names in (
        "init new post_init init_subclass set_name call get getattr getitem exit aexit",
        "bool contains eq format ge gt hash le len lt ne repr str doc slots",
    )
    for name in names.split()
}


def is_named_like_ctx(name: str) -> bool:
    return name.lower().endswith(("ctx", "context"))


class Bag(Object):
    """What unmodelled code makes of its arguments. It is one of its own items."""

    traps: Cell | None = None  # the `get` of a proxy's handler


class LooseFlow(Flow):
    def __init__(self, capacity: int, budget: int) -> None:
        super().__init__(capacity, budget)
        self._named: defaultdict[str | None, Cell] = defaultdict(Cell)  # members, by name alone
        self._bags: dict[object, Cell] = {}
        self._anything: Bag | None = None  # stands for an object of which nothing is known
        self._enums = Cell()  # an instance of each enum, since its members pass for plain texts
        self.returning = Cell()
        self._budget_per_stage = budget
        self._is_stopped = False
        self.was_cut_short = False

    def start(self, origin: Where) -> None:
        super().start(origin)
        self._anything = Bag("list", origin, rest=self.returning)
        self.add(self.returning, self._anything)

    def solve(self) -> None:
        """Each stage gets a budget of its own, and what it has found stands if that runs out."""
        if not self._is_stopped:
            self.budget = self._budget_per_stage
            try:
                super().solve()
            except TooComplex:
                self.was_cut_short = True
                self._stale.clear()
                self._backlog.clear()

    def stop(self) -> None:
        self._is_stopped = True

    def lose(self, value: Value, where: Where | None) -> None:
        pass

    def escape(self, cell: Cell, where: Where | None) -> None:
        pass

    # Members

    def note(self, key: str | None, value: Cell) -> None:
        self.link(value, self._named[key])

    def named(self, key: str) -> Cell:
        """What the member may be, of an object that may be any, `ctx` included."""
        if key in OPERATIONS:
            return self.either(self._named[key], self.holding(self._operations[key]))
        return self._named[key]

    def methods_named(self, key: str | None) -> Cell:
        return self._functions_in(self._named[key])

    def _functions_in(self, cell: Cell) -> Cell:
        def keep(value: Value, functions: Cell) -> None:
            if isinstance(value, Closure | Partial):
                self.add(functions, value)

        return self._each(cell, "functions", keep)

    def put(self, obj: Object, key: str | None, value: Cell, names: Cell | None = None) -> Cell:
        if (key and obj.kind != "list") or obj is self._anything:
            self.note(key, value)
        if obj is self._anything:
            self.watch(value, lambda method: self.give_this(method, self.returning))
            return Cell()
        return super().put(obj, None if isinstance(obj, Bag) else key, value, names)

    def _member_of(self, obj: Value, key: str | None, where: Where, item: bool) -> Cell:
        name = self.constant(key) if key else self.unknown
        if obj is self._anything and key and is_named_like_ctx(key):
            return self.either(self._named[key], self.holding(CONTEXT))
        if obj is self._anything:
            named = self.named(key) if key else self.nothing
            return self.either(self.returning, named, self.methods_named(None))
        if isinstance(obj, Bag):
            items = self.field(obj, None)
            return self.call_back(obj.traps, [items, name], where) if obj.traps else items
        if obj is CONTEXT and key and key not in OPERATIONS and key not in PROPERTIES:
            return self._named[key]
        if obj is CONTEXT and key is None:
            return self.either(*map(self.holding, self._operations.values()))
        if obj is CONSTANT and (item or key not in _TEXT_METHODS):
            return self.nothing if item else self.member(self._enums, key, where)
        found = super()._member_of(obj, key, where, item)
        if isinstance(obj, ClassInstance) and obj.of and not self._has(obj, obj.of, key):
            hook = self.view(obj, "__getitem__" if item else "__getattr__")
            return self.either(found, self._call_hook(hook, [name], where))
        if isinstance(obj, Class) and item:
            hook, given = self.lookup(obj, "__class_getitem__"), [self.holding(obj), name]
            return self.either(found, self._call_hook(hook, given, where))
        if key and isinstance(obj, Closure | Partial | Library):
            return self.either(found, self._named[key])
        return found

    @staticmethod
    def _has(obj: Object, of: Class, key: str | None) -> bool:
        return key in obj.fields or key in of.shadows

    def computed_member(self, obj: Cell, key: Cell, where: Where, item: bool = False) -> Cell:
        """With a key such as `"on_" + kind`, it leaves out the methods of other names."""
        found = super().computed_member(obj, key, where, item)
        is_variable = key.recipe is None and len(key.sources) == 1
        if not (prefix := prefix_of(key.sources[0] if is_variable else key)):
            return found

        def keep(value: Value, kept: Cell) -> None:
            function = value.callee.values[:1] if isinstance(value, Partial) else [value]
            name = function[0].node.name if function and isinstance(function[0], Closure) else ""
            if name.startswith(prefix) or name not in self._named:
                self.carry(found, value, kept)

        return self._each(found, ("prefix", prefix), keep)

    def _hooked(self, hook: Cell) -> Cell:
        return self.nothing

    def _call_hook(self, hook: Cell, given: list[Cell], where: Where) -> Cell:
        return self.call_back(self._functions_in(hook), given, where)

    def _reflect(self, obj: Value, where: Where) -> Cell:
        return self.returning

    def _bind(
        self, obj: Object, key: str | None, source: Cell, value: Value, seen: Cell, shared: bool
    ) -> None:
        super()._bind(obj, key, source, value, seen, shared)
        if isinstance(value, ClassInstance) and key and (shared or obj.kind == "class"):
            # It may be a descriptor.
            given = [self.selves(obj), self.returning]
            self.link(self._call_hook(self.view(value, "__get__"), given, obj.where), seen)
            given = [self.returning, self.constant(key)]
            self._call_hook(self.view(value, "__set_name__"), given, obj.where)

    def _enumerated(self, enum: Class) -> Cell:
        def keep(value: Value, members: Cell) -> None:
            if not isinstance(value, Closure | Descriptor):
                self.carry(public, value, members)

        def fill(found: Cell) -> None:
            for key, cell in enum.fields.items():
                if not key.startswith("_"):
                    self.link(cell, found)

        public = self._derive(enum, "public", None, fill)
        return self._each(public, "members", keep)

    def enumeration(self, enum: Class) -> None:
        super().enumeration(enum)
        self.put(self.instance(enum), "value", self._enumerated(enum))
        self.link(self._new(enum), self._enums)

    def _inherit_unknown(self, obj: Object, parent: Value, key: str | None) -> Cell:
        if not isinstance(obj, Class):
            return self._member_of(parent, key, obj.where, True)
        if isinstance(parent, Closure):  # It is a JavaScript constructor with a prototype.
            is_constructor = key == ir.CONSTRUCTOR
            return (
                self.holding(parent)
                if is_constructor
                else self.member(self.returning, key, obj.where)
            )
        if key in obj.parameters:
            return self.nothing
        return self._bag(obj, obj.where, self.holding(obj))

    def made_from(self, value: Value) -> Cell:
        """A bag mixes texts and functions with containers, and only those have contents."""
        return self.unknown if value is UNKNOWN else self.nothing

    def _iterate(self, obj: Object) -> Cell:
        inherited = self.view(obj, "__iter__")  # the bag of a base such as `list`
        return self._bag((obj, "items"), obj.where, self.holding(obj), inherited)

    # Bags

    def _bag(self, owner: object, where: Where, *items: Cell) -> Cell:
        """The cell of all that the owner's bag holds, which is the bag and its items."""
        if owner not in self._bags:
            held = self._bags[owner] = Cell()
            self.add(held, Bag("list", where, rest=held))
            self.watch(held, lambda value: self._unpack(value, held, where))
        for each in items:
            self.link(each, self._bags[owner])
        return self._bags[owner]

    def _unpack(self, value: Value, held: Cell, where: Where) -> None:
        """Adds to a bag what a library could get out of one of its items."""
        if isinstance(value, ClassInstance) and value.of:
            for key in list(value.of.fields):
                if key[:2] == key[-2:] == "__" and key not in _PASSED_OVER:
                    self.link(self._call_hook(self.view(value, key), [held], where), held)
            # JavaScript's `[Symbol.iterator]` is under a computed key.
            self.link(self.call_back(self.field(value.of, None), [], where), held)
        elif isinstance(value, Class):
            is_enum = value.is_enum
            self.link(self._enumerated(value) if is_enum else self._new(value), held)
        elif isinstance(value, Object) and value.kind != "module" and not isinstance(value, Bag):
            self.link(self.view(value, None), held)

    def _new(self, of: Class) -> Cell:
        instance = self.instance(of)
        self.add(self.selves(instance), instance)
        return self.holding(instance)

    def give_back(self, cell: Cell, call: Invocation) -> None:
        self.link(self._bag(call.result, call.where, cell), call.result)

    # Calls

    def _call(self, callee: Value, call: Invocation) -> None:
        if callee is self._anything:
            self._pass_through(call)
        elif isinstance(callee, Bag):
            self._call_method(callee, call)
        elif callee is not CONSTANT and callee is not CONTEXT and callee not in call.through:
            super()._call(callee, call)

    def invoke(self, callee: Cell, call: Invocation) -> None:
        # Bags lead into each other in circles, and going round again finds nothing new.
        if call.depth <= MAX_INDIRECTION:
            super().invoke(callee, call)

    def call_unknown(self, call: Invocation) -> None:
        self._pass_through(call, self.unknown)

    def call_unmodelled(self, callee: Library | Method | None, call: Invocation) -> None:
        given = call.given
        if callee is None:  # An operator may also make a new text.
            self.call_unknown(call)
        elif isinstance(callee, Method):
            assert isinstance(callee.obj, Object)
            self._call_method(callee.obj, call)
        elif callee.name == "Proxy":
            traps = self.member(self.argument(call, 1), "get", call.where)
            target = self.either(self.first(call))
            self.give(call, target, self.holding(Bag("list", call.where, rest=target, traps=traps)))
        elif callee.name in _PROTOTYPES:
            self.give(call, self.returning)
        elif callee.name in _TAKE_A_LABEL:
            self._pass_through(replace(call, given=replace(given, positional=[])))
        elif callee.name == "operator.methodcaller" and (name := self.literal_argument(call, 0)):
            self.pass_on(self.named(name), call, replace(given, positional=given.positional[1:]))
        elif callee.name == "operator.attrgetter" and (name := self.literal_argument(call, 0)):
            self.give_back(self.named(name), call)
        else:
            held = self._pass_through(call)
            if callee.name.startswith(("heapq.", "bisect.")):  # These add to their first argument.
                self.store(self.first(call), None, held, call.where)

    def _call_method(self, obj: Object, call: Invocation) -> None:
        self._pass_through(call, self.lookup(obj, None))
        if method_name(call.where.node) not in _KEEP_NOTHING:
            for cell in self._kept(call):
                self.put(obj, None, cell if isinstance(obj, Bag) else self.values_in(cell))
                self.put(obj, None, cell)

    def _pass_through(self, call: Invocation, *also: Cell) -> Cell:
        """Calls the functions among the arguments with all the rest, and gives everything back."""
        is_first = (call.result, "given") not in self._bags
        kept = self._kept(call)
        held = self._bag((call.result, "given"), call.where, *kept, *also)

        def call_it(value: Value) -> None:
            if isinstance(value, Closure | Partial | Op):
                self.give_this(value, held)
                given = Arguments([], self.list_of(call.where, held))
                back = Invocation(call.where, given, Cell(), depth=call.depth + 1)
                self.invoke(self.holding(value), back)
                self.give_back(back.result, call)

        if is_first:
            self.give_back(held, call)
            self.watch(self.either(*kept), call_it)
            self.watch(held, lambda value: self._fill_fields(value, call))
        return held

    def _fill_fields(self, value: Value, call: Invocation) -> None:
        """A library may make a model or a dataclass anew, from keywords or from a mapping."""
        if isinstance(value, ClassInstance) and value.of:
            keywords = call.given.keywords
            mappings = self.either(*call.given.positional[:1], keywords.get("update", self.nothing))
            for name in value.of.parameters:
                self.put(value, name, self.argument(call, None, name))
                self.put(value, name, self.member(mappings, name, call.where, item=True))

    def _kept(self, call: Invocation) -> list[Cell]:
        has_key = call.given.positional and method_name(call.where.node) in _TAKE_A_KEY
        return self.every_argument(call)[1 if has_key else 0 :]
