"""What the SQL stores share. Their tables have the same columns and the same indexes.

The column `owner` names the worker that holds an instance, which the code calls its holder.
"""

from typing import get_args

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import FINISHED, Head, Status
from ripresa.store.contract import Query
from ripresa.store.heads import wait_kinds

INSTANCE_INDEXES = (
    "CREATE INDEX instances_owned ON instances (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX instances_due ON instances (wake_at) WHERE owner IS NULL AND wake_at IS NOT NULL",
    # The name is in the index, so that a search for a rare name need not read the table.
    "CREATE INDEX instances_listed ON instances (kind, status, created_at, name)",
    # Nearly all of a large store is completed runs, which are too many to scan even in an index.
    "CREATE INDEX instances_named ON instances (name, created_at) WHERE status = 'completed'",
)

# Lists the distinct holders with one index probe for each, however many instances they hold.
HOLDERS = """WITH RECURSIVE owners (owner) AS (
        SELECT min(owner) FROM instances WHERE owner IS NOT NULL
        UNION ALL
        SELECT (SELECT min(owner) FROM instances WHERE owner > owners.owner)
        FROM owners WHERE owner IS NOT NULL
    ) SELECT owner FROM owners WHERE owner IS NOT NULL"""

NEWEST_FIRST = "ORDER BY created_at DESC, key DESC"


def waits_of(head: Head) -> str:
    """The value of the column `waits`, which `Query.waiting_for` filters on."""
    return " ".join(wait_kinds(head))


def searches(query: Query, mark: str) -> tuple[dict[Status, str], list[str | float]]:
    """The clauses that select a page of each status, and the arguments that all of them take.

    The indexes are ordered by time only within a status, so a search must merge those pages. `mark`
    is the prefix of a numbered placeholder: "?" in SQLite and "$" in Postgres.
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
    """Refuse a log that has lost entries: a run would repeat their steps, or seem not to exist."""
    if found != written:
        raise StoreError(f"the log of {key} is damaged: it has {found} of {written} entries")
