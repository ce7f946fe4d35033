"""Models reads and writes of the members of containers, objects, classes and `ctx`."""

from collections.abc import Callable

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import (
    CONSTANT,
    CONTEXT,
    UNKNOWN,
    Cell,
    Constant,
    Solver,
    Value,
    Where,
)
from ripresa.compiler.flow.values import (
    Arguments,
    Class,
    ClassInstance,
    Closure,
    Descriptor,
    Library,
    Method,
    Object,
    Op,
    Partial,
)
from ripresa.protocol.operations import OPERATIONS, PROPERTIES

# These base classes add no members that matter, so inheriting from one lets nothing escape.
_INERT_BASES = {
    *("object", "str", "abc.ABC", "enum.Enum", "enum.StrEnum"),
    *("typing.Generic", "typing.NamedTuple", "typing.Protocol"),
}
_OF_NAMED_TUPLES = ("_replace", "_asdict", "_make")
# Through these members a program can get at any other, so reading one lets the object escape.
_REFLECTION = {"__dict__", "__class__", "__getattribute__", "__setattr__", "__mro__", "__bases__"}
_REFLECTION |= {"constructor", "prototype", "__proto__"}
_NAMING = ("__name__", "__qualname__", "name", "length")
_GLOBAL_OBJECTS = ("builtins", "globalThis")


def is_inert(base: Value) -> bool:
    return isinstance(base, Library) and base.name in _INERT_BASES


