"""What the SQL stores share. Their tables have the same columns and the same indexes.

The column `owner` names the worker that holds an instance, which the code calls its holder.

An instance with no holder is in the *queue* if `is_due` is true or `mail_at` is set. A commit sets
`is_due` if its wake time has come already, and otherwise a claim sets it once the timer is due.
`mail_at` is when the inbox stopped being empty. The queue is an index in the order of claims, so a
claim reads only the rows that it takes.

The table `labels` has a row for each label of each instance, in the order of a search.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2b
from typing import get_args

import msgspec

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import FINISHED, Head, Status
from ripresa.store.contract import Query
from ripresa.store.heads import wait_kinds

QUEUED = "owner IS NULL AND (is_due OR mail_at IS NOT NULL)"
# The order within a group: the backlog last, and otherwise by the time when the wait began.
PLACE = "(is_new AND is_due), (CASE WHEN is_due THEN wake_at ELSE mail_at END)"
TIMER = "owner IS NULL AND wake_at IS NOT NULL AND NOT is_due"
# A claim moves this many due timers to the queue from each end of each index of timers. Taking the
# newest as well means that a timer is on time even while a great many older ones are being moved.
TIMERS_AT_ONCE = 128

INSTANCE_INDEXES = (
    "CREATE INDEX instances_owned ON instances (owner) WHERE owner IS NOT NULL",
    # The name is in the index, so that a search for a rare name need not read the table.
    "CREATE INDEX instances_listed ON instances (kind, status, created_at, name)",
    # Nearly all of a large store is completed runs, which are too many to scan even in an index.
    "CREATE INDEX instances_named ON instances (name, created_at) WHERE status = 'completed'",
)
CLAIM_INDEXES = (
    f"""CREATE INDEX instances_queue ON instances (needs, priority, turn_group, {PLACE})
        WHERE {QUEUED}""",
    f"CREATE INDEX instances_urgent_timers ON instances (wake_at) WHERE {TIMER} AND priority > 0",
    f"CREATE INDEX instances_timers ON instances (wake_at) WHERE {TIMER} AND priority <= 0",
    """CREATE INDEX instances_mailed ON instances (owner)
        WHERE owner IS NOT NULL AND mail_at IS NOT NULL""",
)
# Fills in the columns that format 2 added. Format 1 has a run's steps only inside its head, so a
# pending instance counts as new if its log has at most the entry that began it.
FILL_FORMAT_2 = """UPDATE instances SET turn_group = name,
        is_new = status = 'pending' AND log_length <= 1,
        is_due = coalesce(wake_at <= updated_at, false)
    WHERE status NOT IN ('completed', 'failed', 'cancelled') OR wake_at IS NOT NULL"""
MARK_MAIL = "UPDATE instances SET mail_at = updated_at WHERE key IN (SELECT key FROM inbox)"
OLD_WORKERS = (
    "it must be upgraded from store format 1, and a process of an earlier Ripresa has it open;"
    " stop every such process first"
)

# Lists the distinct holders with one index probe for each, however many instances they hold.
HOLDERS = """WITH RECURSIVE owners (owner) AS (
        SELECT min(owner) FROM instances WHERE owner IS NOT NULL
        UNION ALL
        SELECT (SELECT min(owner) FROM instances WHERE owner > owners.owner)
        FROM owners WHERE owner IS NOT NULL
    ) SELECT owner FROM owners WHERE owner IS NOT NULL"""

NEWEST_FIRST = "ORDER BY created_at DESC, key DESC"

# Counting a label's rows stops here. That is enough to tell a rare label from a common one.
_COUNTED_ROWS = 10_000
_REMEMBERED_PRIORITIES = 64


class Turns:
    """Where this process's last claims stopped, so that the next one goes on from there."""

    def __init__(self) -> None:
        # Each set of offers has its own place in the round. With a shared one, claims that see only
        # a few groups would keep pulling it back, and the groups further on would never be reached.
        self._last_groups = defaultdict[frozenset[str] | None, dict[int, str]](dict)
        self.last_vacant = ""  # among the keys that have messages and no instance

    def last_groups(self, offers: Collection[str] | None) -> dict[int, str]:
        """By priority, the group that had the last turn in a claim with these offers."""
        return self._last_groups[None if offers is None else frozenset(offers)]

    def served(self, offers: Collection[str] | None, priority: int, group: str) -> None:
        last_groups = self.last_groups(offers)
        last_groups.pop(priority, None)
        last_groups[priority] = group
        if len(last_groups) > _REMEMBERED_PRIORITIES:
            del last_groups[next(iter(last_groups))]


