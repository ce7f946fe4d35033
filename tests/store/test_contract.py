"""SQLite keeps the store contract, and the suite notices a store that does not."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from ripresa.store.sqlite import SqliteStore
from ripresa.testing import conformance


def backend(path, kind=SqliteStore):
    async def open():
        return kind(path)

    async def sabotage():
        with closing(sqlite3.connect(path)) as db:
            db.executescript("DROP TABLE instances; DROP TABLE log; DROP TABLE inbox")

    return conformance.Backend(open, sabotage)


@pytest.mark.parametrize("check", conformance.CHECKS + conformance.SHARING_CHECKS)
def test_sqlite(check, tmp_path):
    conformance.verify(check, backend(tmp_path / "state.db"))


class Unconditional(SqliteStore):
    async def commit(self, commits):
        now = {each.key: each.version for each in await self.get([c.key for c in commits], 0)}
        return await super().commit([replace(c, expected=now.get(c.key, 0)) for c in commits])


class NeverConsumes(SqliteStore):
    async def commit(self, commits):
        return await super().commit([replace(each, consumed=()) for each in commits])


class NeverRestarts(SqliteStore):
    async def commit(self, commits):
        return await super().commit([replace(each, restart=False) for each in commits])


class NeverLeaves(SqliteStore):
    async def leave(self, worker):
        pass


@pytest.mark.parametrize(
    ("kind", "check"),
    [
        (Unconditional, conformance.commits.a_commit_from_another_version_leaves_no_trace),
        (NeverConsumes, conformance.commits.a_message_is_consumed_once),
        (NeverRestarts, conformance.commits.a_restart_drops_earlier_entries_and_positions_grow),
        (NeverLeaves, conformance.claims.a_worker_that_left_is_dead_and_only_versions_fence),
    ],
)
def test_a_broken_store_is_caught(kind, check, tmp_path):
    with pytest.raises(AssertionError):
        conformance.verify(check, backend(tmp_path / "state.db", kind))