class Heap(Solver):
    """In all these methods, a key of None stands for a computed key, which may be any key."""

    def __init__(self, capacity: int, budget: int) -> None:
        super().__init__(capacity, budget)
        self.reads_params = False  # whether the program may read `ctx.params`
        self._operations = {name: Op(name) for name in OPERATIONS}
        self.has_declarations = False
        self._libraries: dict[str, Cell] = {}
        self._reads: dict[tuple[Cell, object], Cell] = {}

    def call_back(self, callee: Cell, given: list[Cell], where: Where) -> Cell:
        """Calls `callee` on the program's behalf, as for a getter, and gives the result."""
        raise NotImplementedError

    def note(self, key: str | None, value: Cell) -> None:
        """Is told of a member that some object has. Only guessing has a use for that."""

    def library(self, name: str) -> Cell:
        if name not in self._libraries:
            self._libraries[name] = self.holding(Library(name))
        return self._libraries[name]

    def constant(self, value: Constant) -> Cell:
        return Cell([CONSTANT], value, delivered=1)

    # The parts of one object

    def field(self, obj: Object, key: str | None) -> Cell:
        if key is None:
            obj.rest = obj.rest or Cell()
            return obj.rest
        if key not in obj.fields:
            obj.fields[key] = cell = Cell()
            if everything := obj.derived.get(("lookup", None)):
                self.link(cell, everything)
            if keys := obj.derived.get(("keys", None)):
                self.link(self.constant(key), keys)
        return obj.fields[key]

    def parents(self, obj: Object) -> Cell:
        if obj.parents is None:
            obj.parents = Cell()
            for (purpose, key), found in list(obj.derived.items()):
                if purpose in ("lookup", "keys"):
                    self._inherit(obj, purpose, key, found)
        return obj.parents

    def _derive(
        self, obj: Object, purpose: str, key: str | None, fill: Callable[[Cell], object]
    ) -> Cell:
        """Gives the object's cell for this purpose and key. `fill` sets it up the first time."""
        cell = obj.derived.get((purpose, key))
        if cell is None:
            cell = obj.derived[purpose, key] = Cell()
            fill(cell)
        return cell

    def lookup(self, obj: Object, key: str | None) -> Cell:
        """What is stored under the key, here or in a parent."""

        def fill(found: Cell) -> None:
            for cell in obj.fields.values() if key is None else [self._stored(obj, key)]:
                self.link(cell, found)
            self.link(self.field(obj, None), found)
            self._inherit(obj, "lookup", key, found)
            # Several values under one key are those of several objects, or one hides the others.
            found.narrows = key is not None

        return self._derive(obj, "lookup", key, fill)

    def _stored(self, obj: Object, key: str) -> Cell:
        """The cell of a key that is being read.

        If nothing has written the key yet, this is a placeholder that `put` links up later, so that
        a read does not add to the object's keys.
        """
        return obj.fields.get(key) or self._derive(obj, "late", key, lambda cell: None)

    def keys(self, obj: Object) -> Cell:
        def fill(found: Cell) -> None:
            for key in obj.fields:
                self.link(self.constant(key), found)
            self._inherit(obj, "keys", None, found)

        return self._derive(obj, "keys", None, fill)

    def _inherit(self, obj: Object, purpose: str, key: str | None, found: Cell) -> None:
        def inherit(parent: Value) -> None:
            if isinstance(parent, Object):
                self.link(
                    self.keys(parent) if purpose == "keys" else self.lookup(parent, key), found
                )
            elif not is_inert(parent) or key in _OF_NAMED_TUPLES:
                self.link(self._inherit_unknown(obj, parent, key), found)

        if obj.parents and key not in obj.shadows:
            self.watch(obj.parents, inherit)

    def _inherit_unknown(self, obj: Object, parent: Value, key: str | None) -> Cell:
        self.lose(parent, obj.where)
        return self.unknown

    def subclasses(self, of: Class) -> Cell:
        return self._derive(of, "subclasses", None, lambda cell: None)

    def enumeration(self, enum: Class) -> None:
        enum.is_enum = True

    def selves(self, obj: Object) -> Cell:
        """What `self` is in its methods. For an instance, those of subclasses count too."""
        if isinstance(obj, ClassInstance):
            return self._derive(obj, "selves", None, lambda cell: None)
        return self._derive(obj, "selves", None, lambda cell: self.add(cell, obj))

    def instance(self, of: Class) -> ClassInstance:
        cell = self._derive(of, "instance", None, lambda cell: None)
        if not cell.values:
            self.add(cell, ClassInstance("instance", of.where, of=of))
        assert isinstance(cell.values[0], ClassInstance)
        return cell.values[0]

    def view(self, obj: Object, key: str | None) -> Cell:
        """What reading the key gives, once methods are bound and getters have run."""
        if obj.kind in ("list", "dict", "promise", "module"):
            return self.lookup(obj, key)

        def fill(seen: Cell) -> None:
            own, seen.narrows = self.lookup(obj, key), True
            self.watch(own, lambda value: self._bind(obj, key, own, value, seen, False))
            if isinstance(obj, ClassInstance) and obj.of:
                shared = self.lookup(obj.of, key)
                self.watch(shared, lambda value: self._bind(obj, key, shared, value, seen, True))

        return self._derive(obj, "view", key, fill)

    def _bind(
        self, obj: Object, key: str | None, source: Cell, value: Value, seen: Cell, shared: bool
    ) -> None:
        if isinstance(value, Descriptor):
            self._unwrap(obj, key, value, seen)
        elif isinstance(value, Closure) and value.node.takes_self and shared:
            self.add(seen, Partial(self.holding(value), Arguments([self.selves(obj)])))
        else:
            if isinstance(value, Closure) and value.this:
                self.link(self.selves(obj), value.this)
            self.carry(source, value, seen)

    def _unwrap(self, obj: Object, key: str | None, member: Descriptor, seen: Cell) -> None:
        def access(function: Value) -> None:
            bound, written = Cell(), self._derive(obj, "written", key, lambda cell: None)
            self._bind(obj, key, member.function, function, bound, True)
            self.link(self.call_back(bound, [written], obj.where), seen)

        if member.kind == "staticmethod":
            self.link(member.function, seen)
        elif member.kind == "classmethod":
            of = obj.of if isinstance(obj, ClassInstance) and obj.of else obj
            self.add(seen, Partial(member.function, Arguments([self.selves(of)])))
        elif member.given:
            bound = Partial(member.function, Arguments([self.selves(obj)]))
            self.add(seen, Partial(self.holding(bound), member.given))
        else:
            self.watch(member.function, access)

    # The parts of every object that a cell holds

    def _each(self, cell: Cell, what: object, read: Callable[[Value, Cell], object]) -> Cell:
        """Applies `read` to each value of the cell. The result is cached under `what`."""
        if cell is self.unknown or cell is self.nothing:
            return cell
        result = self._reads.get((cell, what))
        if result is None:
            found = result = self._reads[cell, what] = Cell()
            self.watch(cell, lambda value: read(value, found))
        return result

    def member(self, obj: Cell, key: str | None, where: Where, item: bool = False) -> Cell:
        def read(value: Value, found: Cell) -> None:
            if value is CONSTANT and key == "value":  # a member of an enum
                self.link(obj, found)
            else:
                self.link(self._member_of(value, key, where, item), found)

        return self._each(obj, (key, item), read)

    def computed_member(self, obj: Cell, key: Cell, where: Where, item: bool = False) -> Cell:
        return self.member(obj, None, where, item)

    def _member_of(self, obj: Value, key: str | None, where: Where, item: bool) -> Cell:
        if isinstance(obj, Object):
            return self._member_of_object(obj, key, where, item)
        if obj is CONTEXT and key is not None:
            if key in self._operations:
                return self.holding(self._operations[key])
            self.reads_params |= key == "params"
            return self.unknown if key in PROPERTIES else self.returning
        if isinstance(obj, Library):
            if item and is_inert(obj):  # Generic[T]
                return self.library(obj.name)
            if key is not None and obj.name.count(".") < 2:
                is_global = obj.name in _GLOBAL_OBJECTS
                return self.library(key if is_global else f"{obj.name}.{key}")
        elif isinstance(obj, Descriptor):  # `@x.setter`
            return self.library("property")
        elif obj is CONSTANT:
            return self.unknown if item else self.library("str.method")
        elif obj is not UNKNOWN and key in ("bind", "call", "apply"):
            return self.holding(Method(obj, key))
        if obj is UNKNOWN or key in _NAMING:
            return self.unknown
        return self._reflect(obj, where)

    def _reflect(self, obj: Value, where: Where) -> Cell:
        self.lose(obj, where)
        return self.returning

    def _member_of_object(self, obj: Object, key: str | None, where: Where, item: bool) -> Cell:
        if isinstance(obj, ClassInstance) and obj.of and key in ("__class__", "constructor"):
            return self.holding(obj.of)
        if key in _REFLECTION and not item:
            return self._reflect(obj, where)
        if isinstance(obj, Class) and key == "__subclasses__":
            listed = self.holding(Object("list", where, rest=self.subclasses(obj)))
            return self.holding(Partial(self.library("identity"), Arguments([listed])))
        if isinstance(obj, Class) and key in ("__name__", "__qualname__"):
            return self.unknown
        if obj.kind in ("list", "dict", "promise") and key is not None and not item:
            if key in ("length", "size"):
                return self.unknown
            return self._derive(obj, "method", key, lambda c: self.add(c, Method(obj, key)))
        if isinstance(obj, Class) and item and obj.parents:  # Box[T]
            return self.either(self.selves(obj), self.view(obj, key))
        if isinstance(obj, ClassInstance) and obj.of:
            hook = self.lookup(obj.of, "__getitem__" if item else "__getattr__")
            return self.either(self.view(obj, key), self._hooked(hook))
        return self.view(obj, key)

    def _hooked(self, hook: Cell) -> Cell:
        return self._each(hook, "hooked", lambda value, found: self.add(found, UNKNOWN))

    def contents(self, cell: Cell, part: Callable[[Object], Cell], what: str) -> Cell:
        def read(value: Value, found: Cell) -> None:
            self.link(part(value) if isinstance(value, Object) else self.made_from(value), found)

        return self._each(cell, what, read)

    def made_from(self, value: Value) -> Cell:
        """What a loop or an operator gets out of a value that is not a container."""
        return self.unknown

    def values_in(self, cell: Cell) -> Cell:
        return self.contents(cell, lambda obj: self.view(obj, None), "values")

    def keys_in(self, cell: Cell) -> Cell:
        def keys(obj: Object) -> Cell:
            return self.keys(obj) if obj.kind in ("dict", "object") else self.unknown

        return self.contents(cell, keys, "keys")

    def elements(self, cell: Cell) -> Cell:
        """The values that a loop over the cell's containers goes through."""

        def elements(obj: Object) -> Cell:
            if obj.kind == "list":
                return self.lookup(obj, None)
            if obj.kind == "dict":
                return self._pairs(obj) if obj.is_map else self.keys(obj)
            return self._iterate(obj)

        return self.contents(cell, elements, "elements")

    def _pairs(self, obj: Object) -> Cell:
        def fill(found: Cell) -> None:
            pair = Object("list", obj.where)
            self.put(pair, "0", self.keys(obj))
            self.put(pair, "1", self.lookup(obj, None))
            self.add(found, pair)

        return self._derive(obj, "pairs", None, fill)

    def _iterate(self, obj: Object) -> Cell:
        return self.unknown

    def awaited(self, cell: Cell) -> Cell:
        def read(value: Value, found: Cell) -> None:
            if isinstance(value, Object) and value.kind == "promise":
                self.link(self.awaited(self.lookup(value, None)), found)
            else:
                self.carry(cell, value, found)

        return self._each(cell, "awaited", read)

    def reads(self) -> list[tuple[Cell, Cell]]:
        """Each cell of objects that something is read from, with the cell of what that gives."""
        return [(cell, found) for (cell, _), found in self._reads.items()]

    # Writing

    def put(self, obj: Object, key: str | None, value: Cell, names: Cell | None = None) -> Cell:
        """Fills in an object that is being made. `names` has what a computed key may be."""
        cell = self.field(obj, key)
        self.link(value, cell)
        if key is None and obj.kind != "list":
            self.link(names or self.unknown, self.keys(obj))
            cell.strays = True
        elif late := obj.derived.pop(("late", key), None):
            self.link(cell, late)
        return cell

    def change(self, obj: Object, key: str | None, value: Cell, names: Cell | None = None) -> None:
        cell = self.put(obj, key, value, names)
        # An instance's fields get their first values by assignment, so that is not counted as a
        # change.
        cell.changed = cell.changed or obj.kind != "instance"
        if obj.kind in ("dict", "object"):
            self.keys(obj).changed = True

    def store(
        self, obj: Cell, key: str | None, value: Cell, where: Where, item: bool = False
    ) -> None:
        def write(target: Value) -> None:
            if not isinstance(target, Object):
                self.escape(value, where)
                self.note(key, value)
                return
            self.change(target, key, value)
            if target.kind in ("object", "instance"):  # there may be a setter
                self.link(value, self._derive(target, "written", key, lambda cell: None))
                self.view(target, key)
            if isinstance(target, ClassInstance) and target.of:
                hook = self.lookup(target.of, "__setitem__" if item else "__setattr__")
                self.watch(hook, lambda method: self._write_through(method, target, value, where))

        self.watch(obj, write)

    def _write_through(self, hook: Value, obj: Object, value: Cell, where: Where) -> None:
        if isinstance(hook, Closure) and hook.node.name.startswith("__set"):
            self.call_back(self.holding(hook), [self.holding(obj), self.unknown, value], where)


def literal(node: ir.Node | None) -> str | int | None:
    """The node's value, if it is one that names and keys are made of."""
    value = node.value if isinstance(node, ir.Const) else None
    is_small = type(value) is int and value.bit_length() < 64
    return value if isinstance(value, str | int) and (is_small or type(value) is str) else None


def key_of(node: ir.Node | None) -> str | None:
    value = literal(node)
    return None if value is None else str(value)