def waits_of(head: Head) -> str:
    """The value of the column `waits`, which `Query.waiting_for` filters on."""
    return " ".join(wait_kinds(head))


def is_due(head: Head, wake_at: float | None) -> bool:
    """The value that a commit gives to the column `is_due`."""
    return wake_at is not None and wake_at <= head.updated_at


def label_digests(kind: str, labels: Mapping[str, str]) -> list[str]:
    """The values of the column `label`. A digest fits in an index however long the label is."""
    encoded = (msgspec.json.encode((kind, *label)) for label in labels.items())
    return sorted(blake2b(each, digest_size=16).hexdigest() for each in encoded)


def label_count(query: Query, mark: str) -> str:
    """A statement that tells how common a label is, given its digest."""
    statuses = ", ".join(f"'{status}'" for status in _statuses(query))
    rows = f"SELECT 1 FROM labels WHERE label = {mark}1 AND status IN ({statuses})"
    return f"SELECT count(*) FROM ({rows} LIMIT {_COUNTED_ROWS}) AS counted"


def searches(
    query: Query, mark: str, digests: Sequence[str]
) -> tuple[dict[Status, str], list[str | float]]:
    """The clauses that select a page of each status, and the arguments that all of them take.

    The indexes are ordered by time only within a status, so a search must merge those pages. `mark`
    is the prefix of a numbered placeholder: "?" in SQLite and "$" in Postgres.

    If the query has labels, the clauses are for the table `labels`, and not for `instances`. They
    walk the rows of the first of `digests`, so that should be the rarest.
    """
    arguments: list[str | float] = []

    def marked(value: str | float) -> str:
        arguments.append(value)
        return f"{mark}{len(arguments)}"

    def tests_of(filters: dict[str, str | float | None]) -> list[str]:
        return [f"{test} {marked(value)}" for test, value in filters.items() if value is not None]

    tests = tests_of(
        {
            "kind =": None if digests else query.kind,  # a digest includes the kind
            "name =": query.name,
            "tier =": query.tier,
            "waits LIKE": query.waiting_for and f"%{query.waiting_for}%",
            "updated_at <": query.updated_before,
        }
    )
    if digests:
        # These are scalar subqueries, because a planner could turn EXISTS into another join order.
        instance = f"(SELECT {' AND '.join(tests)} FROM instances WHERE key = labels.key)"
        others = [
            f"""(SELECT true FROM labels AS other WHERE label = {marked(digest)}
                AND key = labels.key AND status = labels.status
                AND created_at = labels.created_at)"""
            for digest in digests[1:]
        ]
        tests = [f"label = {marked(digests[0])}", *others, *([instance] if tests else [])]
    tests += tests_of({"created_at >=": query.created_after, "created_at <": query.created_before})
    if query.after is not None:
        at, key = marked(query.after[0]), marked(query.after[1])
        tests.append(f"created_at <= {at} AND (created_at < {at} OR key < {key})")
    rest = f"{' AND '.join(tests)} {NEWEST_FIRST} LIMIT {marked(query.limit)}"
    return {each: f"WHERE status = '{each}' AND {rest}" for each in _statuses(query)}, arguments


def _statuses(query: Query) -> list[Status]:
    return [
        status
        for status in get_args(Status)
        if (status in query.statuses or not query.statuses)
        and not (query.waiting_for and status in FINISHED)
    ]


def check_log_length(key: str, found: int, written: int) -> None:
    """Refuse a log that has lost entries: a run would repeat their steps, or seem not to exist."""
    if found != written:
        raise StoreError(f"the log of {key} is damaged: it has {found} of {written} entries")
