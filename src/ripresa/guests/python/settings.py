"""State that the library holds for the process. Each run sees only its own changes to it."""

from collections.abc import Callable
from typing import Any

from ripresa.guests.python.addresses import BY_ADDRESS

CONTAINERS = (list, dict, set)


class Setting:
    __hash__ = BY_ADDRESS

    def __init__(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self.get = get
        self.set = set
        self.default = _snapshot(get())


class Settings:
    def __init__(self) -> None:
        self._hidden: list[Setting] = []  # those that only a function can read
        self._contents: dict[int, Setting] = {}  # by the address of the container
        # The same containers and their defaults, so that one comparison tells if any has changed.
        self._containers: list[object] = []
        self._defaults: list[object] = []
        self.cache_clearers: list[Callable[[], None]] = []

    def add(self, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        self._hidden.append(Setting(get, set))

    def add_container(self, container: Any) -> None:
        """What it holds now is what every run starts with."""
        if id(container) in self._contents:
            return

        def refill(contents: Any) -> None:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)

        setting = self._contents[id(container)] = Setting(lambda: container, refill)
        self._containers.append(container)
        self._defaults.append(setting.default)

    def add_class(self, cls: type) -> None:
        """For a class whose attributes the library changes itself."""

        def refill(attributes: dict[str, Any]) -> None:
            for name in vars(cls).keys() - attributes.keys():
                delattr(cls, name)
            for name, value in attributes.items():
                if name not in vars(cls) or vars(cls)[name] is not value:
                    setattr(cls, name, value)

        self.add(vars(cls).copy, refill)

    def reset(self) -> dict[Setting, Any]:
        """Put every setting back, and give the values that were changed."""
        for clear in self.cache_clearers:
            clear()
        suspects = self._hidden
        if self._containers != self._defaults:
            suspects = [*suspects, *self._contents.values()]
        changed = {}
        for setting in suspects:
            if (value := setting.get()) != setting.default:
                changed[setting] = _snapshot(value)
                setting.set(setting.default)
        return changed


def _snapshot(value: Any) -> Any:
    return value.copy() if isinstance(value, CONTAINERS) else value
