"""What the SQL stores share. Their tables have the same columns and the same indexes."""

from typing import get_args

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import FINISHED, Head, Status
from ripresa.store.contract import Query
from ripresa.store.heads import wait_kinds

INSTANCE_INDEXES = (
    "CREATE INDEX instances_owned ON instances (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX instances_due ON instances (wake_at) WHERE owner IS NULL AND wake_at IS NOT NULL",
    # With the name, so that a search for a rare one reads no rows.
    "CREATE INDEX instances_listed ON instances (kind, status, created_at, name)",
    # Completed runs are nearly all of a large store, and too many to search even so.
    "CREATE INDEX instances_named ON instances (name, created_at) WHERE status = 'completed'",
)

# One index probe for each holder, however many instances each has.
HOLDERS = """WITH RECURSIVE owners (owner) AS (
        SELECT min(owner) FROM instances WHERE owner IS NOT NULL
        UNION ALL
        SELECT (SELECT min(owner) FROM instances WHERE owner > owners.owner)
        FROM owners WHERE owner IS NOT NULL
    ) SELECT owner FROM owners WHERE owner IS NOT NULL"""

NEWEST_FIRST = "ORDER BY created_at DESC, key DESC"


def waits_of(head: Head) -> str:
    """The column that `Query.waiting_for` looks in."""
    return " ".join(wait_kinds(head))


def searches(query: Query, mark: str) -> tuple[dict[Status, str], list[str | float]]:
    """The clauses that select a page of each status, and the arguments that all of them take.

    The indexes are ordered within each status, so a search merges those pages. `mark` is what the
    database puts before the number of an argument.
    """
    arguments: list[str | float] = []

    def marked(value: str | float) -> str:
        arguments.append(value)
        return f"{mark}{len(arguments)}"

    filters = {
        "kind =": query.kind,
        "name =": query.name,
        "tier =": query.tier,
        "waits LIKE": query.waiting_for and f"%{query.waiting_for}%",
        "created_at >=": query.created_after,
        "created_at <": query.created_before,
        "updated_at <": query.updated_before,
    }
    tests = [f"{test} {marked(value)}" for test, value in filters.items() if value is not None]
    if query.after is not None:
        at, key = marked(query.after[0]), marked(query.after[1])
        tests.append(f"created_at <= {at} AND (created_at < {at} OR key < {key})")
    rest = f"{' AND '.join(tests)} {NEWEST_FIRST} LIMIT {marked(query.limit)}"
    clauses = {
        status: f"WHERE status = '{status}' AND {rest}"
        for status in get_args(Status)
        if (status in query.statuses or not query.statuses)
        and not (query.waiting_for and status in FINISHED)
    }
    return clauses, arguments


def check_log_length(key: str, found: int, written: int) -> None:
    """A log that has lost entries would repeat their steps, or pass for no instance at all."""
    if found != written:
        raise StoreError(f"the log of {key} is damaged: it has {found} of {written} entries")
