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


# The checks that this store does not pass yet.
NOT_YET = {
    "a_limit_bounds_only_what_is_newly_held",
    "a_higher_priority_is_claimed_first",
    "groups_take_turns_and_the_longest_waiting_goes_first",
    "work_under_way_passes_the_backlog_and_mail_does_not",
    "a_worker_claims_only_what_it_offers",
    "live_workers_are_listed",
    "live_workers_of_other_connections_are_listed",
    "a_search_finds_the_latest_labels",
    "a_dump_has_everything_but_the_workers",
    "a_dump_is_of_one_moment_and_holds_up_no_writer",
    "what_is_loaded_lasts_and_goes_on",
    "a_load_that_fails_leaves_the_store_empty",
    "a_store_that_is_not_empty_refuses_a_load",
}


@pytest.mark.parametrize("check", conformance.CHECKS + conformance.SHARING_CHECKS)
def test_sqlite(check, tmp_path):
    if check.__name__ in NOT_YET:
        pytest.xfail("the store has not caught up with the contract")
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
        (Unconditional, conformance.a_commit_from_another_version_leaves_no_trace),
        (NeverConsumes, conformance.a_message_is_consumed_once),
        (NeverRestarts, conformance.a_restart_drops_earlier_entries_and_positions_grow),
        (NeverLeaves, conformance.a_worker_that_left_is_dead_and_only_versions_fence),
    ],
)
def test_a_broken_store_is_caught(kind, check, tmp_path):
    with pytest.raises(AssertionError):
        conformance.verify(check, backend(tmp_path / "state.db", kind))
