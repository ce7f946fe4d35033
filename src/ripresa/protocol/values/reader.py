"""A value's trip through JSON and its annotation, and the check that it survives the trip."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from ripresa.protocol import values
from ripresa.protocol.errors import BadValue
from ripresa.protocol.limits import Limits
from ripresa.protocol.values.adapter import Adapter, problems_in
from ripresa.protocol.values.annotations import adds_to_classes, declares_keys
from ripresa.protocol.values.objects import drop_unset


class Reader:
    def __init__(self, hint: Any, *, check_dataclasses: bool = True) -> None:
        self._hint = hint
        self._check_dataclasses = check_dataclasses
        self._has_typed_keys = declares_keys(hint)
        self._adds_to_classes = adds_to_classes(hint)

    def encode(self, value: object, name: str, limits: Limits) -> values.Json:
        """Encode a value as JSON, refusing one that the annotation would read back changed."""
        text = values.encode(
            value, name, limits, self._has_typed_keys, check_dataclasses=self._check_dataclasses
        )
        if self._adds_to_classes:
            self.refuse_change(value, text, name)
        return text

    def encode_as_declared(self, value: object, name: str, limits: Limits) -> values.Json:
        """Like `encode`, but also for what only its annotation can read, as a set or a path."""
        try:
            return self.encode(value, name, limits)
        except BadValue:
            if (adapter := self._adapter) is not None and not adapter.is_plain:
                with suppress(Exception):  # The first error is the one that names the place.
                    text = values.encode(adapter.json_form({"value": value})["value"], name, limits)
                    back = adapter.validate_json(f'{{"value":{text}}}', strict=True)["value"]
                    from ripresa.protocol.values import read_back  # it loads pydantic-core

                    if back == value and not read_back.change_through(self._hint, value, back):
                        return text
            raise

    def encode_input(self, value: object, name: str, limits: Limits) -> values.Json:
        """Like `encode_as_declared`, for a value that only this annotation will read.

        An optional field that was never set is left out. Otherwise it would arrive as set to None,
        and a step that applies `model_dump(exclude_unset=True)` would erase what is stored.
        Other defaults travel, since the app that reads them may have changed its own.
        """
        text = self.encode_as_declared(value, name, limits)
        if ":null" not in text or (adapter := self._adapter) is None:
            return text
        form = values.decode(text)
        if drop_unset(value, form):
            with suppress(Exception):  # A validator may ask for the field.
                back = adapter.validate_json(msgspec.json.encode({"value": form}), strict=True)
                if back["value"] == value:
                    return msgspec.json.encode(form).decode()
        return text

    def converter(self, name: str) -> Callable[[Any], Any]:
        """A function from a result's JSON value to the annotated type. It raises `BadValue`."""
        validate = Adapter(name, {"result": self._hint}, open_ended=False).validate_json

        def convert(value: Any) -> Any:
            try:
                return validate(msgspec.json.encode({"result": value}), strict=True)["result"]
            except ValueError as error:
                raise BadValue(f"{name} does not fit its type: {problems_in('', error)}") from None

        return convert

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
