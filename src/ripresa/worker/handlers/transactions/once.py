"""Commits a function's writes at most once for a step, and finds out whether that has happened.

Each transaction begins by inserting a row for its step, and ends by putting its result there. The
row is the proof that the writes have committed. It also makes any other attempt at the step wait
until this one has committed or rolled back.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from random import random
from typing import Any, Protocol

from ripresa.protocol.errors import RipresaError
from ripresa.protocol.values import Json
from ripresa.worker.handlers.base import StepContext

log = logging.getLogger("ripresa.attempts")

_CREATE = (
    "CREATE TABLE IF NOT EXISTS ripresa_transactions"
    " (id VARCHAR(64) PRIMARY KEY, result TEXT, created_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)"
)
_CLAIM = "INSERT INTO ripresa_transactions (id) VALUES (:id)"
_UNCLAIM = "DELETE FROM ripresa_transactions WHERE id = :id"
_RECORD = "UPDATE ripresa_transactions SET result = :result WHERE id = :id AND result IS NULL"
_READ = "SELECT result FROM ripresa_transactions WHERE id = :id"

# These say that the database has rolled a transaction back for the sake of another one.
_CONFLICT_STATES = ("40001", "40P01")
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 2.0


class Open(Protocol):
    """A transaction that has begun."""

    def execute(self, sql: str, **values: str) -> Any:
        """Gives a cursor. The statement names its values as in `:id`."""

    def call(self, function: Callable[..., Any]) -> Any:
        """Call the app's function within this transaction."""


class Database(Protocol):
    is_async: bool

    @property
    def duplicate(self) -> type[Exception]:
        """The error for a row that exists."""

    @property
    def outages(self) -> tuple[type[Exception], ...]:
        """The errors of a database that cannot be reached."""

    def begin(self) -> AbstractContextManager[Open]:
        """It commits at the end of the block, or rolls back if that raises."""

    def sleep(self, seconds: float, step: StepContext) -> None: ...

    def run(self, job: Callable[[], Any]) -> Any:
        """Do a job that uses the methods above. If `is_async`, this gives an awaitable."""


class Withdrawn(RipresaError):
    """The attempt has timed out or was cancelled, so nobody will see its outcome."""


def commit_once(database: Database, step: StepContext, work: Callable[[Open], Json]) -> Json:
    """Gives the result that has committed. After an error, none of the step's writes have."""
    for _ in _tries(database, step):
        stage = "claim"
        try:
            with database.begin() as transaction:
                transaction.execute(_CLAIM, id=step.idempotency_key)
                stage = "work"
                result = work(transaction)
                _record(transaction, step, result)
                stage = "commit"
            return result
        except Exception as error:
            if stage != "work":
                is_duplicate = isinstance(error, database.duplicate)
                may_have_committed = stage == "commit" or is_duplicate or step.attempt > 1
                if (stored := _stored(database, step, may_have_committed)) is not None:
                    if stage == "commit":  # The error may be that of an `on_commit` hook.
                        log.warning("run %s committed, but then:", step.run_id, exc_info=error)
                    return stored
            if stage != "claim" and not _is_conflict(error):
                raise
    raise Withdrawn


def _record(transaction: Open, step: StepContext, result: Json) -> None:
    if transaction.execute(_RECORD, id=step.idempotency_key, result=result).rowcount != 1:
        raise RipresaError("the function rolled back its transaction; raise an error instead")
    if step.cancelled:
        raise Withdrawn


def _stored(database: Database, step: StepContext, may_have_committed: bool) -> Json | None:
    """To report a failure for writes that may have committed would be wrong, so then this waits."""
    for _ in _tries(database, step):
        try:
            return _look_up(database, step.idempotency_key)
        except database.outages as error:
            if not (may_have_committed or _is_conflict(error)):
                raise
            log.warning("run %s waits for the app's database: %s", step.run_id, error)
    raise Withdrawn


def _look_up(database: Database, id: str) -> Json | None:
    try:
        is_claimed = _is_claimed(database, id)
    except Exception:  # The table may be missing. Another worker may be creating it too.
        with suppress(Exception), database.begin() as transaction:
            transaction.execute(_CREATE)
        is_claimed = _is_claimed(database, id)
    if not is_claimed:
        return None
    with database.begin() as transaction:
        (result,) = transaction.execute(_READ, id=id).fetchone()
    if result is None:
        raise RipresaError("the function committed some of its writes itself, and did not finish")
    return str(result)


def _is_claimed(database: Database, id: str) -> bool:
    """Unlike a read, an insert waits for a commit that is still under way."""
    try:
        with database.begin() as transaction:
            transaction.execute(_CLAIM, id=id)
            transaction.execute(_UNCLAIM, id=id)
    except database.duplicate:
        return True
    return False


def _is_conflict(error: BaseException | None) -> bool:
    while error is not None:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        if state in _CONFLICT_STATES or is_busy:
            return True
        error = error.__cause__
    return False


def _tries(database: Database, step: StepContext) -> Iterator[None]:
    """Yields after longer and longer pauses, for as long as the attempt is wanted."""
    pause = _FIRST_PAUSE_SECONDS
    while not step.cancelled:
        yield
        database.sleep(pause * random(), step)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
