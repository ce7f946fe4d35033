"""Whether a call that this worker refuses was wrong from the start, or fitted another version."""

import logging
from collections.abc import Callable, Iterator, Sequence

from ripresa.protocol import values
from ripresa.protocol.interfaces import Interface, Offer, offer_name
from ripresa.protocol.values.schemas import visible
from ripresa.worker.deploys.arguments import Arguments
from ripresa.worker.deploys.offers import Offers
from ripresa.worker.deploys.risks import risk
from ripresa.worker.deploys.types import arguments_of, describe_fields

_log = logging.getLogger("ripresa")


class Comparison:
    """This worker's app, compared with the interfaces that a run or a message came with.

    If there is no interface, as for a run that release 0.1.0 started, every call that does not fit
    is put down to a deploy. Waiting loses nothing, whereas an error might set off a compensation.
    """

    def __init__(
        self, offers: Offers, interfaces: Sequence[Interface], redact: Callable[[str], str]
    ) -> None:
        self._offers = offers
        self._redact = redact
        self._is_known = bool(interfaces)
        self._names = {name for interface in interfaces for name in interface}
        # An interface lists only an entity's operations, so the entity's own name is added.
        self._names |= {each.rpartition(".")[0] for each in self._names if _is_entity(each)}
        # For each name that this app lacks or defines otherwise, its earlier definitions.
        self._changed: dict[str, list[Offer]] = {}
        for interface in interfaces:
            for name, offer in interface.items():
                if offer != offers.find(name):
                    self._changed.setdefault(name, []).append(offer)
        self.is_unchanged = self._is_known and not self._changed

    def had(self, name: str) -> bool:
        """Whether the app may have had this name when the run or the message began, or has it now.

        A worker that is narrowed by `only` has names that it leaves to other workers.
        """
        return name in self._names or not self._is_known or self._offers.has(name)

    def misfit(self, name: str, args: bytes | str = "{}", checked: bool = False) -> str | None:
        """Why this call has to wait for another version of the app, or None if it need not.

        It waits if this app lacks the name, refuses arguments that an earlier version may have
        accepted, or would ignore an argument that an earlier version read. `checked` says that the
        sender has already validated the arguments against its own version.
        """
        if self._is_known and name not in self._changed:
            return None
        earlier, current = self._changed.get(name, []), self._offers.find(name)
        if current is None:
            return _misfit_text(name, earlier[0] if earlier else None, "this app does not have it")
        error = self._offers.refusal(name, args)
        complaint = f"here {self._redact(str(error))}"
        for offer in earlier:
            try:
                if error is None:
                    if place := _ignored(args, offer, current):
                        return _misfit_text(name, offer, f"here {place} would be ignored")
                elif not _was_wrong(self._offers, name, args, offer, None if checked else error):
                    return _misfit_text(name, offer, complaint)
            except Exception:
                # This runs inside a turn, which must not fail. Without a verdict, a call that fits
                # runs, and any other waits.
                _log.exception("could not compare two versions of %s", name)
                if error is not None:
                    return _misfit_text(name, None, complaint)
        return None if self._is_known or error is None else _misfit_text(name, None, complaint)

    def mistake(self, name: str, args: bytes | str) -> str | None:
        """Why the arguments are wrong, if this app refuses them and no deploy is to blame."""
        error = self._offers.refusal(name, args)
        return None if error is None or self.misfit(name, args) else self._redact(str(error))

    def risks(self) -> Iterator[str]:
        """Each way in which this app may refuse a call that the interfaces allowed."""
        for name, earlier in self._changed.items():
            current = self._offers.find(name)
            for offer in earlier:
                if current is None:
                    yield _misfit_text(name, offer, "this app does not have it")
                    continue
                try:
                    problem = risk(arguments_of(offer), arguments_of(current))
                except Exception as error:  # one signature must not hide the other findings
                    yield _misfit_text(
                        name, None, f"the two versions cannot be compared: {error!r}"
                    )
                else:
                    if problem:
                        yield _misfit_text(name, offer, f"here {problem}")


def _ignored(args: bytes | str, earlier: Offer, current: Offer) -> str | None:
    """The place of an argument that the earlier version reads and the current one would drop."""
    path = Arguments(args).ignored(arguments_of(earlier), arguments_of(current))
    return None if path is None else f"args{values.path_text(path)}"


def _was_wrong(
    offers: Offers, name: str, args: bytes | str, earlier: Offer, error: Exception | None
) -> bool:
    """Whether there is proof that the earlier signature refuses the arguments too.

    One kind of proof is that `error` comes from a part of the signature that has not changed.
    `error` is None for arguments that their sender has already checked, since a validator that
    accepted them then may refuse them now.
    """
    if earlier.schema:
        return offers.is_refused_by(earlier, name, args)
    given, old = Arguments(args), arguments_of(earlier)
    if given.are_refused_by(old):
        return True
    current = offers.find(name)
    if error is None or current is None:
        return False
    new = arguments_of(current)
    return any(given.are_judged_alike(old, new, path) for path in _error_paths(error))


def _error_paths(error: Exception) -> list[Sequence[str | int]]:
    """The path of each value that pydantic complains of. Any other error is about the whole."""
    from pydantic_core import ValidationError

    cause = error.__context__
    if not isinstance(cause, ValidationError):
        return [()]
    places: list[Sequence[str | int]] = []
    for each in cause.errors(include_input=False):
        path = visible(each["loc"])
        # A complaint about a key is about the object that has it, and not about the key's value.
        if "[key]" in path:
            path = path[: path.index("[key]") - 1]
        elif each["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            path = path[:-1]
        places.append(path)
    return places


def _is_entity(name: str) -> bool:
    return name.startswith(offer_name("entities", ""))


def _misfit_text(name: str, offer: Offer | None, why: str) -> str:
    section, _, wanted = name.partition("/")
    if section not in ("capabilities", "entities"):
        wanted = f"{wanted} among its {section}"
    elif offer is not None and [each.kind for each in arguments_of(offer)] == ["object"]:
        wanted = f"{wanted}({describe_fields(arguments_of(offer)[0]):.600})"
    return f"it needs {wanted}, and {why:.600}"
