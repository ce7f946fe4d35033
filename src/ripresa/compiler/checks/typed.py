"""Rewrites the arguments of a typed call as those of its string form, as the guest does."""

from ripresa.compiler.analysis import Use
from ripresa.compiler.checks.literals import KEYS_NOT_TEXT, NO_SET
from ripresa.protocol import values
from ripresa.protocol.artifact import Known, Span
from ripresa.protocol.declarations import Declaration
from ripresa.protocol.operations import OPERATIONS


def rewrite(use: Use, at: Span, given: list[Known], keywords: Known | None, whole: bool) -> bool:
    """Changes `given` and `keywords` in place. It is False if they have no single string form.

    `whole` says that `given` holds all the positional arguments. It raises `TypeError` if the
    call fits none of the targets that it may have.
    """
    payload = OPERATIONS[use.op].payload
    names = next(iter(use.targets.values()), None)
    if not use.declarations and use.op != "continue_as_new":
        # A target that is known only at run time may be a declaration.
        return payload not in ("args", "params") or names is not None or _is_text(given)
    for known in (*given, *(keywords.parts.values() if keywords else ())):
        _leave_to_annotations(known)
    if use.op == "lock":
        for each in use.declarations:
            each.require_taken_by(use.op)
    elif use.declarations:
        is_sure = names == frozenset(each.name for each in use.declarations)
        forms, errors = [], []
        for each in use.declarations:
            try:
                forms.append(_string_form(use.op, each, at, given, keywords, whole))
            except TypeError as error:
                errors.append(error)
        if is_sure and not forms:
            raise errors[0]
        if not is_sure or len(use.declarations) > 1 or forms[0] is None:
            return False
        given[:], options = forms[0]
        if keywords:
            keywords.parts = options
    return True


def _is_text(given: list[Known]) -> bool:
    return not given or given[0].kind == "scalar"


def _string_form(
    op: str, target: Declaration, at: Span, given: list[Known], keywords: Known | None, whole: bool
) -> tuple[list[Known], dict[str, Known]] | None:
    target.require_taken_by(op)
    named = keywords.parts if keywords else {}
    if op == "spawn":
        return list(given), named
    leading = given[: 1 if op == "call" else 2]
    if op != "call":
        if len(leading) < 2 and whole:
            raise TypeError(f"ctx.{op} needs the entity's key; write {target.usage()}")
        leading.append(Known("scalar", at, values.encode(target.operation)))
    complete = whole and (keywords is None or keywords.complete)
    arguments, options = target.bind(op, given[1 if op == "call" else 2 :], named, complete)
    if not whole:
        return None
    return [*leading, Known("object", at, parts=arguments, complete=complete)], options


def _leave_to_annotations(known: Known) -> None:
    """Whether a set, or a key that is not text, can be carried depends on an annotation."""
    if known.kind == "invalid" and known.text in (KEYS_NOT_TEXT, NO_SET):
        known.kind, known.text = "unknown", ""
    for part in known.parts.values():
        _leave_to_annotations(part)
