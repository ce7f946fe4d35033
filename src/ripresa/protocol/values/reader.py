"""Checking that an argument or a result survives the trip through JSON and its annotation."""

from functools import cached_property
from typing import Any

from ripresa.protocol import values
from ripresa.protocol.errors import BadValue
from ripresa.protocol.values.adapter import Adapter
from ripresa.protocol.values.annotations import declares_keys


class Reader:
    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def refuse_change(self, value: object, text: values.Json, name: str) -> None:
        """Raise `BadValue` if `text`, the JSON of `value`, would be read back as another value."""
        if self._adapter is None:
            return
        try:
            back = self._adapter.validate_json(f'{{"value":{text}}}', strict=True)["value"]
        except Exception:  # no silent change, since a step that reads it gets this error too
            return
        from ripresa.protocol.values import read_back  # it loads pydantic-core

        if change := read_back.change_through(self._hint, value, back):
            path = values.path_text(reversed(change.path))
            raise BadValue(f"{name}{path} cannot be carried: {change.reason}")

    @cached_property
    def _adapter(self) -> Adapter | None:
        """None if the annotation reads all JSON as it is, or cannot be read from JSON at all."""
        try:
            adapter = Adapter("value", {"value": self._hint}, open_ended=False)
        except Exception:
            return None
        return None if adapter.is_plain and not declares_keys(self._hint) else adapter
