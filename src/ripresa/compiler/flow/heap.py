"""Reading and writing the members of containers, objects, classes and `ctx`."""

from collections.abc import Callable

from ripresa.compiler import ir
from ripresa.compiler.flow.cells import CONSTANT, CONTEXT, UNKNOWN, Cell, Solver, Value, Where
from ripresa.compiler.flow.values import (
    Arguments,
    Class,
    Closure,
    Descriptor,
    Instance,
    Library,
    Method,
    Object,
    Op,
    Partial,
)
from ripresa.protocol.operations import OPERATIONS, PROPERTIES

# Base classes that bring no members of consequence.
_INERT_BASES = {
    *("object", "str", "abc.ABC", "enum.Enum", "enum.StrEnum"),
    *("typing.Generic", "typing.NamedTuple", "typing.Protocol"),
}
_REFLECTION = {"__dict__", "__class__", "__getattribute__", "__setattr__"}
_REFLECTION |= {"constructor", "prototype", "__proto__"}
_GLOBAL_OBJECTS = ("builtins", "globalThis")


def is_inert(base: Value) -> bool:
    return isinstance(base, Library) and base.name in _INERT_BASES


class Heap(Solver):
    """A key of None is one that is computed, and so may be any."""

    def __init__(self, capacity: int, budget: int) -> None:
        super().__init__(capacity, budget)
        self._operations = {name: Op(name) for name in OPERATIONS}
        self._libraries: dict[str, Cell] = {}
        self._reads: dict[tuple[object, ...], Cell] = {}

    def call_back(self, callee: Cell, given: list[Cell], where: Where) -> Cell:
        """Calls it on the program's behalf, and gives the result."""
        raise NotImplementedError

    def library(self, name: str) -> Cell:
        if name not in self._libraries:
            self._libraries[name] = self.holding(Library(name))
        return self._libraries[name]

    def constant(self, value: str | int) -> Cell:
        return Cell([CONSTANT], value, delivered=1)

    # The parts of one object

    def field(self, owner: Object, key: str | None) -> Cell:
        if key is None:
            owner.rest = owner.rest or Cell()
            return owner.rest
        if key not in owner.fields:
            owner.fields[key] = cell = Cell()
            if everything := owner.derived.get(("lookup", None)):
                self.link(cell, everything)
            if keys := owner.derived.get(("keys", None)):
                self.link(self.constant(key), keys)
        return owner.fields[key]

    def parents(self, owner: Object) -> Cell:
        if owner.parents is None:
            owner.parents = Cell()
            for (purpose, key), found in list(owner.derived.items()):
                if purpose in ("lookup", "keys"):
                    self._inherit(owner, purpose, key, found)
        return owner.parents

    def _derive(
        self, owner: Object, purpose: str, key: str | None, fill: Callable[[Cell], object]
    ) -> Cell:
        cell = owner.derived.get((purpose, key))
        if cell is None:
            cell = owner.derived[purpose, key] = Cell()
            fill(cell)
        return cell

    def lookup(self, owner: Object, key: str | None) -> Cell:
        """What is stored under the key, here or in a parent."""

        def fill(found: Cell) -> None:
            for cell in owner.fields.values() if key is None else [self._stored(owner, key)]:
                self.link(cell, found)
            self.link(self.field(owner, None), found)
            self._inherit(owner, "lookup", key, found)

        return self._derive(owner, "lookup", key, fill)

    def _stored(self, owner: Object, key: str) -> Cell:
        """A key that is only read does not become one of the object's keys."""
        return owner.fields.get(key) or self._derive(owner, "late", key, lambda cell: None)

    def keys(self, owner: Object) -> Cell:
        def fill(found: Cell) -> None:
            for key in owner.fields:
                self.link(self.constant(key), found)
            self._inherit(owner, "keys", None, found)

        return self._derive(owner, "keys", None, fill)

    def _inherit(self, owner: Object, purpose: str, key: str | None, found: Cell) -> None:
        def inherit(parent: Value) -> None:
            if isinstance(parent, Object):
                self.link(
                    self.keys(parent) if purpose == "keys" else self.lookup(parent, key), found
                )
            elif not is_inert(parent):
                self.lose(parent, owner.where)
                self.add(found, UNKNOWN)

        if owner.parents and key not in owner.shadows:
            self.watch(owner.parents, inherit)

    def selves(self, owner: Object) -> Cell:
        """What `self` is in its methods. For an instance, those of subclasses count too."""
        if isinstance(owner, Instance):
            return self._derive(owner, "selves", None, lambda cell: None)
        return self._derive(owner, "selves", None, lambda cell: self.add(cell, owner))

    def instance(self, of: Class) -> Instance:
        cell = self._derive(of, "instance", None, lambda cell: None)
        if not cell.values:
            self.add(cell, Instance("instance", of.where, of=of))
        assert isinstance(cell.values[0], Instance)
        return cell.values[0]

    def view(self, owner: Object, key: str | None) -> Cell:
        """What reading the key gives, once methods are bound and getters have run."""
        if owner.kind in ("list", "dict", "promise", "module"):
            return self.lookup(owner, key)

        def fill(seen: Cell) -> None:
            own = self.lookup(owner, key)
            self.watch(own, lambda value: self._bind(owner, key, own, value, seen, False))
            if isinstance(owner, Instance) and owner.of:
                shared = self.lookup(owner.of, key)
                self.watch(shared, lambda value: self._bind(owner, key, shared, value, seen, True))

        return self._derive(owner, "view", key, fill)

    def _bind(
        self, owner: Object, key: str | None, source: Cell, value: Value, seen: Cell, shared: bool
    ) -> None:
        if isinstance(value, Descriptor):
            self._unwrap(owner, key, value, seen)
        elif isinstance(value, Closure) and value.node.takes_self and shared:
            self.add(seen, Partial(self.holding(value), Arguments([self.selves(owner)])))
        else:
            if isinstance(value, Closure) and value.this:
                self.link(self.selves(owner), value.this)
            self.carry(source, value, seen)

    def _unwrap(self, owner: Object, key: str | None, member: Descriptor, seen: Cell) -> None:
        def access(function: Value) -> None:
            bound, written = Cell(), self._derive(owner, "written", key, lambda cell: None)
            self._bind(owner, key, member.function, function, bound, True)
            self.link(self.call_back(bound, [written], owner.where), seen)

        if member.kind == "staticmethod":
            self.link(member.function, seen)
        elif member.kind == "classmethod":
            of = owner.of if isinstance(owner, Instance) and owner.of else owner
            self.add(seen, Partial(member.function, Arguments([self.selves(of)])))
        else:
            self.watch(member.function, access)

    # The same, for whatever a cell holds

    def _each(self, cell: Cell, what: object, read: Callable[[Value, Cell], object]) -> Cell:
        if cell is self.unknown or cell is self.nothing:
            return cell
        result = self._reads.get((cell, what))
        if result is None:
            found = result = self._reads[cell, what] = Cell()
            self.watch(cell, lambda value: read(value, found))
        return result

    def member(self, owner: Cell, key: str | None, where: Where, item: bool = False) -> Cell:
        def read(value: Value, found: Cell) -> None:
            if value is CONSTANT and key == "value":  # a member of an enum
                self.link(owner, found)
            else:
                self.link(self._member_of(value, key, where, item), found)

        return self._each(owner, (key, item), read)

    def _member_of(self, owner: Value, key: str | None, where: Where, item: bool) -> Cell:
        if isinstance(owner, Object):
            return self._member_of_object(owner, key, where, item)
        if owner is CONTEXT and key is not None:
            if key in self._operations:
                return self.holding(self._operations[key])
            return self.unknown if key in PROPERTIES else self.nothing
        if isinstance(owner, Library):
            if item and is_inert(owner):  # Generic[T]
                return self.library(owner.name)
            if key is not None and owner.name.count(".") < 2:
                is_global = owner.name in _GLOBAL_OBJECTS
                return self.library(key if is_global else f"{owner.name}.{key}")
        elif isinstance(owner, Descriptor):  # `@x.setter`
            return self.library("property")
        elif owner is CONSTANT:
            return self.unknown if item else self.library("str.method")
        elif owner is not UNKNOWN and key in ("bind", "call", "apply"):
            return self.holding(Method(owner, key))
        if key not in ("__name__", "__qualname__", "name", "length"):
            self.lose(owner, where)
        return self.unknown

    def _member_of_object(self, owner: Object, key: str | None, where: Where, item: bool) -> Cell:
        if key in _REFLECTION and not item:
            self.lose(owner, where)
            return self.unknown
        if owner.kind in ("list", "dict", "promise") and key is not None and not item:
            if key in ("length", "size"):
                return self.unknown
            return self._derive(owner, "method", key, lambda c: self.add(c, Method(owner, key)))
        if isinstance(owner, Class) and item and owner.parents:  # Box[T]
            return self.either(self.selves(owner), self.view(owner, key))
        if isinstance(owner, Instance) and owner.of:
            hook = self.lookup(owner.of, "__getitem__" if item else "__getattr__")
            hooked = self._each(hook, "hooked", lambda value, found: self.add(found, UNKNOWN))
            return self.either(self.view(owner, key), hooked)
        return self.view(owner, key)

    def contents(self, cell: Cell, part: Callable[[Object], Cell], what: str) -> Cell:
        def read(value: Value, found: Cell) -> None:
            self.link(part(value) if isinstance(value, Object) else self.unknown, found)

        return self._each(cell, what, read)

    def values_in(self, cell: Cell) -> Cell:
        return self.contents(cell, lambda owner: self.view(owner, None), "values")

    def keys_in(self, cell: Cell) -> Cell:
        def keys(owner: Object) -> Cell:
            return self.keys(owner) if owner.kind in ("dict", "object") else self.unknown

        return self.contents(cell, keys, "keys")

    def elements(self, cell: Cell) -> Cell:
        """What a loop over it goes through."""

        def elements(owner: Object) -> Cell:
            if owner.kind == "list":
                return self.lookup(owner, None)
            return self.keys(owner) if owner.kind == "dict" else self.unknown

        return self.contents(cell, elements, "elements")

    def awaited(self, cell: Cell) -> Cell:
        def read(value: Value, found: Cell) -> None:
            if isinstance(value, Object) and value.kind == "promise":
                self.link(self.awaited(self.lookup(value, None)), found)
            else:
                self.carry(cell, value, found)

        return self._each(cell, "awaited", read)

    # Writing

    def put(self, owner: Object, key: str | None, value: Cell) -> Cell:
        """Fills in an object that is being made."""
        cell = self.field(owner, key)
        self.link(value, cell)
        if key is None and owner.kind != "list":
            self.add(self.keys(owner), UNKNOWN)
        elif late := owner.derived.pop(("late", key), None):
            self.link(cell, late)
        return cell

    def change(self, owner: Object, key: str | None, value: Cell) -> None:
        cell = self.put(owner, key, value)
        # An instance has no literal: assigning its fields is how they get their first values.
        cell.changed = cell.changed or owner.kind != "instance"
        if owner.kind in ("dict", "object"):
            self.keys(owner).changed = True

    def store(self, owner: Cell, key: str | None, value: Cell, where: Where) -> None:
        def write(target: Value) -> None:
            if not isinstance(target, Object):
                self.escape(value, where)
                return
            self.change(target, key, value)
            if target.kind in ("object", "instance"):  # there may be a setter
                self.link(value, self._derive(target, "written", key, lambda cell: None))
                self.view(target, key)

        self.watch(owner, write)


def literal(node: ir.Node | None) -> str | int | None:
    """The node's value, if it is one that names and keys are made of."""
    value = node.value if isinstance(node, ir.Const) else None
    is_small = type(value) is int and value.bit_length() < 64
    return value if isinstance(value, str | int) and (is_small or type(value) is str) else None


def key_of(node: ir.Node | None) -> str | None:
    value = literal(node)
    return None if value is None else str(value)
