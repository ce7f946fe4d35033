"""The part of an app that a worker offers when it is given `only` patterns."""

from collections.abc import Iterator, Mapping, Sequence

from ripresa.protocol import policy
from ripresa.protocol.checkpoints import BUILT_IN_ENTITY, entity_handler
from ripresa.protocol.errors import Refused
from ripresa.util.spelling import nearest
from ripresa.worker.handlers.base import Handler


def declared_name(handler: str) -> str | None:
    """The capability, entity or machine that a handler belongs to, or None if it is built in."""
    name = handler.removeprefix(entity_handler(""))
    if name != handler and name.startswith(BUILT_IN_ENTITY):
        return None
    return name.partition("#")[0] or None


def narrowed(handlers: Mapping[str, Handler], patterns: Sequence[str]) -> Mapping[str, Handler]:
    """The handlers that match a pattern, and the built-in ones. With no pattern, all of them."""
    names = tuple(sorted(set(filter(None, map(declared_name, handlers)))))
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise Refused(f'`only` takes patterns such as "mail.*", and {pattern!r:.80} is not one')
        if not any(policy.matches(name, [pattern]) for name in names):
            hint = nearest(pattern, names) if names else "the app has none"
            raise Refused(
                f"the `only` pattern {pattern!r:.80} matches no capability, entity or machine;"
                f" {hint}"
            )
    return _Narrowed(handlers, patterns) if patterns else handlers


class _Narrowed(Mapping[str, Handler]):
    """A view and not a copy, because an app may gain handlers while it runs."""

    def __init__(self, handlers: Mapping[str, Handler], patterns: Sequence[str]) -> None:
        self._handlers = handlers
        self._patterns = patterns
        self._matches: dict[str, bool] = {}

    def __getitem__(self, name: str) -> Handler:
        handler = self._handlers[name]
        if name not in self._matches:
            declared = declared_name(name)
            self._matches[name] = declared is None or policy.matches(declared, self._patterns)
        if not self._matches[name]:
            raise KeyError(name)
        return handler

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._handlers if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
