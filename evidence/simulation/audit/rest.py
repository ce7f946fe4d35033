"""What must be true once the faults have stopped and the work has come to rest."""

from collections.abc import Iterator

from evidence.simulation.audit.audit import Audit
from evidence.simulation.history import Invariant
from evidence.simulation.store import at_once
from ripresa.protocol.instances import FINISHED, Wait, key_of, kind_of, name_of
from ripresa.store.contract import Store


def unrest(audit: Audit) -> Iterator[str]:
    """Whatever is still moving, or is waiting for something that will never come."""
    for key, count in audit.unread.items():
        if count and kind_of(key) != "worker":
            yield f"{key} has unread mail"
    yield from audit.permits.leaked([id for id, story in audit.runs.items() if not story.ended])
    for key, commit in audit.latest.items():
        head = commit.head
        assert head is not None
        if commit.holder is not None or commit.wake_at is not None:
            yield f"{key} is {head.status}, waiting for {head.waiting_for}"
        elif kind_of(key) == "run" and head.status not in FINISHED:
            if not head.waiting_for:
                yield f"{key} is {head.status}, and names no wait"
            for wait in head.waiting_for:
                if wait.until is not None or not _is_open(audit, name_of(key), wait):
                    yield f"{key} waits in vain for {wait}"


def _is_open(audit: Audit, run: str, wait: Wait) -> bool:
    """Whether only a client, or another run that is itself waiting, can end this wait."""
    live = {id: story for id, story in audit.runs.items() if not story.ended}
    match wait.kind:
        case "signal" | "request":
            return not audit.mail.has_unread(run, wait.name)
        case "approval" | "repair":
            return True
        case "child":
            return wait.id in live
        case "entity" | "lock":
            # A section that has some of its locks holds them while it waits for the others.
            return any(story.locks for story in live.values())
        case "queue":
            joiners = {id for id in live if run in _children_awaited(audit, id)}
            full = audit.permits.must_wait(wait.name, run, joiners, audit.last_release.quotas)
            return wait.name.startswith("workflow/") and full
    return False


def _children_awaited(audit: Audit, run: str) -> list[str]:
    head = audit.latest[key_of("run", run)].head
    assert head is not None
    return [wait.id for wait in head.waiting_for if wait.kind == "child"]


def check_store(audit: Audit, store: Store) -> None:
    """With every run ended: the store has all that it confirmed, and nothing else."""
    history = audit.history
    for key, entries in audit.logs.items():
        kept = [entry for _, entry in at_once(store.read(key)).rows]
        history.require(kept == entries, Invariant.DURABLE, f"the log of {key} is not as committed")
    for key in audit.unread:
        if kind_of(key) != "worker":
            history.require(not at_once(store.inbox(key)).rows, Invariant.TIDY, f"{key} has mail")
    for key, commit in audit.latest.items():
        head = commit.head
        assert head is not None
        history.require(kind_of(key) != "step", Invariant.TIDY, f"{key} outlives its run")
        idle = not head.waiting_for if kind_of(key) == "entity" else head.status in FINISHED
        history.require(idle, Invariant.TIDY, f"{key} is {head.status}: {head.waiting_for}")
