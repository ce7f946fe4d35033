"""The changes of type that stored state may undergo: a value takes its field's declared type."""

from collections import Counter, OrderedDict
from collections.abc import Collection
from decimal import Decimal
from enum import Enum
from typing import Any

from ripresa.protocol.values.annotations import Place
from ripresa.protocol.values.comparison import Comparison, Difference, identical
from ripresa.worker.handlers import marks
from ripresa.worker.handlers.codec import Codec

# For each declared type, the other types that it accepts if the converted value is equal.
_ACCEPTED: dict[type, Any] = {
    str: str,
    int: int,
    float: (int, float),
    Decimal: (int, float),
    set: frozenset,
    frozenset: set,
}
_JSON_SCALARS = (str, int, float, bool, type(None))


class StateComparison(Comparison):
    """Compares a state that is being written, `meant`, with what was read back from it, `got`.

    Unlike its base class, it allows a value to come back as the type that its field declares.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def _of_types(self, meant: Any, got: Any, place: Place) -> Difference | None:
        kind = type(meant)
        if marks.is_undeclared(got):
            return Difference(
                f"this {kind.__name__} is where no type is declared, and would not come back:"
                " declare its type, or store its JSON form"
            )
        if self._is_equal(meant, got):
            return None
        # If the value's own type is declared too, then a union has read it as the wrong member.
        if not place.declares(kind):
            if kind in (dict, Counter, OrderedDict) and isinstance(got, dict):
                return self._of_mappings(meant, got, place)
            if kind in (list, tuple) and type(got) in (list, tuple):
                return self._of_items(meant, got, place)
            if _is_parsed(meant, got, place):
                return None
        elif kind is dict and isinstance(got, dict):  # it is rebuilt like the field's default
            return self._of_mappings(meant, got, place)
        return super()._of_types(meant, got, place)

    def _is_equal(self, meant: Any, got: Any) -> bool:
        """Whether `got` is the same value in the field's declared type, as 1.0 is for 1."""
        if isinstance(got, Enum):
            return type(meant) is type(got.value) and bool(meant == got)
        if isinstance(meant, Enum):
            inside = self._codec.enums.get(type(meant), set())
            if "union" in inside:  # then it may be the union that took it for its value
                return False
            if "function-after" in inside:  # which is how pydantic does `use_enum_values`
                return identical(meant.value, got)
        accepted = _ACCEPTED.get(type(got), ())
        return type(meant) is not bool and isinstance(meant, accepted) and bool(meant == got)


def _is_parsed(meant: Any, got: Any, place: Place) -> bool:
    """Whether the declared type was made from text, from an empty collection or from a default."""
    if type(got) in _JSON_SCALARS or hasattr(got, "get_secret_value"):
        return False
    if type(meant) in (list, tuple, set, frozenset) and not meant:
        return isinstance(got, Collection) and not got
    return type(meant) is str or identical(meant, place.default())
