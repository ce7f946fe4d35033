"""Checking the arguments of one call against two versions of a signature."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ripresa.protocol import values
from ripresa.protocol.interfaces import Field
from ripresa.worker.deploys.types import Option, Type, are_same

Path: TypeAlias = tuple[str | int, ...]

_CLASSES: dict[str, Any] = {"null": type(None), "boolean": bool, "string": str, "array": list}
_CLASSES |= {"object": dict, "integer": (int, float), "number": (int, float), "any": object}
_NUMBER_BOUNDS = {"ge": operator.ge, "gt": operator.gt, "le": operator.le, "lt": operator.lt}


class Arguments:
    """The decoded arguments of one call.

    Each value is checked against each option only once, which keeps recursive unions quick.
    """

    def __init__(self, text: bytes | str) -> None:
        self._value = values.decode(text)
        # The keys are ids of parts of the value. The value is kept, so those ids are not reused.
        self._refused: dict[tuple[int, Option], bool] = {}
        self._ignored: dict[tuple[int, Option, Option], Path | None] = {}

    def are_refused_by(self, signature: Type) -> bool:
        """Whether the signature is certain to refuse the arguments. In doubt, this is False."""
        return not self._accepting(self._value, signature)

    def are_judged_alike(self, old: Type, new: Type, path: Sequence[str | int]) -> bool:
        """Whether the value at `path`, or one around it, meets the same checks in both versions."""
        value, parts = self._value, list(path)
        while True:
            accepting = self._accepting(value, old)
            if all(any(are_same(before, after) for after in new) for before in accepting):
                return True
            old, new = (tuple(each for each in one if each.kind != "null") for one in (old, new))
            if not parts or len(old) != 1 or len(new) != 1:
                return False
            (before,), (after,), part = old, new, parts.pop(0)
            if any(each.converters or each.node.entangled for each in (before, after)):
                return False
            if after.rules - before.rules:  # a new validator may complain of any path
                return False
            inner_old, inner_new = before.child(part), after.child(part)
            if (
                inner_old is None
                or inner_new is None
                or part not in dict(_used_parts(value, before))
            ):
                return False
            value, old, new = value[part], inner_old, inner_new

    def ignored(self, old: Type, new: Type) -> Path | None:
        """The path of a part that `old` reads, and that `new` would drop without an error."""
        return self._ignored_in(self._value, old, new)

    def _accepting(self, value: Any, options: Type) -> list[Option]:
        """The options that may accept the value."""
        for option in options:
            if (id(value), option) not in self._refused:
                self._refused[id(value), option] = self._refuses(value, option)
        return [option for option in options if not self._refused[id(value), option]]

    def _refuses(self, value: Any, option: Option) -> bool:
        node = option.node
        if option.converters:
            return False
        if is_unfit(value, option):
            return True
        if node.kind == "object":
            if node.closed and value.keys() - option.fields.keys():
                return True
            if any(each.required and _path_read(value, each) is None for each in node.fields):
                return True
        elif node.kind != "array":
            return False
        for part, item in _used_parts(value, option):
            if (child := option.child(part)) is not None and not self._accepting(item, child):
                return True
        return False

    def _ignored_in(self, value: Any, old: Type, new: Type) -> Path | None:
        """Do the work of `ignored` for one value.

        It is not known which option of a union accepts the value, so a part counts as ignored only
        if every new option that may accept the value drops something.
        """
        if not isinstance(value, dict | list):
            return None
        for before in self._accepting(value, old):
            paths = []
            for after in self._accepting(value, new):
                key = id(value), before, after
                if key not in self._ignored:
                    self._ignored[key] = self._dropped(value, before, after)
                paths.append(self._ignored[key])
            if paths and None not in paths:
                return paths[0]
        return None

    def _dropped(self, value: Any, before: Option, after: Option) -> Path | None:
        """The path of a part of the value that the option `before` reads and `after` does not."""
        # A new validator that runs first is the usual way to go on reading a renamed field.
        if after.kind == "any" or set(after.converters) - set(before.converters):
            return None
        # For the same reason, a validator that was removed may have read any key.
        reads_all = before.kind == "any" or before.converters != after.converters
        for part, item in _parts(value) if reads_all else _used_parts(value, before):
            old, new = before.child(part), after.child(part)
            if new is None and after.kind == "object":
                return (part,)
            if old and new and (path := self._ignored_in(item, old, new)) is not None:
                return (part, *path)
        return None


def is_unfit(value: Any, option: Option) -> bool:
    """Whether the option is certain to refuse the value, without a look at the value's parts."""
    node = option.node
    if not isinstance(value, _CLASSES[node.kind]):
        return True
    if node.values is not None:
        return value not in node.values
    if node.kind in ("integer", "number"):
        if isinstance(value, bool) or (node.kind == "integer" and value != int(value)):
            return True
        bounds = node.bounds.items()
        return any(
            not _NUMBER_BOUNDS[k](value, bound) for k, bound in bounds if k in _NUMBER_BOUNDS
        )
    # The length may shrink before it is checked: a string may be stripped, and a set drops
    # duplicates.
    if node.kind == "array":
        is_long = node.rest is None and len(value) > len(node.items)
        return is_long or len(value) < node.bounds.get("min_length", 0)
    return False


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value if isinstance(value, list) else ())


def _used_parts(value: Any, option: Option) -> Iterator[tuple[Any, Any]]:
    """The items, or the keys with their values, that the option uses."""
    fields = option.node.fields if isinstance(value, dict) else ()
    paths = (_path_read(value, field) for field in fields if not field.discarded)
    used = {path[0] for path in paths if path}
    for part, item in _parts(value):
        if part in used or (part not in option.fields and option.child(part) is not None):
            yield part, item


def _path_read(value: dict[str, Any], field: Field) -> Path | None:
    """The first of a field's paths that leads to something."""
    for path in field.paths:
        found: Any = value
        for part in path:
            try:
                found = found[part]
            except (LookupError, TypeError):
                break
        else:
            return path
    return None
