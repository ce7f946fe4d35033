"""Whether a call that this worker cannot take was wrong from the start, or fitted another app."""

from collections.abc import Callable, Iterator, Sequence

from ripresa.protocol import values
from ripresa.protocol.interfaces import Interface, Offer, offer_name
from ripresa.protocol.values.schemas import visible
from ripresa.worker.deploys.offers import Offers
from ripresa.worker.deploys.schemas import Schema, differences, ignored, refused_before

_RAISED_BY_VALIDATORS = ("value_error", "assertion_error")


class Comparison:
    """This worker's app, against the interfaces that a run or a message came with.

    With no interface to go by, as for a run that release 0.1.0 started, every misfit counts as
    a deploy's. Waiting loses nothing, and an error might set off a compensation.
    """

    def __init__(
        self, offers: Offers, interfaces: Sequence[Interface], redact: Callable[[str], str]
    ) -> None:
        self._offers = offers
        self._redact = redact
        self._is_known = bool(interfaces)
        self._names = {name for interface in interfaces for name in interface}
        # An entity is there by way of its operations.
        self._names |= {each.rpartition(".")[0] for each in self._names if _is_entity(each)}
        # For each name that this app lacks or defines otherwise, its earlier definitions.
        self._changed: dict[str, list[Offer]] = {}
        for interface in interfaces:
            for name, offer in interface.items():
                if offer != offers.find(name):
                    self._changed.setdefault(name, []).append(offer)

    def had(self, name: str) -> bool:
        return name in self._names or not self._is_known

    def misfit(self, name: str, args: bytes | str = "{}") -> str | None:
        if self._is_known and name not in self._changed:
            return None
        earlier, current = self._changed.get(name, []), self._offers.find(name)
        if current is None:
            return _needs(name, earlier[0] if earlier else None, "this app does not have it")
        error = self._offers.refusal(name, args)
        complaint = f"here {self._redact(str(error))}"
        for offer in earlier:
            if error is None:
                lost = ignored(values.decode(args), _schema(offer), _schema(current))
                if problem := next(lost, None):
                    return _needs(name, offer, f"here {problem}")
            elif not _was_wrong(error, offer, current):
                return _needs(name, offer, complaint)
        return None if self._is_known or error is None else _needs(name, None, complaint)

    def mistake(self, name: str, args: bytes | str) -> str | None:
        error = self._offers.refusal(name, args)
        return None if error is None or self.misfit(name, args) else self._redact(str(error))

    def risks(self) -> Iterator[str]:
        """What this app may refuse of all that the interfaces allowed."""
        for name, earlier in self._changed.items():
            current = self._offers.find(name)
            for offer in earlier:
                if current is None:
                    yield _needs(name, offer, "this app does not have it")
                elif problem := next(differences(_schema(offer), _schema(current)), None):
                    yield _needs(name, offer, f"here {problem}")


def _was_wrong(error: Exception, earlier: Offer, current: Offer) -> bool:
    """Whether the earlier signature would surely have refused the arguments too."""
    old, new = _schema(earlier), _schema(current)
    has_same_code = earlier.validators == current.validators
    for kind, path in _complaints(error):
        is_by_code = kind in _RAISED_BY_VALIDATORS or not kind
        # Earlier code may have turned a value that the schema refuses into one that it takes.
        may_differ = not has_same_code and (is_by_code or bool(earlier.validators))
        if not may_differ and refused_before(old, new, kind, path):
            return True
    return False


def _complaints(error: Exception) -> list[tuple[str, Sequence[str | int]]]:
    """The kind and path of each of pydantic's errors. Any other error is about the whole."""
    from pydantic_core import ValidationError

    cause = error.__context__
    if not isinstance(cause, ValidationError):
        return [("", ())]
    return [(each["type"], visible(each["loc"])) for each in cause.errors(include_input=False)]


def _is_entity(name: str) -> bool:
    return name.startswith(offer_name("entities", ""))


def _schema(offer: Offer) -> Schema:
    return Schema.of(values.decode(offer.schema))


def _needs(name: str, offer: Offer | None, why: str) -> str:
    section, _, wanted = name.partition("/")
    if section not in ("capabilities", "entities"):
        wanted = f"{wanted} among its {section}"
    elif offer is not None and "properties" in (schema := _schema(offer)).node:
        wanted = f"{wanted}({schema.describe():.600})"
    return f"it needs {wanted}, and {why:.600}"
