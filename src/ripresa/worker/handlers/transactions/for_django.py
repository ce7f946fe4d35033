"""A database of Django's. The function needs no argument for it, since the ORM finds it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django import db
from django.db.transaction import atomic

from ripresa.protocol.values.adapter import BadDefinition
from ripresa.worker.handlers.base import StepContext


class DjangoDatabase:
    is_async = False
    duplicate = db.IntegrityError
    outages = (db.OperationalError, db.InterfaceError)

    def __init__(self, name: str, alias: str) -> None:
        if alias not in db.connections:  # It is not quoted, since it may be a URL with a password.
            known = ", ".join(db.connections)
            raise BadDefinition(f"{name}: Django's databases are {known}, and this is none of them")
        self._alias = alias

    @contextmanager
    def begin(self) -> Iterator["_Open"]:
        # Django does the same around a request, since a thread keeps its connection.
        db.close_old_connections()
        try:
            with (
                atomic(self._alias, durable=True),
                db.connections[self._alias].cursor() as cursor,
            ):
                yield _Open(cursor)
        finally:
            db.close_old_connections()

    def sleep(self, seconds: float, step: StepContext) -> None:
        step.cancellation.wait(seconds)

    def run(self, job: Callable[[], Any]) -> Any:
        return job()


class _Open:
    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def execute(self, sql: str, **values: str) -> Any:
        self._cursor.execute(re.sub(r":(\w+)", r"%(\1)s", sql), values or None)
        return self._cursor

    def call(self, function: Callable[..., Any]) -> Any:
        return function()
