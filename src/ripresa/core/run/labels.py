"""The labels that a run's own code gives it: from its params, and by `ctx.set_labels`.

Labels also decide whose turns and limits a run uses. So untrusted code cannot change those that the
run was started with, nor give it the label that workers take turns by.
"""

from collections.abc import Sequence

from ripresa.core.turn import Host
from ripresa.protocol import values
from ripresa.protocol.errors import Refused
from ripresa.protocol.journal import Started
from ripresa.protocol.labels import LabelChanges, changed, checked_labels


def from_params(started: Started, names: Sequence[str], host: Host) -> dict[str, str]:
    """The labels for these params, leaving out those that the program may not set.

    A name with dots leads into objects. A param that is missing, null or empty gives no label.
    """
    found, params = {}, values.decode(started.params)
    for name in names:
        value = params
        for part in name.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value not in (None, "") and not _is_reserved(started, name, host):
            found[name] = values.encode(value) if isinstance(value, int | float) else value
    try:
        return checked_labels(found)
    except Refused as error:
        raise Refused(f"{started.workflow} takes labels from its params, and {error}") from None


def at_start(started: Started, names: Sequence[str], host: Host) -> dict[str, str]:
    """A caller's label beats a param, and a child's own param beats its parent's label."""
    given, own = started.options.labels, from_params(started, names, host)
    return checked_labels(own | given if started.lineage is None else given | own)


def require_allowed(
    started: Started, labels: dict[str, str], changes: LabelChanges, host: Host
) -> None:
    """Raise `Refused` unless the run's program may make these changes to the labels."""
    checked_labels(changed(labels, changes))
    for name, value in changes.items():
        if value != labels.get(name) and _is_reserved(started, name, host):
            raise Refused(f"untrusted code cannot set the label {name}: only its starter may")


def _is_reserved(started: Started, name: str, host: Host) -> bool:
    is_given = name == host.fair_by or name in started.options.labels
    return is_given and any(each.untrusted for each in (*started.policies, *host.policies))
