"""A database of SQLAlchemy's. The function gets a session or a connection.

An async engine wraps a blocking one, whose calls give way to the event loop when they are made in
one of SQLAlchemy's greenlets. So the same code serves both.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, get_args, get_origin
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, Pool, QueuePool, event, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker
from sqlalchemy.util import await_only, greenlet_spawn

from ripresa.protocol.errors import RipresaError
from ripresa.protocol.values.adapter import BadDefinition
from ripresa.worker.handlers.base import StepContext

# The event loop on which a transaction last used each pool of async connections.
_LOOPS: WeakKeyDictionary[Pool, asyncio.AbstractEventLoop] = WeakKeyDictionary()


class AlchemyDatabase:
    duplicate = exc.IntegrityError
    # asyncpg reports a refused connection as the `OSError` that it is.
    outages = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError, OSError)

    def __init__(self, name: str, given: object, hints: dict[str, Any]) -> None:
        """`hints` has each parameter of the function, with None if it has no annotation."""
        makes_sessions = isinstance(given, sessionmaker | async_sessionmaker)
        settings = getattr(given, "kw", {}) if makes_sessions else {"bind": given}
        engine = settings.get("bind")
        if settings.get("binds") or not isinstance(engine, Engine | AsyncEngine):
            raise BadDefinition(
                f"{name}: give app.transaction an engine of SQLAlchemy's, a sessionmaker that is"
                f" bound to just one, or a Django database's alias, not a {type(given).__name__}"
            )
        self._engine = engine
        self.is_async = isinstance(engine, AsyncEngine)
        self.parameter, kind = _parameter_among(name, hints, self.is_async)
        # This is None if the function takes a connection.
        self._new_session: Any = kind if kind and issubclass(kind, Session | AsyncSession) else None
        if makes_sessions and (self._new_session or kind is None):
            self._new_session = given

    @contextmanager
    def begin(self) -> Iterator["_Open"]:
        engine = self._engine
        blocking = engine.sync_engine if isinstance(engine, AsyncEngine) else engine
        if self.is_async:
            _drop_stranded_connections(blocking)
        with blocking.connect() as connection:
            _turn_off_autocommit(connection)
            with connection.begin():
                yield _Open(connection, self._call)

    def sleep(self, seconds: float, step: StepContext) -> None:
        if self.is_async:
            await_only(asyncio.sleep(seconds))
        else:
            step.cancellation.wait(seconds)

    def run(self, job: Callable[[], Any]) -> Any:
        return greenlet_spawn(job) if self.is_async else job()

    def _call(self, connection: Connection, function: Callable[..., Any]) -> Any:
        engine = self._engine
        given: Any = connection
        if isinstance(engine, AsyncEngine):
            given = AsyncConnection(engine, connection)
        if self._new_session:
            # The session's own commit and rollback then act on a savepoint. Its objects are not
            # expired, so that the result can still be read from them.
            options = {"join_transaction_mode": "create_savepoint", "expire_on_commit": False}
            given = self._new_session(bind=given, **options)
        outcome: Callable[[Any], Any] = await_only if self.is_async else lambda value: value
        try:
            result = outcome(function(**{self.parameter: given}))
            if self._new_session:
                outcome(given.commit())
        finally:
            if self._new_session:
                outcome(given.close())
        return result


class _Open:
    def __init__(self, connection: Connection, call: Callable[..., Any]) -> None:
        self._connection = connection
        self._call = call

    def execute(self, sql: str, **values: str) -> Any:
        return self._connection.execute(text(sql), values)

    def call(self, function: Callable[..., Any]) -> Any:
        event.listen(self._connection, "commit", _refuse_commit)
        try:
            return self._call(self._connection, function)
        finally:
            event.remove(self._connection, "commit", _refuse_commit)


def _refuse_commit(connection: Connection) -> NoReturn:
    connection.invalidate()  # SQLAlchemy would take the transaction for ended, and leave it open.
    raise RipresaError("a transaction commits when its function returns; remove the commit()")


def _drop_stranded_connections(engine: Engine) -> None:
    """A connection of asyncpg's dies with its loop, and each kit or blocking runtime has its own.

    Any other kind of pool keeps no connection, or keeps one that may hold a database in memory.
    """
    earlier = _LOOPS.get(engine.pool)
    if earlier is not None and earlier.is_closed() and isinstance(engine.pool, QueuePool):
        engine.dispose(close=False)
    _LOOPS[engine.pool] = asyncio.get_running_loop()


def _turn_off_autocommit(connection: Connection) -> None:
    with suppress(NotImplementedError):  # The dialect cannot tell.
        driver: Any = connection.connection.dbapi_connection
        if connection.dialect.detect_autocommit_setting(driver):
            connection.execution_options(isolation_level=connection.get_isolation_level())


def _parameter_among(name: str, hints: dict[str, Any], is_async: bool) -> tuple[str, type | None]:
    """The parameter that gets the session or the connection, and its class if it declares one."""
    kinds = (AsyncSession, AsyncConnection) if is_async else (Session, Connection)
    for parameter, hint in hints.items():
        for each in (hint, *get_args(hint)[:1]) if get_origin(hint) else (hint,):
            if isinstance(each, type) and issubclass(each, kinds):
                return parameter, each
    for parameter, hint in list(hints.items())[:1]:
        if hint is None:
            return parameter, None
    wanted = " or ".join(each.__name__ for each in kinds)
    raise BadDefinition(f"{name}: give the function a first parameter of the type {wanted}")
