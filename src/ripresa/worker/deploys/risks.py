"""Whether a new signature may refuse, or ignore, some value that the old one takes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ripresa.worker.deploys.arguments import is_unfit
from ripresa.worker.deploys.types import ANY, Option, Type, describe

_UPPER_BOUNDS = ("le", "lt", "max_length")
# For each kind of bound, the other kind that can imply it.
_RELATED = {"le": "lt", "lt": "le", "ge": "gt", "gt": "ge"}


class _Risk(NamedTuple):
    place: str
    # It is a function because most risks concern a union's other options, and are never shown.
    text: Callable[[], str]


def risk(old: Type, new: Type) -> str | None:
    """A description of the first risk that is found, or None if there is none."""
    search = _Search()
    while True:
        # A recursive type is assumed to be safe while it is being compared. Whatever rested on an
        # assumption that has turned out false is compared again.
        known, search.assumed = len(search.found), set()
        if found := search.of_types(old, new, ""):
            return f"args{found.place} {found.text()}"
        if len(search.found) == known:
            return None


class _Search:
    """One search for a value that the old type accepts and the new type refuses or ignores."""

    def __init__(self) -> None:
        self.found: dict[tuple[Option, Option], _Risk] = {}
        self.assumed: set[tuple[Option, Option]] = set()

    def of_types(self, old: Type, new: Type, place: str) -> _Risk | None:
        """A risk, unless each old option has some new option that accepts all that it does."""
        for before in old:
            alike = [after for after in new if _takes_kind(before, after)]
            risks = [self._of_options(before, after) for after in alike]
            if None in risks:
                continue
            if len(risks) == 1 and risks[0]:
                return _Risk(place + risks[0].place, risks[0].text)
            return _Risk(place, lambda: f"has changed from {describe(old)} to {describe(new)}")
        return None

    def _of_options(self, before: Option, after: Option) -> _Risk | None:
        pair = before, after
        if pair not in self.found and pair not in self.assumed:
            self.assumed.add(pair)
            if found := next(filter(None, self._risks(before, after)), None):
                self.found[pair] = found
        return self.found.get(pair)

    def _risks(self, before: Option, after: Option) -> Iterator[_Risk | None]:
        """Yield the outcome of each check on the pair, which is None if the check finds no risk."""
        rules = {rule.rpartition(":")[0] for rule in after.rules - before.rules}
        rules |= {name for name in after.node.bounds if not _implies(before, after, name)}
        if after.kind != "any" and set(before.converters) - set(after.converters) - {""}:
            rules.add("a validator")
        if rules:
            yield _Risk("", lambda: f"has another rule for {', '.join(sorted(rules))}")
        if after.kind == "array":
            for index in range(max(len(before.node.items), len(after.node.items)) + 1):
                old, new = before.child(index), after.child(index)
                yield self.of_types(old, new, "[]") if old and new else None
        elif after.kind == "object":
            yield from self._of_objects(before, after)

    def _of_objects(self, before: Option, after: Option) -> Iterator[_Risk | None]:
        for key, field in (after.fields | before.fields).items():
            old, new = before.child(key), after.child(key)
            if old and new:
                yield self.of_types(old, new, f".{key}")
            elif old and (after.node.closed or not field.discarded):
                yield _Risk(f".{key}", lambda: "is no longer taken")
        always = [{path[0] for path in each.paths} for each in before.node.fields if each.required]
        for field in after.node.fields:
            keys = {path[0] for path in field.paths}
            if field.required and not any(given <= keys for given in always):
                yield _Risk(f".{field.paths[0][0]}", lambda: "is now required")
        if before.rest and after.rest:
            yield self.of_types(before.rest, after.rest, ".*")
            old, new = _keys(before), _keys(after)
            # Every key comes as a string.
            if not any(each.kind == "string" and not _is_limited(each) for each in new):
                yield self.of_types(old, new, ".<key>")
        elif before.rest or (after.node.closed and not before.node.closed):
            yield _Risk("", lambda: "no longer takes keys of any name")


def _takes_kind(before: Option, after: Option) -> bool:
    """Whether `after` accepts the kind, the format and the listed values of `before`."""
    old, new = before.node, after.node
    if new.format and new.format != old.format:
        return False
    if old.values is not None:
        return not any(is_unfit(each, after) for each in old.values)
    is_wider = new.kind in (old.kind, "any") or (old.kind, new.kind) == ("integer", "number")
    return is_wider and new.values is None


def _implies(before: Option, after: Option, name: str) -> bool:
    """Whether all that `before` takes is within the bound that `after` has under this name."""
    bound, sign = after.node.bounds[name], 1 if name in _UPPER_BOUNDS else -1
    bounds = {"min_length": 0, **before.node.bounds}
    if before.node.values is not None:  # `_takes_kind` has compared the numbers
        texts = (each for each in before.node.values if isinstance(each, str))
        return all(sign * len(each) <= sign * bound for each in texts)
    return any(
        sign * bounds[each] < sign * bound
        or (bounds[each] == bound and (each == name or each in ("lt", "gt")))
        for each in (name, _RELATED.get(name))
        if each in bounds
    )


def _keys(option: Option) -> Type:
    return ANY if option.node.keys is None else option.type_at(option.node.keys)


def _is_limited(option: Option) -> bool:
    return bool(option.rules or option.node.bounds or option.node.format or option.node.values)
