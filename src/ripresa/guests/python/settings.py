"""Gives each run its own view of the state that the library keeps for the whole process.

An example is the first weekday of `calendar`. After each event, whatever the run has changed is
saved and reset to its default. The saved values are put back before that run's next event.
"""

import gc
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from ripresa.guests.python.addresses import BY_ADDRESS

CONTAINERS: tuple[type[Any], ...] = (list, OrderedDict, dict, set, deque, bytearray)


class Setting:
    __hash__ = BY_ADDRESS

    def __init__(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self.get = get
        self.set = set
        self.default = _snapshot(get())


class Settings:
    def __init__(self) -> None:
        self._hidden: list[Setting] = []  # These can only be read through a function.
        self._contents: dict[int, Setting] = {}  # These are by the address of the container.
        # These list the same containers and their defaults, so that a single comparison tells
        # whether any has changed.
        self._containers: list[object] = []
        self._defaults: list[object] = []
        self.cache_clearers: list[Callable[[], None]] = []

    def copy(self) -> "Settings":
        other = Settings()
        vars(other).update({name: table.copy() for name, table in vars(self).items()})
        return other

    def add(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self._hidden.append(Setting(get, set))

    def add_container(self, container: Any) -> None:
        """Track a container. Every run starts with what it holds now."""
        if id(container) in self._contents:
            return

        def refill(contents: Any) -> None:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(contents)

        self._add_contents(container, refill)

    def _add_contents(self, container: Any, refill: Callable[[Any], None]) -> None:
        setting = self._contents[id(container)] = Setting(lambda: container, refill)
        self._containers.append(container)
        self._defaults.append(setting.default)

    def add_class(self, cls: type) -> None:
        """Track a class whose attributes the library itself changes."""

        def refill(attributes: dict[str, Any]) -> None:
            for name in vars(cls).keys() - attributes.keys():
                type.__delattr__(cls, name)
            for name, value in attributes.items():
                if name not in vars(cls) or vars(cls)[name] is not value:
                    type.__setattr__(cls, name, value)

        (attributes,) = gc.get_referents(vars(cls))  # This is the dict behind the proxy.
        self._add_contents(attributes, refill)

    def containers_have_changed(self) -> bool:
        return self._containers != self._defaults

    def reset(self) -> dict[Setting, Any]:
        """Restore every setting to its default, and return the values that had been changed."""
        for clear in self.cache_clearers:
            clear()
        suspects = self._hidden
        if self.containers_have_changed():
            suspects = [*suspects, *self._contents.values()]
        changed = {}
        for setting in suspects:
            if (value := setting.get()) != setting.default:
                changed[setting] = _snapshot(value)
                setting.set(setting.default)
        return changed


def _snapshot(value: Any) -> Any:
    """Copy a container. A subclass may have a constructor of its own, so the copy is plain."""
    return next((kind(value) for kind in CONTAINERS if isinstance(value, kind)), value)
